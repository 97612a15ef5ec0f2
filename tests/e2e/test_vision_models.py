"""Each vision-language family against transformers, and such models as classifiers."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import packers
import pytest
import torch
from checkpoints import byte_tokenizer, edit_config, write_checkpoint
from draft_heads import write_eagle
from loading import describe, refusal
from parity import (
    ON_GPU,
    Scored,
    assert_agreement,
    assert_rows_agree,
    device_flags,
    run_reference,
    until_preempted,
)
from pictures import noise
from safetensors.torch import load_file, save_file
from serving import TIMEOUT_S
from transformers import AutoModelForImageTextToText, AutoTokenizer, Blip2Processor, PreTrainedTokenizerFast
from vision_families import FAMILIES, FIRST_SPECIAL, image_processor, messages

# A step ends in the middle of most images, and the cache holds each request but not all of them.
ENGINE = ("--max-num-batched-tokens", 23, "--max-num-seqs", 8, "--kv-cache-tokens", 304)
WIDE, TALL, SMALL = noise(190, 85), noise(97, 200), noise(60, 60)
FIRST_TURN = [["What is ", WIDE, "?"]]
SECOND_TURN = [*FIRST_TURN, ["Noise."], [TALL, "and", WIDE]]
CROWD = [
    [[f"{i}" * i, picture, "Hm"]] for i, picture in enumerate([TALL, SMALL, WIDE, noise(61, 150), TALL], 1)
]
SMOL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def chat(server, family, conversation, max_tokens=12, barrier=None, **fields):
    """Samples a reply without special tokens. Also gives the number of cached tokens."""
    banned = {str(FIRST_SPECIAL + i): -100 for i in range(len(family.special))}
    request = {"temperature": 1, "seed": 1, "ignore_eos": True, "logprobs": True, "return_token_ids": True}
    request |= {"messages": messages(conversation), "max_tokens": max_tokens, "logit_bias": banned}
    prompt, images = family.prompt(conversation)
    if barrier:
        barrier.wait()
    reply = server.post("/v1/chat/completions", request | fields)
    if barrier:
        barrier.wait()
    assert reply["prompt_token_ids"] == prompt
    choice = reply["choices"][0]
    sampled = zip(choice["token_ids"], choice["logprobs"]["content"], strict=True)
    logprobs = [(len(prompt) + i, token, entry["logprob"]) for i, (token, entry) in enumerate(sampled)]
    for position, entries in enumerate(reply.get("prompt_logprobs") or []):
        logprobs += [(position, int(token), entry["logprob"]) for token, entry in (entries or {}).items()]
    tokens = prompt + choice["token_ids"]
    scored = Scored(tokens, logprobs, family.inputs(tokens, images))
    return scored, reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def crowd(server, family):
    """A reply takes less time than preparing a request, so nothing is prepared while they are being sent."""
    conversations = [*CROWD, [["No image"]]]
    barrier = Barrier(len(conversations), timeout=TIMEOUT_S)
    with ThreadPoolExecutor(len(conversations)) as pool:
        return list(pool.map(lambda turns: chat(server, family, turns, 70, barrier)[0], conversations))


def check_family(name, serve, folder, *flags, dtype="bfloat16"):
    family = FAMILIES[name]()
    server = serve(family.write(folder), *device_flags(dtype), *ENGINE, *flags)
    chunked, _ = chat(server, family, FIRST_TURN, prompt_logprobs=2)
    assert len(chunked.logprobs) > 2 * len(chunked.tokens) - 24
    cached, cached_count = chat(server, family, SECOND_TURN, 30)
    assert cached_count >= 16
    preempted = until_preempted(server, lambda: crowd(server, family))
    runs = {"chunked": [chunked], "cached, with three images": [cached], "preempted": preempted}
    assert_agreement(folder, runs, dtype, family.kind)


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name, serve, tmp_path):
    check_family(name, serve, tmp_path)


@pytest.mark.skipif(not ON_GPU, reason="these variants exist on the GPU; run `make test-gpu`")
@pytest.mark.parametrize("name", ["gemma3", "qwen2_5_vl"])
@pytest.mark.parametrize(("dtype", "flags"), [("float16", ()), ("bfloat16", ("--kernels", "sm80"))])
def test_gpu_variant(name, dtype, flags, serve, tmp_path):
    check_family(name, serve, tmp_path, *flags, dtype=dtype)


@pytest.mark.parametrize("name", ["gemma3", "qwen2_vl", "qwen3_vl", "blip-2", "kimi_vl"])
def test_a_draft_head_guesses_after_images(name, serve, tmp_path):
    family = FAMILIES[name]()
    folder = family.write(tmp_path / "model")
    head = write_eagle(tmp_path / "eagle", write_checkpoint(tmp_path / "as wide", "llama"))
    drafts = {"model": str(head), "adaptive": False}
    server = serve(folder, *device_flags(), *ENGINE, "--speculative-config", json.dumps(drafts))
    check_in_one_step(server, family, folder)
    assert server.wait_until_idle()["drafts"] > 10


def test_a_recurrent_state_is_reused_only_after_the_same_image(serve, tmp_path):
    family = FAMILIES["qwen3_5"]()
    server = serve(family.write(tmp_path), *device_flags(), *ENGINE)
    runs, cached_counts = zip(
        *(
            chat(server, family, [[picture, "What is in this picture?"]])
            for picture in (WIDE, WIDE.rotate(180), WIDE)
        ),
        strict=True,
    )
    assert cached_counts == (0, 0, 48)
    assert_agreement(tmp_path, {"cold, another image, cached": list(runs)}, kind=family.kind)


def check_in_one_step(server, family, reference):
    """Several tiles of different sizes pass through the tower together."""
    scored, _ = chat(server, family, SECOND_TURN, 30)
    assert_agreement(reference, {"one step": [scored]}, kind=family.kind)


@pytest.mark.parametrize("name", ["gemma3", "qwen2_5_vl", "llava"])
def test_the_names_that_transformers_has_in_memory_load_too(name, serve, tmp_path):
    family = FAMILIES[name]()
    family.write(tmp_path, save_original_format=False)
    assert any(name.startswith("model.language_model.") for name in load_file(tmp_path / "model.safetensors"))
    check_in_one_step(serve(tmp_path, *device_flags()), family, tmp_path)


def test_gemma3_loads_with_the_names_on_the_hub(serve, tmp_path):
    family = FAMILIES["gemma3"]()
    path = family.write(tmp_path / "ours") / "model.safetensors"
    tensors = {
        name.replace("vision_model.", "").replace("vision_tower.", "vision_tower.vision_model."): tensor
        for name, tensor in load_file(path).items()
    }
    assert "language_model.model.norm.weight" in tensors
    save_file(tensors, path)
    check_in_one_step(serve(path.parent, *device_flags()), family, family.write(tmp_path / "theirs"))


def test_qwen_loads_with_the_flat_config_on_the_hub(serve, tmp_path):
    def flatten(config):
        config.update(config.pop("text_config"), model_type="qwen2_vl")
        sections = config.pop("rope_parameters")["mrope_section"]
        config.update(rope_theta=300, rope_scaling={"type": "mrope", "mrope_section": sections})
        del config["vision_config"]["rope_parameters"]

    family = FAMILIES["qwen2_vl"]()
    edit_config(family.write(tmp_path / "ours"), flatten)
    check_in_one_step(serve(tmp_path / "ours", *device_flags()), family, family.write(tmp_path / "theirs"))


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_qwen3_vl_reads_stacked_experts_either_way(axes, serve, tmp_path):
    family = FAMILIES["qwen3_vl_moe"]()

    def turn(tensors):
        stacked = [name for name in tensors if ".experts." in name]
        assert {tensors[name].shape for name in stacked} == {(4, 64, 96), (4, 96, 32)}
        tensors.update({name: tensors[name].permute(axes).contiguous() for name in stacked})

    packers.edit_tensors(family.write(tmp_path / "ours", save_original_format=False), turn)
    check_in_one_step(serve(tmp_path / "ours", *device_flags()), family, family.write(tmp_path / "theirs"))


def test_a_tower_that_is_stored_quantised(serve, tmp_path):
    """Its MLP is padded, and so has to be expanded."""
    family = FAMILIES["qwen2_5_vl"]()
    weights = {"type": "float", "num_bits": 8, "strategy": "channel"}
    scheme = {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": {"all": {"weights": weights}},
    }
    modules = {r"_proj|attn\.|merger\.mlp": packers.fp8(1, packers.WHOLE)}
    packers.quantize_checkpoint(family.write(tmp_path / "plain"), tmp_path / "packed", modules, scheme)
    server = serve(tmp_path / "packed", *device_flags())
    check_in_one_step(server, family, tmp_path / "plain")
    assert "9 quantised weights" in server.log


def test_quantising_while_loading_leaves_the_tower_plain():
    def saved_bytes(tower_layers):
        flags = (
            "--load-format",
            "dummy",
            "--hf-overrides",
            json.dumps({"vision_config": {"num_hidden_layers": tower_layers}}),
        )
        plain, quantised = (
            describe("smolvlm-256m", *flags, *more)["weight_bytes"]
            for more in ((), ("--quantization", "int8"))
        )
        return plain - quantised

    assert saved_bytes(1) == saved_bytes(12) > 0


@pytest.mark.parametrize("name", ["gemma3", "qwen3_vl", "qwen3_5", "blip-2", "kimi_vl"])
def test_some_tokens_make_a_vision_model_a_classifier(name, serve, tmp_path):
    family = FAMILIES[name]()
    names = {"A": "Chair", "B": "Couch", "C": "Table", "D": "Bed", "E": "Cupboard"}
    conversion = {
        "architectures": ["Gemma3ForSequenceClassification"],
        "classifier_from_token": list(names),
        "method": "no_post_processing",
        "id2label": names,
    }
    flags = (
        "--hf-overrides",
        json.dumps({"text_config": conversion}),
        "--pooler-config",
        '{"pooling_type": "LAST"}',
    )
    server = serve(family.write(tmp_path), *device_flags(), *ENGINE, "--runner", "pooling", *flags)
    # One pooled row of each is few for comparing rounding errors.
    others = [[[picture, f"Which of {count}?"]] for picture in (WIDE, TALL, SMALL) for count in range(7)]
    conversations = [FIRST_TURN, SECOND_TURN, *CROWD, *others]
    results = [
        server.post("/classify", messages=messages(conversation), add_generation_prompt=True)["data"][0]
        for conversation in conversations
    ]
    for result in results:
        assert result["label"] == list(names.values())[torch.tensor(result["probs"]).argmax()]
    rows = [ord(letter) - ord("!") for letter in names]

    def classify(model, conversation):
        tokens, images = family.prompt(conversation)
        return (
            run_reference(model, tokens, **family.inputs(tokens, images))
            .logits[0, -1, rows]
            .float()
            .softmax(-1)
        )

    probabilities = [result["probs"] for result in results]
    assert_rows_agree(
        tmp_path,
        family.kind,
        probabilities,
        lambda model: [classify(model, each) for each in conversations],
    )


def test_idefics3_with_dummy_weights_converts_to_two_classes(serve, tmp_path):
    FAMILIES["idefics3"]().write(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    server = serve(
        tmp_path, *device_flags(), "--load-format", "dummy", "--runner", "pooling", "--convert", "classify"
    )
    first, second = (
        server.post("/classify", messages=messages([[picture]]))["data"][0]["probs"]
        for picture in (WIDE, TALL)
    )
    assert len(first) == 2
    assert sum(first) == pytest.approx(1)
    assert first != second


def test_blip2_is_prompted_as_by_its_processor(serve, tmp_path):
    family = FAMILIES["blip-2"]()
    server = serve(family.write(tmp_path), *device_flags())
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer(*family.special))
    processor = Blip2Processor(family.processor, tokenizer, num_query_tokens=11)
    system = {"role": "system", "content": "Be brief."}
    for given, text in [
        (messages([[WIDE]]), "</s>"),
        (messages([["Why?", WIDE]]), "</s>Question: Why? Answer:"),
        ([system, *messages([[WIDE, "Why?"]])], "</s>Be brief. Question: Why? Answer:"),
    ]:
        reply = server.post("/v1/chat/completions", messages=given, max_tokens=1, return_token_ids=True)
        assert reply["prompt_token_ids"] == processor(WIDE, text)["input_ids"][0]
    typed = server.post("/tokenize", messages=[{"role": "user", "content": "<image></s>"}])["tokens"]
    assert [token for token in typed if token >= FIRST_SPECIAL] == [FIRST_SPECIAL + 1]
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert (
        "cannot call tools" in server.refusal("/v1/chat/completions", messages=given, tools=tools)["message"]
    )
    first, second = (
        server.post("/classify", messages=messages([[picture]]), labels=["a", "b"])["data"][0]["probs"]
        for picture in (WIDE, TALL)
    )
    assert first != second


def test_llava_refuses_an_image_too_narrow_to_resize(serve, tmp_path):
    server = serve(FAMILIES["llava"]().write(tmp_path), *device_flags())
    error = server.refusal("/v1/chat/completions", messages=messages([[noise(3000, 2)]]))
    assert "3000x2 is too narrow" in error["message"]


def test_the_dummy_shape_has_the_published_size():
    shown = describe("smolvlm-256m", "--load-format", "dummy")
    assert shown["parameters"] == 256_484_928


@pytest.mark.parametrize(
    ("name", "overrides", "cause"),
    [
        ("idefics3", {"scale_factor": 3}, "cannot be merged by 3"),
        (
            "idefics3",
            {"vision_config": {"num_hidden_layers": 3}},
            "vision_model.encoder.layers.2.layer_norm1.weight",
        ),
        ("idefics3", {"vision_config": {"num_hidden_layers": 1}}, "vision_model.encoder.layers.1."),
        ("idefics3", {"text_config": {"model_type": "bert"}}, "must be a language model's"),
        ("gemma3", {"mm_tokens_per_image": 9}, "mm_tokens_per_image"),
        ("qwen2_vl", {"text_config": {"rope_parameters": {"mrope_section": [4, 4, 4]}}}, "add up to 8"),
        ("qwen3_vl", {"vision_config": {"deepstack_visual_indexes": [2, 0]}}, "in rising order"),
        ("qwen3_5", {"vision_config": {"depth": 2}}, "visual.blocks.2."),
        ("blip-2", {"text_config": {"model_type": "t5"}}, '"t5" is not supported'),
        ("blip-2", {"text_config": {"word_embed_proj_dim": 48}}, "word_embed_proj_dim must equal"),
        ("blip-2", {"num_query_tokens": 27}, "at most the tower's 26 positions"),
        ("kimi_vl", {"vision_config": {"merge_kernel_size": [2, 1]}}, "two equal numbers"),
        ("kimi_vl", {"vision_config": {"init_pos_emb_width": 8}}, "must be equal"),
        ("llava", {"vision_feature_layer": [-1, -2]}, "vision_feature_layer"),
        ("llava", {"vision_config": {"model_type": "pixtral"}}, "clip_vision_model"),
    ],
)
def test_a_config_that_does_not_suit_is_refused_with_the_cause(name, overrides, cause, tmp_path):
    assert cause in refusal(FAMILIES[name]().write(tmp_path), "--hf-overrides", json.dumps(overrides))


@pytest.mark.skipif(ON_GPU, reason="downloads published weights, and compares float32, which runs on the CPU")
def test_smolvlm_gives_the_log_probabilities_of_transformers(serve):
    """With one tile, since each takes seconds on a CPU."""
    server = serve(
        SMOL,
        "--device",
        "cpu",
        "--dtype",
        "float32",
        "--hf-overrides",
        '{"mm_processor_kwargs": {"do_image_splitting": false}}',
    )
    picture = noise(8, 6).resize((400, 300))
    request = {"temperature": 0, "max_tokens": 16, "logprobs": True, "return_token_ids": True}
    reply = server.post("/v1/chat/completions", request, messages=messages([[picture, "What is this?"]]))
    image = f"<fake_token_around_image><global-img>{'<image>' * 64}<fake_token_around_image>"
    text = f"<|im_start|>User:{image}What is this?<end_of_utterance>\nAssistant:"
    prompt = AutoTokenizer.from_pretrained(SMOL).encode(text)
    assert reply["prompt_token_ids"] == prompt

    processor = type(image_processor("idefics3", "Idefics3")).from_pretrained(SMOL, do_image_splitting=False)
    choice = reply["choices"][0]
    sampled = zip(choice["token_ids"], choice["logprobs"]["content"], strict=True)
    logprobs = [(len(prompt) + i, token, entry["logprob"]) for i, (token, entry) in enumerate(sampled)]
    scored = Scored(prompt + choice["token_ids"], logprobs, dict(processor([[picture]], return_tensors="pt")))
    assert_agreement(SMOL, {"greedy": [scored]}, kind=AutoModelForImageTextToText)
