"""Tiny checkpoints of the families with gated delta networks."""

from pathlib import Path
from typing import Any

from checkpoints import SMALL, randomize
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

LAYERS = SMALL | {
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention", "linear_attention", "linear_attention"],
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
}
EXPERTS = {
    "num_experts": 10,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 40,
    "shared_expert_intermediate_size": 56,
}
HYBRIDS: dict[str, dict[str, Any]] = {
    "qwen3_next": LAYERS | EXPERTS | {"mlp_only_layers": [2]},
    "qwen3_5_text": LAYERS | {"linear_num_key_heads": 4, "linear_conv_kernel_dim": 3},
    "qwen3_5_moe_text": LAYERS | EXPERTS,
}


def randomize_hybrid(model: Any) -> None:
    randomize(model)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):  # so that a state remembers for longer than a chunk
            parameter.data.copy_((parameter.data * 8 - 3).bfloat16())
        if name.endswith("conv1d.weight"):
            parameter.data *= 4


def save_random(model: Any, folder: Path) -> Path:
    randomize_hybrid(model)
    model.save_pretrained(folder)
    return folder


def write_hybrid(folder: Path, model_type: str, **settings: Any) -> Path:
    config = AutoConfig.for_model(model_type, **(HYBRIDS[model_type] | settings))
    return save_random(AutoModelForCausalLM.from_config(config), folder)


def write_with_tower(folder: Path, model_type: str, tied: bool) -> Path:
    """Qwen3.5 as it is published."""
    tower = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 96}
    text = HYBRIDS[f"{model_type}_text"] | {"tie_word_embeddings": tied}
    config = AutoConfig.for_model(model_type, text_config=text, vision_config=tower, tie_word_embeddings=tied)
    return save_random(AutoModelForImageTextToText.from_config(config), folder)
