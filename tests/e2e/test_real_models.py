"""Published weights on the CPU, and published shapes on the GPU, against transformers."""

import json

import pytest
import torch
from checkpoints import randomize
from parity import ON_GPU, assert_agreement, device_flags, generate, load_reference, random_prompts
from serving import ROOT
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "What is the capital of France?",
    "Write a haiku about rain 🌧️.",
    "Explain recursion in two sentences.",
]


@pytest.mark.skipif(ON_GPU, reason="compares float32, which runs on the CPU")
def test_smollm2_gives_the_greedy_tokens_of_transformers(serve):
    server = serve(SMOL, *device_flags())
    model, tokenizer = load_reference(SMOL), AutoTokenizer.from_pretrained(SMOL)
    for question in QUESTIONS:
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        expected = model.generate(**prompt, do_sample=False, max_new_tokens=40)[
            0, prompt["input_ids"].shape[1] :
        ]
        reply = server.post(
            "/v1/chat/completions", messages=messages, temperature=0, max_tokens=40, return_token_ids=True
        )
        assert reply["choices"][0]["token_ids"] == expected.tolist()
        assert reply["choices"][0]["message"]["content"] == tokenizer.decode(
            expected, skip_special_tokens=True
        )


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU; run `make test-gpu`")
@pytest.mark.parametrize(("shape", "layers"), [("llama-3.2-1b", 16), ("llama-3.1-8b", 4), ("qwen3-0.6b", 28)])
def test_real_shape(shape, layers, serve, tmp_path):
    settings = json.loads((ROOT / f"configs/shapes/{shape}.json").read_text()) | {"num_hidden_layers": layers}
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings))
    randomize(model)
    model.save_pretrained(tmp_path, max_shard_size="1GB")
    del model
    server = serve(tmp_path, *device_flags(), "--max-num-batched-tokens", 1024)
    prompts = random_prompts(settings["vocab_size"], (1500, 130, 700, *range(20, 60)))
    runs = {
        "one request": generate(server, prompts[:1], max_tokens=128)[0],
        "three with their prompts": generate(server, prompts[:3], prompt_logprobs=2)[0],
        "forty": generate(server, prompts[3:])[0],
    }
    assert_agreement(tmp_path, runs)
