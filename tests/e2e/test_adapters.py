"""Adapters that peft wrote, against peft; and loading and unloading them while the server runs."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from checkpoints import write_checkpoint
from parity import (
    ON_GPU,
    SMALL_ENGINE,
    assert_close,
    device_flags,
    generate,
    load_reference,
    random_prompts,
    reference_logprobs,
    until_preempted,
)
from peft import LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from serving import request_fields

VIRTUAL = 5
CONFIGS = {
    "all": LoraConfig(r=16, lora_alpha=8, target_modules="all-linear"),
    "patterns": LoraConfig(
        r=4, target_modules=["q_proj", "v_proj"], rank_pattern={"v_proj": 7}, alpha_pattern={"q_proj": 3}
    ),
    "stabilised": LoraConfig(r=20, lora_alpha=4, use_rslora=True, target_modules=["up_proj", "down_proj"]),
    "prompt": PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=VIRTUAL),
}
PROMPTS = random_prompts(300, (70, 9))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("adapters")
    write_checkpoint(root / "base", "llama")
    for name, config in CONFIGS.items():
        model = get_peft_model(load_reference(root / "base").cpu(), config)
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data = (0.1 * torch.randn_like(parameter)).bfloat16().float()
        model.save_pretrained(root / name)
    return root


def expected(root, name, sequences, dtype):
    model = load_reference(root / "base", dtype)
    if name != "base":
        model = PeftModel.from_pretrained(model, root / name)
    if name == "prompt":  # whose logits begin with those of its own tokens

        def shorten(_module, _inputs, output):
            output.logits = output.logits[:, VIRTUAL:]

        model.base_model.register_forward_hook(shorten)
    return reference_logprobs(model, sequences)


def test_a_batch_of_adapters_and_the_base_agrees_with_peft(root, serve):
    modules = ",".join(f"{name}={root / name}" for name in CONFIGS)
    flags = ("--served-model-name", "base", "--lora-modules", modules)
    server = serve(root / "base", *device_flags(), *SMALL_ENGINE, *flags)
    names = ["base", *CONFIGS]
    with ThreadPoolExecutor(len(names)) as pool:
        runs = until_preempted(
            server, lambda: list(pool.map(lambda name: generate(server, PROMPTS, model=name)[0], names))
        )
    for name, sequences in zip(names, runs, strict=True):
        ours = torch.tensor([value for sequence in sequences for _, _, value in sequence.logprobs])
        rounded = expected(root, name, sequences, torch.bfloat16) if ON_GPU else None
        assert_close(name, ours, expected(root, name, sequences, torch.float32), rounded)
        assert name == "base" or sequences != runs[0]


def test_adapters_come_and_go(root, serve):
    server = serve(root / "base", *device_flags(), "--served-model-name", "base")

    def load(folder, name="tuned"):
        return server.request(
            "POST", "/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(root / folder)}
        )

    def ask():
        return generate(server, PROMPTS[:1], model="tuned")

    assert load("all").status == 200
    assert [card["id"] for card in server.get("/v1/models")["data"]] == ["base", "tuned"]
    first, cached_count = ask()
    assert cached_count == 0
    assert ask()[1] > 0
    for name in ("tuned", "base"):
        assert "is in use" in load("patterns", name).json()["error"]["message"]
    assert "nowhere" in load("nowhere", "other").json()["error"]["message"]

    document = server.get("/openapi.json")
    for path in ("/v1/load_lora_adapter", "/v1/unload_lora_adapter"):
        for name in request_fields(document, document["paths"][path]["post"]):
            assert server.refusal(path, {"lora_name": "a", "lora_path": "b", name: 0.5})["param"] == name

    server.post("/sleep")
    server.post("/wake_up")
    assert ask() == (first, 0)

    # Another adapter under the same name finds nothing of the first one's.
    server.post("/v1/unload_lora_adapter", lora_name="tuned")
    assert server.request("POST", "/v1/completions", {"model": "tuned", "prompt": [1]}).status == 404
    assert server.request("POST", "/v1/unload_lora_adapter", {"lora_name": "tuned"}).status == 404
    assert load("patterns").status == 200
    second, cached_count = ask()
    assert cached_count == 0
    assert second != first
