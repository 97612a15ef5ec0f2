"""Kimi-VL in plain PyTorch, since transformers lacks it: MoonViT, its processor, and its tokenizer.

The language model is transformers' DeepSeek-V3.
"""

import base64
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import regex
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from transformers import DeepseekV3Config, DeepseekV3ForCausalLM

PATCH = 14
MERGE = 2
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]&&[^\p{Han}]]"
LOWER = r"[[\p{Ll}\p{Lm}\p{Lo}\p{M}]&&[^\p{Han}]]"
ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
WORD = regex.compile(
    rf"\p{{Han}}+|{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    regex.V1,
)


def write_tiktoken(folder: Path, tokens: list[bytes], special: list[str]) -> None:
    lines = (f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens))
    (folder / "tiktoken.model").write_text("".join(lines))
    added = {rank: {"content": text, "special": True} for rank, text in enumerate(special, len(tokens))}
    config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def encode(text: str, ranks: dict[bytes, int]) -> list[int]:
    """The neighbours that spell the token of lowest rank are joined, leftmost first."""
    ids = []
    for word in map(str.encode, WORD.findall(text)):
        parts = [word] if word in ranks else [bytes([byte]) for byte in word]
        while joins := [
            (ranks[parts[at] + parts[at + 1]], at)
            for at in range(len(parts) - 1)
            if parts[at] + parts[at + 1] in ranks
        ]:
            _, at = min(joins)
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        ids += [ranks[part] for part in parts]
    return ids


