"""Each family with experts against transformers."""

import json
import re

import pytest
import torch
from checkpoints import edit_config
from expert_families import FAMILIES, write_experts
from loading import refusal, run
from packers import edit_tensors
from parity import DEVICE, ON_GPU, check_parity, device_flags, load_reference, random_prompts
from rounded_parity import check_rounded_parity
from terminal import Terminal

check = check_rounded_parity if ON_GPU else check_parity


@pytest.mark.parametrize("model_type", FAMILIES)
def test_family(model_type, tmp_path):
    check(write_experts(tmp_path, model_type))


@pytest.mark.parametrize("model_type", ["mixtral", "qwen2_moe", "granitemoe"])
def test_experts_stacked_as_in_transformers_5(model_type, tmp_path):
    write_experts(tmp_path, model_type, as_on_the_hub=False)
    assert b"experts.gate_up_proj" in (tmp_path / "model.safetensors").read_bytes()
    check(tmp_path)


def test_dbrx_as_on_the_hub_has_its_theta_in_attn_config(tmp_path):
    for name in ("ours", "theirs"):
        write_experts(tmp_path / name, "dbrx")
    edit_config(tmp_path / "ours", lambda config: config.pop("rope_parameters"))
    check(tmp_path / "ours", **{"exact" if ON_GPU else "reference": tmp_path / "theirs"})


def test_a_missing_expert_is_named(tmp_path):
    name = "layers.1.block_sparse_moe.experts.3.w3.weight"
    edit_tensors(write_experts(tmp_path, "mixtral"), lambda tensors: tensors.pop(f"model.{name}"))
    assert f"lacks the tensor {name}" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ('{"num_local_experts": 513}', "513 experts are over the limit of 512"),
        ('{"num_experts_per_tok": 10}', "cannot choose 10 of 9 experts"),
        ('{"intermediate_size": 64}', "has the shape [9, 272, 96], and config.json calls for [9, 128, 96]"),
    ],
)
def test_a_wrong_config_is_explained(overrides, message, tmp_path):
    assert message in refusal(write_experts(tmp_path, "granitemoe"), "--hf-overrides", overrides)


def test_the_statistics_count_each_experts_tokens(serve, tmp_path):
    server = serve(write_experts(tmp_path, "qwen3_moe"), *device_flags())
    [prompt] = random_prompts(300, (90,))
    server.post("/v1/completions", prompt=prompt, max_tokens=1)
    loads = torch.tensor(server.wait_until_idle()["expert_loads"])
    model = load_reference(tmp_path)
    layers = model.model(torch.tensor([prompt], device=DEVICE), output_router_logits=True).router_logits
    expected = torch.stack([logits.topk(6).indices.flatten().bincount(minlength=20) for logits in layers])
    assert loads.sum(1).tolist() == [90 * 6] * 2
    assert (loads - expected.cpu()).abs().sum() <= (40 if ON_GPU else 0)  # 16 bits change a few choices


@pytest.mark.skipif(ON_GPU, reason="the GPU's test machine has no published weights")
def test_granite_chats_in_8_bits(serve):
    server = serve("ibm-granite/granite-3.1-1b-a400m-instruct", "--device", "cpu", "--quantization", "int8")
    messages = [{"role": "user", "content": "What is the capital of Australia? Answer in one sentence."}]
    reply = server.post("/v1/chat/completions", messages=messages, temperature=0, max_tokens=30)["choices"][0]
    assert "Canberra" in reply["message"]["content"]
    assert reply["finish_reason"] == "stop"


@pytest.mark.skipif(ON_GPU, reason="the console is tested on the CPU")
def test_the_engine_view_maps_the_loads(tmp_path):
    """A router that always takes experts 0 to 2 of 8 gives each 2.7 times its share."""

    def favour_the_first(tensors):
        for layer in range(3):
            tensors[f"model.layers.{layer}.mlp.router.bias"][:3] = 100

    edit_tensors(write_experts(tmp_path / "model", "gpt_oss"), favour_the_first)
    with Terminal(tmp_path) as console:
        console.start(tmp_path / "model", *device_flags())
        console.press("F2")
        console.wait_for("8 in each of 3 layers")
        console.press("t")
        screen = console.wait_for("busiest 2.7x")
    rows = re.findall(r"│ (▓+)(░+) │", screen)
    assert [round(8 * len(busy) / len(busy + idle)) for busy, idle in rows] == [3] * 3


def test_a_step_reads_only_the_chosen_experts():
    overrides = '{"num_hidden_layers": 1, "num_experts": 32, "vocab_size": 500}'
    flags = ("--load-format", "dummy", "--hf-overrides", overrides, "--input-len", 2, "--output-len", 2)
    result = run("bench", "latency", "qwen3-30b-a3b", "--json", "--device", DEVICE, *flags)
    assert result.returncode == 0, result.stderr
    rows = 8 * 3 * 768 + (32 + 4 + 4 + 32) * 128 + 32 + 500  # experts, attention, router, head
    assert json.loads(result.stdout)["step_read_bytes"] == pytest.approx(2 * 2048 * rows, rel=0.01)
