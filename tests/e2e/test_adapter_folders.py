"""LoRAs on the projections that a load stacks or reorders, against transformers with the changes merged into
the weights; and the adapters' folders that are refused."""

import json
import re
import shutil

import pytest
import torch
from checkpoints import write_checkpoint
from expert_families import write_experts
from hybrid_families import write_hybrid
from loading import refusal
from packers import edit_tensors
from parity import ON_GPU, SMALL_ENGINE, assert_agreement, device_flags, generate, random_prompts
from safetensors.torch import load_file, save_file

RANK = 5
ALPHA = 4
PROJECTIONS = r"^(?!.*(\.experts\.|kv_b_proj)).*(_proj\w*|c_attn|c_fc)\.weight$"
WRITERS = {
    "phi3": write_checkpoint,
    "gpt2": write_checkpoint,
    "deepseek_v3": write_experts,
    "llama4_text": write_experts,
    "qwen3_next": write_hybrid,
    "qwen3_5_text": write_hybrid,
}
# In 16 bits a few tokens would change experts, and with them their whole results.
WITHOUT_EXPERTS = {
    "deepseek_v3": {"first_k_dense_replace": 3},
    "llama4_text": {"moe_layers": []},
    "qwen3_next": {"mlp_only_layers": [0, 1, 2, 3]},
}


def write_lora(folder, base, transposed=False):
    """Adapts every projection that can be. Gives the change to each weight."""
    torch.manual_seed(1)
    factors, changes = {}, {}
    for name, weight in load_file(base / "model.safetensors").items():
        if re.search(PROJECTIONS, name):
            rows, columns = (weight.T if transposed else weight).shape
            shrink, expand = torch.randn(RANK, columns) / 10, torch.randn(rows, RANK) / 3
            stem = f"base_model.model.{name.removesuffix('.weight')}"
            factors |= {f"{stem}.lora_A.weight": shrink, f"{stem}.lora_B.weight": expand}
            change = ALPHA / RANK * expand @ shrink
            changes[name] = change.T if transposed else change
    folder.mkdir()
    save_file(factors, folder / "adapter_model.safetensors")
    targets = sorted({name.split(".")[-2] for name in changes})
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return changes


@pytest.mark.parametrize("model_type", WRITERS)
def test_a_lora_equals_its_merge(model_type, serve, tmp_path):
    settings = WITHOUT_EXPERTS.get(model_type, {}) if ON_GPU else {}
    base = WRITERS[model_type](tmp_path / "base", model_type, **settings)
    changes = write_lora(tmp_path / "lora", base, transposed=model_type == "gpt2")
    merged = shutil.copytree(base, tmp_path / "merged")
    edit_tensors(
        merged, lambda tensors: tensors.update({name: tensors[name] + changes[name] for name in changes})
    )
    server = serve(base, *device_flags(), *SMALL_ENGINE, "--lora-modules", f"tuned={tmp_path / 'lora'}")
    assert_agreement(merged, {"adapted": generate(server, random_prompts(300, (50, 9)), model="tuned")[0]})


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("base"), "llama")


def edit_json(folder, changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_factors(folder, changes):
    """None takes a tensor away."""
    path = folder / "adapter_model.safetensors"
    tensors = load_file(path) | {f"base_model.model.{name}": value for name, value in changes.items()}
    save_file({name: value.clone() for name, value in tensors.items() if value is not None}, path)


UP = "model.layers.1.mlp.up_proj"
FAULTS = {
    "sets use_dora, and DoRA is not supported": (edit_json, {"use_dora": True}),
    "sets modules_to_save": (edit_json, {"modules_to_save": ["lm_head"]}),
    'sets bias to "all"': (edit_json, {"bias": "all"}),
    "changes the base's weights": (edit_json, {"init_lora_weights": "pissa_niter_4"}),
    'peft_type "IA3" are not supported': (edit_json, {"peft_type": "IA3"}),
    "lacks the tensor prompt_embeddings": (edit_json, {"peft_type": "PROMPT_TUNING"}),
    f"gives {UP} the rank 9, and its tensors have 5": (edit_json, {"rank_pattern": {r"1\.mlp\.up_proj": 9}}),
    "alpha_pattern: missing closing parenthesis": (edit_json, {"alpha_pattern": {"(up": 2}}),
    f"lacks lora_B for {UP}": (edit_factors, {f"{UP}.lora_B.weight": None}),
    "infinite or not a number": (edit_factors, {f"{UP}.lora_A.weight": torch.full((RANK, 96), torch.nan)}),
    "adapting embeddings is not": (
        edit_factors,
        {"model.embed_tokens.lora_embedding_A": torch.ones(RANK, 331)},
    ),
    "adapting experts is not": (
        edit_factors,
        {"model.layers.0.mlp.experts.lora_A.weight": torch.ones(RANK, 96)},
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_explained(message, base, tmp_path):
    write_lora(tmp_path / "lora", base)
    edit, changes = FAULTS[message]
    edit(tmp_path / "lora", changes)
    assert message in refusal(base, "--lora-modules", f"tuned={tmp_path / 'lora'}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"intermediate_size": 64}, "is 64 x 96, and this model's is 136 x 96"),
        ({"num_hidden_layers": 2}, "it has 2 layers, and this model 3"),
        ({"num_hidden_layers": 4}, "has the tensor base_model.model.model.layers.3."),
    ],
)
def test_an_adapter_for_another_base_is_refused(settings, message, base, tmp_path):
    write_lora(tmp_path / "lora", write_checkpoint(tmp_path / "other", "llama", **settings))
    text = refusal(base, "--lora-modules", f"tuned={tmp_path / 'lora'}")
    assert "an adapter for another base model" in text
    assert message in text
