"""Each family with experts against transformers."""

import json
import re
import shutil

import pytest
import torch
from checkpoints import edit_config
from expert_families import FAMILIES, write_experts
from loading import refusal, run
from packers import edit_tensors, fp8, quantize_checkpoint
from parity import DEVICE, ON_GPU, check_parity, device_flags, load_reference, random_prompts
from rounded_parity import check_rounded_parity, input_rounding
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


VARIANTS = {
    "deepseek_v2": {
        "q_lora_rank": 32,
        "topk_method": "group_limited_greedy",
        "n_group": 3,
        "topk_group": 2,
        "attention_bias": True,
    },
    "deepseek_v3": {"rope_interleave": False, "n_group": 1, "topk_group": 1, "norm_topk_prob": False},
    "llama4_text": {
        "use_qk_norm": False,
        "attention_bias": True,
        "num_local_experts": 6,
        "num_experts_per_tok": 6 if ON_GPU else 2,  # in 16 bits a changed choice spoils all that follows it
        "moe_layers": [0, 3],
        "no_rope_layers": [0, 1, 1, 0],
    },
}


@pytest.mark.parametrize("model_type", VARIANTS)
def test_variant(model_type, tmp_path):
    check(write_experts(tmp_path, model_type, as_on_the_hub=False, **VARIANTS[model_type]))


def check_edited(tmp_path, plain, rounding=None):
    """Compares the folder `ours` with `plain`."""
    if ON_GPU:
        check_rounded_parity(tmp_path / "ours", exact=plain, rounding=rounding)
    else:
        check_parity(tmp_path / "ours", reference=plain)


def test_deepseek_v3_as_published_is_in_blocks_of_fp8_with_a_spare_layer(tmp_path):
    widths = {"hidden_size": 192, "kv_lora_rank": 160, "q_lora_rank": 160, "moe_intermediate_size": 64}
    plain = write_experts(tmp_path / "plain", "deepseek_v3", num_hidden_layers=2, **widths)
    scheme = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    quantize_checkpoint(plain, tmp_path / "ours", {"_proj": fp8(128, 128, ".weight_scale_inv")}, scheme)

    def add_layer(index):
        spare = {f"model.layers.{index}.enorm.weight": torch.ones(192)}
        edit_tensors(tmp_path / "ours", lambda tensors: tensors.update(spare))

    add_layer(2)
    check_edited(tmp_path, plain, input_rounding("fp8", True))
    add_layer(3)
    assert "has the tensor model.layers.3.enorm.weight" in refusal(tmp_path / "ours")


def test_llama4_as_published_has_a_tower_and_when_quantised_stores_experts_apart(tmp_path):
    def wrap(tensors):
        for name in list(tensors):
            tensor = tensors.pop(name)
            stem, _, last = f"language_model.{name}".rpartition(".")
            if not stem.endswith(".experts"):
                tensors[f"{stem}.{last}"] = tensor
                continue
            modules = ["down_proj"] if last == "down_proj" else ["gate_proj", "up_proj"]
            for expert, matrix in enumerate(tensor):
                for module, rows in zip(modules, matrix.T.chunk(len(modules)), strict=True):
                    tensors[f"{stem}.{expert}.{module}.weight"] = rows.clone()
        tensors["vision_model.class_embedding"] = torch.ones(8)

    plain = write_experts(tmp_path / "plain", "llama4_text")
    shutil.copytree(plain, tmp_path / "ours")
    edit_tensors(tmp_path / "ours", wrap)
    text = json.loads((plain / "config.json").read_text()) | {
        "no_rope_layers": [],
        "attn_temperature_tuning": 4,
    }
    config = {
        "model_type": "llama4",
        "architectures": ["Llama4ForConditionalGeneration"],
        "text_config": text,
    }
    (tmp_path / "ours" / "config.json").write_text(json.dumps(config))
    check_edited(tmp_path, plain)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--hf-overrides", '{"topk_method": "noaux_tc"}'), "topk_method must be greedy or"),
        (("--hf-overrides", '{"qk_rope_head_dim": 63}'), "must turn all of qk_rope_head_dim"),
        (
            ("--hf-overrides", '{"topk_method": "group_limited_greedy", "n_group": 5, "topk_group": 2}'),
            "64 experts cannot form 5 groups",
        ),
        (
            ("--hf-overrides", '{"topk_method": "group_limited_greedy", "n_group": 16, "topk_group": 1}'),
            "cannot choose 6 experts from 1 of 16 groups of 4",
        ),
        (("--hf-overrides", '{"is_causal": false}'), "only where is_causal is true"),
        (("--kv-cache-dtype", "fp8"), "latent attention has no FP8 cache"),
    ],
)
def test_what_deepseek_cannot_do_is_explained(flags, message):
    assert message in refusal("deepseek-v2-lite", "--load-format", "dummy", *flags)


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
