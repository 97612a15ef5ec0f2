"""Beam search against transformers."""

import pytest
import torch
from checkpoints import write_checkpoint
from parity import ON_GPU, SMALL_ENGINE, TOLERANCE, device_flags, load_reference, random_prompts
from transformers import AutoTokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
pytestmark = pytest.mark.skipif(ON_GPU, reason="compares float32, which runs on the CPU")


def search(model, prompt, width, length, **options):
    """Each beam's tokens and score, best first."""
    found = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        do_sample=False,
        num_beams=width,
        num_return_sequences=width,
        max_new_tokens=length,
        output_scores=True,
        return_dict_in_generate=True,
        **options,
    )
    lengths = (found.beam_indices >= 0).sum(-1).tolist()
    rows = found.sequences[:, len(prompt) :].tolist()
    return [row[:length] for row, length in zip(rows, lengths, strict=True)], found.sequences_scores.tolist()


def assert_same_beams(choices, tokens, scores):
    assert [choice["token_ids"] for choice in choices] == tokens
    assert [choice["beam_score"] for choice in choices] == pytest.approx(scores, abs=TOLERANCE)


@pytest.mark.parametrize("model_type", ["llama", "gemma2"])
def test_beams_are_those_of_transformers(model_type, serve, tmp_path):
    """With so few tokens, beams often end early."""
    settings = (
        {"head_dim": 32, "sliding_window": 19, "tie_word_embeddings": False} if model_type == "gemma2" else {}
    )
    write_checkpoint(tmp_path, model_type, vocab_size=24, **settings)
    server, model = serve(tmp_path, *device_flags(), *SMALL_ENGINE), load_reference(tmp_path)
    prompts = random_prompts(24, (1, 15, 40, 70))
    reasons = set()
    for width, penalty, least in [(2, 1.0, 0), (4, 0.0, 0), (4, 2.0, 0), (5, -1.0, 6), (12, 0.6, 0)]:
        fields = {"n": width, "length_penalty": penalty, "min_tokens": least, "max_tokens": 25}
        choices = server.post(
            "/v1/completions", fields, prompt=prompts, use_beam_search=True, return_token_ids=True
        )["choices"]
        reasons |= {choice["finish_reason"] for choice in choices}
        for index, prompt in enumerate(prompts):
            expected = search(model, prompt, width, 25, length_penalty=penalty, min_new_tokens=least)
            assert_same_beams(choices[index * width : (index + 1) * width], *expected)
    assert reasons == {"stop", "length"}
    server.wait_until_idle()


def test_a_real_model_gives_text_and_logprobs_for_each_beam(serve):
    server, tokenizer = serve(SMOL, *device_flags()), AutoTokenizer.from_pretrained(SMOL)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    request = {"messages": messages, "use_beam_search": True, "n": 3, "max_tokens": 12}
    choices = server.post("/v1/chat/completions", request, return_token_ids=True, logprobs=True)["choices"]
    assert_same_beams(choices, *search(load_reference(SMOL), prompt, 3, 12))
    for choice in choices:
        assert choice["message"]["content"] == tokenizer.decode(choice["token_ids"], skip_special_tokens=True)
        logprobs = [entry["logprob"] for entry in choice["logprobs"]["content"]]
        assert sum(logprobs) / len(logprobs) == pytest.approx(choice["beam_score"], abs=TOLERANCE)
    assert "stop strings" in server.refusal("/v1/chat/completions", request, stop="x")["message"]