def processor_config(patch_limit: int) -> str:
    return json.dumps(
        {"in_token_limit": patch_limit, "pad_input": True, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    )


def prepare(picture: Any, patch_limit: int) -> Tensor:
    patch_count = (picture.width // PATCH) * (picture.height // PATCH)
    if patch_count > patch_limit:
        scale = math.sqrt(patch_limit / patch_count)
        picture = picture.resize([int(side * scale) for side in picture.size], Image.Resampling.BICUBIC)
    pixels = torch.tensor(np.array(picture)).permute(2, 0, 1) / 255
    right, below = (-side % (PATCH * MERGE) for side in picture.size)
    return (functional.pad(pixels, (0, right, 0, below)) - 0.5) / 0.5


def tower_shapes(tower: dict[str, Any], text_width: int) -> dict[str, tuple[int, ...]]:
    """Of each tensor, by its published name."""
    width, inner = tower["hidden_size"], tower["intermediate_size"]
    merged = width * MERGE**2
    block = {
        "norm0": (width,),
        "wqkv": (3 * width, width),
        "wo": (width, width),
        "norm1": (width,),
        "mlp.fc0": (inner, width),
        "mlp.fc1": (width, inner),
    }
    modules: dict[str, tuple[int, ...]] = {
        "vision_tower.patch_embed.proj": (width, 3, PATCH, PATCH),
        "vision_tower.encoder.final_layernorm": (width,),
        "multi_modal_projector.pre_norm": (width,),
        "multi_modal_projector.linear_1": (merged, merged),
        "multi_modal_projector.linear_2": (text_width, merged),
    }
    for layer in range(tower["num_hidden_layers"]):
        modules |= {f"vision_tower.encoder.blocks.{layer}.{name}": shape for name, shape in block.items()}
    table = (tower["init_pos_emb_height"], tower["init_pos_emb_width"], width)
    shapes = {f"{name}.weight": shape for name, shape in modules.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in modules.items()}
    return shapes | {"vision_tower.patch_embed.pos_emb.weight": table}


def rotate(heads: Tensor, columns: int) -> Tensor:
    """Each four elements are two complex numbers, which turn with the patch's column and with its row."""
    count, _, size = heads.shape
    patches = torch.arange(count)
    frequencies = 10000.0 ** -(torch.arange(0, size, 4) / size)
    places = torch.stack([patches % columns, patches // columns], -1)
    angles = (places[:, None, :] * frequencies[None, :, None]).reshape(count, 1, -1).to(heads.device)
    numbers = torch.view_as_complex(heads.float().unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(numbers * torch.exp(1j * angles)).flatten(-2).to(heads.dtype)


class KimiVL:
    """Has as much of a transformers model's interface as parity.py uses."""

    def __init__(self, folder: Path, **loading: Any) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        self.tensors = load_file(folder / "model.safetensors")
        text = {
            name.removeprefix("language_model."): self.tensors.pop(name)
            for name in list(self.tensors)
            if name.startswith("language_model.")
        }
        config = DeepseekV3Config(**self.config["text_config"])
        self.text = DeepseekV3ForCausalLM.from_pretrained(None, config=config, state_dict=text, **loading)
        self.dtype = self.text.dtype

    @classmethod
    def from_pretrained(cls, folder: Path, **loading: Any) -> "KimiVL":
        return cls(folder, **loading)

    def to(self, device: str) -> "KimiVL":
        self.text.to(device)
        self.tensors = {name: tensor.to(device, self.dtype) for name, tensor in self.tensors.items()}
        return self

    def eval(self) -> "KimiVL":
        self.text.eval()
        return self

    def parameters(self, module: str) -> tuple[Tensor, Tensor]:
        return self.tensors[f"{module}.weight"], self.tensors[f"{module}.bias"]

    def linear(self, module: str, rows: Tensor) -> Tensor:
        return functional.linear(rows, *self.parameters(module))

    def norm(self, module: str, rows: Tensor) -> Tensor:
        return functional.layer_norm(rows, rows.shape[-1:], *self.parameters(module))

    def run_block(self, block: str, rows: Tensor, columns: int) -> Tensor:
        head_count = self.config["vision_config"]["num_attention_heads"]
        mixed = self.linear(f"{block}.wqkv", self.norm(f"{block}.norm0", rows))
        queries, keys, values = mixed.unflatten(-1, (3, head_count, -1)).unbind(1)
        scores = torch.einsum("qhd,khd->hqk", rotate(queries, columns), rotate(keys, columns))
        weights = (scores / math.sqrt(keys.shape[-1])).softmax(-1)
        rows = rows + self.linear(f"{block}.wo", torch.einsum("hqk,khd->qhd", weights, values).flatten(1))
        inner = self.linear(f"{block}.mlp.fc0", self.norm(f"{block}.norm1", rows))
        return rows + self.linear(f"{block}.mlp.fc1", functional.gelu(inner, approximate="tanh"))

    def see(self, pixels: Tensor) -> Tensor:
        grid = functional.conv2d(pixels, *self.parameters("vision_tower.patch_embed.proj"), stride=PATCH)
        width, height, columns = grid.shape
        table = self.tensors["vision_tower.patch_embed.pos_emb.weight"].permute(2, 0, 1)
        grid = grid + functional.interpolate(table[None], (height, columns), mode="bicubic")[0]
        rows = grid.flatten(1).T
        for layer in range(self.config["vision_config"]["num_hidden_layers"]):
            rows = self.run_block(f"vision_tower.encoder.blocks.{layer}", rows, columns)
        rows = self.norm("vision_tower.encoder.final_layernorm", rows)
        rows = self.norm("multi_modal_projector.pre_norm", rows)
        squares = rows.reshape(height // MERGE, MERGE, columns // MERGE, MERGE, width).transpose(1, 2)
        inner = self.linear("multi_modal_projector.linear_1", squares.reshape(-1, MERGE**2 * width))
        return self.linear("multi_modal_projector.linear_2", functional.gelu(inner))

    def __call__(self, input_ids: Tensor, **images: Tensor) -> Any:
        rows = self.text.get_input_embeddings()(input_ids)
        if images:
            rows[input_ids == self.config["media_placeholder_token_id"]] = torch.cat(
                list(map(self.see, images.values()))
            )
        return self.text(inputs_embeds=rows)
