"""Tiny draft heads under their published tensor names, each with a reference in PyTorch."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import torch
from checkpoints import randomize
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

HEADS, KV_HEADS, HEAD_SIZE, INNER, THETA, EPSILON = 4, 2, 32, 112, 500.0, 1e-5
Rows: TypeAlias = torch.Tensor
Weights = dict[str, torch.Tensor]


@dataclass
class Reference:
    """`read` takes the base's hidden states to the rows that the head starts from. `run` takes rows and the
    tokens that follow them, and gives rows for the next guess, and logits over the base's tokens."""

    read: Callable[[tuple[Rows, ...]], Rows]
    run: Callable[[Rows, list[int]], tuple[Rows, Rows]]


def draw(shapes: dict[str, tuple[int, ...]]) -> Weights:
    """Exact in bfloat16."""
    torch.manual_seed(len(shapes))
    return {
        name: (torch.randn(shape) * (0.2 if len(shape) == 1 else shape[1] ** -0.5) + ("norm" in name))
        .bfloat16()
        .float()
        for name, shape in shapes.items()
    }


def norm(rows: Rows, weight: Rows, epsilon: float = EPSILON) -> Rows:
    return torch.nn.functional.rms_norm(rows, weight.shape, weight, epsilon)


def layer_shapes(prefix: str, width: int, input_width: int) -> dict[str, tuple[int, ...]]:
    shapes = {
        "self_attn.q_proj": (HEADS * HEAD_SIZE, input_width),
        "self_attn.k_proj": (KV_HEADS * HEAD_SIZE, input_width),
        "self_attn.v_proj": (KV_HEADS * HEAD_SIZE, input_width),
        "self_attn.o_proj": (width, HEADS * HEAD_SIZE),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (INNER, width),
        "mlp.up_proj": (INNER, width),
        "mlp.down_proj": (width, INNER),
    }
    return {f"{prefix}{name}.weight": shape for name, shape in shapes.items()}


def run_layer(weights: Weights, prefix: str, residual: Rows, inputs: Rows) -> Rows:
    def project(name: str, rows: Rows) -> Rows:
        return rows @ weights[f"{prefix}{name}.weight"].T

    angles = torch.arange(len(inputs))[:, None] * THETA ** -(torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)

    def rotate(heads: Rows) -> Rows:
        low, high = heads.chunk(2, -1)
        turned = [low * angles.cos() - high * angles.sin(), high * angles.cos() + low * angles.sin()]
        return torch.cat(turned, -1).to(heads.dtype)

    queries, keys, values = (
        project(f"self_attn.{name}_proj", inputs).unflatten(1, (-1, HEAD_SIZE)).transpose(0, 1)
        for name in "qkv"
    )
    attended = torch.nn.functional.scaled_dot_product_attention(
        rotate(queries), rotate(keys), values, is_causal=True, enable_gqa=True
    )
    residual = residual + project("self_attn.o_proj", attended.transpose(0, 1).flatten(1))
    normed = norm(residual, weights[f"{prefix}post_attention_layernorm.weight"])
    inner = torch.nn.functional.silu(project("mlp.gate_proj", normed)) * project("mlp.up_proj", normed)
    return residual + project("mlp.down_proj", inner)


def layer_config(vocabulary_size: int, width: int) -> dict[str, Any]:
    """Published heads give a context that is shorter than their base's, and are used beyond it."""
    return {
        "model_type": "llama",
        "vocab_size": vocabulary_size,
        "hidden_size": width,
        "intermediate_size": INNER,
        "num_hidden_layers": 1,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_SIZE,
        "rope_theta": THETA,
        "rms_norm_eps": EPSILON,
        "max_position_embeddings": 32,
    }


def save_head(folder: Path, config: dict[str, Any], weights: Weights) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors")
    return folder


def load_weights(folder: Path, dtype: torch.dtype) -> Weights:
    stored = load_file(folder / "model.safetensors")
    return {name: value.to(dtype) if value.is_floating_point() else value for name, value in stored.items()}


def write_eagle(folder: Path, base: Path) -> Path:
    config = AutoConfig.from_pretrained(base).get_text_config()
    width = config.hidden_size
    shapes = {
        "embed_tokens.weight": (config.vocab_size, width),
        "fc.weight": (width, 2 * width),
        "fc.bias": (width,),
    }
    weights = draw(shapes | layer_shapes("layers.0.", width, width))
    return save_head(folder, layer_config(config.vocab_size, width), weights)


def eagle_reference(folder: Path, base: Any) -> Reference:
    weights = load_weights(folder, base.dtype)

    def run(rows: Rows, tokens: list[int]) -> tuple[Rows, Rows]:
        joined = torch.cat([weights["embed_tokens.weight"][tokens], rows], -1)
        residual = joined @ weights["fc.weight"].T + weights["fc.bias"]
        result = run_layer(weights, "layers.0.", residual, residual)
        return result, base.lm_head(result)

    return Reference(lambda states: states[-1], run)


def write_eagle3(folder: Path, base: Path, layers: list[int] | None = None) -> Path:
    """With `layers`, as speculators stores a head, and narrower than its base. It lacks every fifth token."""
    config = AutoConfig.from_pretrained(base).get_text_config()
    width, prefix = (64, "layers.0.") if layers else (config.hidden_size, "midlayer.")
    scored = torch.arange(config.vocab_size) % 5 != 1
    count = int(scored.sum())
    shapes = layer_shapes(prefix, width, 2 * width) | {
        "fc.weight": (width, 3 * config.hidden_size),
        f"{prefix}input_layernorm.weight": (width,),
        f"{prefix}hidden_norm.weight": (width,),
        "norm.weight": (width,),
        "lm_head.weight": (count, width),
    }
    settings = layer_config(config.vocab_size, width)
    if layers:
        shapes["embed_tokens.weight"] = (config.vocab_size, width)
        settings = {
            "speculators_model_type": "eagle3",
            "transformer_layer_config": settings,
            "target_hidden_size": config.hidden_size,
            "norm_before_residual": True,
            "eagle_aux_hidden_state_layer_ids": layers,
        }
    vocabulary = {"t2d": scored, "d2t": scored.nonzero().flatten() - torch.arange(count)}
    return save_head(folder, settings | {"draft_vocab_size": count}, draw(shapes) | vocabulary)


def eagle3_reference(folder: Path, base: Any) -> Reference:
    weights = load_weights(folder, base.dtype)
    config = json.loads((folder / "config.json").read_text())
    depth = base.config.num_hidden_layers
    layers = config.get("eagle_aux_hidden_state_layer_ids", [2, depth // 2, depth - 3])
    prefix = "layers.0." if "speculators_model_type" in config else "midlayer."
    embedding = weights.get("embed_tokens.weight", base.get_input_embeddings().weight)

    def run(rows: Rows, tokens: list[int]) -> tuple[Rows, Rows]:
        normed = norm(rows, weights[f"{prefix}hidden_norm.weight"])
        joined = torch.cat([norm(embedding[tokens], weights[f"{prefix}input_layernorm.weight"]), normed], -1)
        result = run_layer(weights, prefix, normed if config.get("norm_before_residual") else rows, joined)
        logits = result.new_full((len(tokens), len(embedding)), -torch.inf)
        logits[:, weights["t2d"]] = norm(result, weights["norm.weight"]) @ weights["lm_head.weight"].T
        return result, logits

    return Reference(lambda states: torch.cat([states[i] for i in layers], -1) @ weights["fc.weight"].T, run)


def mtp_names(config: Any) -> dict[str, str]:
    if config.model_type == "deepseek_v3":
        layer = f"model.layers.{config.num_hidden_layers}."
        names = {"token": "enorm", "hidden": "hnorm", "join": "eh_proj", "final": "shared_head.norm"}
        return {key: f"{layer}{name}.weight" for key, name in names.items()} | {"layer": layer}
    names = {"token": "pre_fc_norm_embedding", "hidden": "pre_fc_norm_hidden", "join": "fc", "final": "norm"}
    return {key: f"mtp.{name}.weight" for key, name in names.items()} | {"layer": "mtp.layers.0."}


def add_mtp_layer(folder: Path, base: Path) -> Path:
    """Writes a model of one layer to `folder`, and adds that layer to the base's checkpoint."""
    config = AutoConfig.from_pretrained(base).get_text_config()
    names, width = mtp_names(config), config.hidden_size
    config.num_hidden_layers, config.first_k_dense_replace = 1, 0
    if hasattr(config, "layer_types"):
        config.layer_types = ["full_attention"]
    model = AutoModelForCausalLM.from_config(config)
    randomize(model, seed=1)
    model.save_pretrained(folder)
    own = load_file(folder / "model.safetensors")
    added = draw({names["token"]: (width,), names["hidden"]: (width,), names["join"]: (width, 2 * width)})
    for name, value in own.items():
        if "layers.0." in name:
            added[names["layer"] + name.split("layers.0.")[1]] = value
        elif name.endswith("model.norm.weight"):
            added[names["final"]] = value
    save_file(load_file(base / "model.safetensors") | added, base / "model.safetensors", {"format": "pt"})
    return folder


def mtp_reference(folder: Path, base: Any) -> Reference:
    config = base.config.get_text_config()
    names = mtp_names(config)
    weights = load_weights(Path(base.name_or_path), base.dtype)
    layer = AutoModelForCausalLM.from_pretrained(folder, dtype=base.dtype, attn_implementation="eager").model
    offset = config.model_type != "deepseek_v3"

    def run(rows: Rows, tokens: list[int]) -> tuple[Rows, Rows]:
        halves = {"token": base.get_input_embeddings().weight[tokens], "hidden": rows}
        normed = [
            norm(half, weights[names[key]] + offset, config.rms_norm_eps) for key, half in halves.items()
        ]
        joined = torch.cat(normed, -1) @ weights[names["join"]].T
        result = layer(inputs_embeds=joined[None], use_cache=False).last_hidden_state[0]
        return result, base.lm_head(result)

    return Reference(lambda states: states[-1], run)
