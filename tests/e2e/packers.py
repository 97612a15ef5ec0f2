"""Quantises a plain checkpoint into each published format. test_packers.py checks these packers."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from checkpoints import edit_config
from safetensors.torch import load_file, save_file
from torch import Tensor

Tensors = dict[str, Tensor]
# Gives the tensors that stand for a weight, by what follows the module's name, and the weight that they mean.
Packer = Callable[[Tensor], tuple[Tensors, Tensor]]
WHOLE = 1 << 20
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@dataclass
class Integers:
    """Unsigned codes [row, column], scales and zeros [row, group], and each column's group."""

    codes: Tensor
    scales: Tensor
    zeros: Tensor
    groups: Tensor

    def values(self) -> Tensor:
        return (self.codes - self.zeros[:, self.groups]) * self.scales[:, self.groups]


def uneven(scales: Tensor, spread: float) -> Tensor:
    """Neighbouring scales of a random weight are nearly equal, which would hide a wrong index."""
    return (scales * (1 + spread * torch.rand(scales.shape))).bfloat16().float()


def round_to_integers(
    weight: Tensor, bits: int, group: int, symmetric: bool, reorder: bool = False, spread: float = 0.7
) -> Integers:
    columns = weight.shape[1]
    groups = torch.arange(columns) // group
    if reorder:
        # Modules that share an input get the same order, as they do from a sample text.
        groups = groups[torch.randperm(columns, generator=torch.Generator().manual_seed(columns))]
    members = [weight[:, groups == index] for index in range(int(groups.max()) + 1)]
    low = torch.stack([member.amin(1) for member in members], 1).clamp(max=0)
    high = torch.stack([member.amax(1) for member in members], 1).clamp(min=0)
    last = 2**bits - 1
    scales = uneven(torch.maximum(high, -low) / (last // 2) if symmetric else (high - low) / last, spread)
    zeros = torch.full_like(scales, 2 ** (bits - 1)) if symmetric else (-low / scales).round().clamp(1, last)
    codes = ((weight / scales[:, groups]).round() + zeros[:, groups]).clamp(0, last)
    return Integers(codes.long(), scales, zeros.long(), groups)


def pack_words(codes: Tensor, bits: int, order: list[int] | None = None) -> Tensor:
    """Along the last dimension, from the low bits up."""
    count = 32 // bits
    runs = torch.nn.functional.pad(codes, (0, -codes.shape[-1] % count)).unflatten(-1, (-1, count))
    return (runs[..., order or list(range(count))] << bits * torch.arange(count)).sum(-1).to(torch.int32)


def fp8(rows: int, columns: int, scale_name: str = ".weight_scale", spread: float = 0.7) -> Packer:
    """In blocks of so many rows and columns."""

    def pack(weight: Tensor) -> tuple[Tensors, Tensor]:
        block = (min(rows, weight.shape[0]), min(columns, weight.shape[1]))
        largest = torch.nn.functional.max_pool2d(weight.abs()[None], block, ceil_mode=True)[0]
        scales = uneven(largest / 446, spread)
        spread_out = scales[torch.arange(weight.shape[0]) // rows][
            :, torch.arange(weight.shape[1]) // columns
        ]
        codes = (weight / spread_out).to(torch.float8_e4m3fn)
        stored = scales.reshape(()) if rows == columns == WHOLE else scales
        return {".weight": codes, scale_name: stored}, codes.float() * spread_out

    return pack


def int8(symmetric: bool = True) -> Packer:
    def pack(weight: Tensor) -> tuple[Tensors, Tensor]:
        rounded = round_to_integers(weight, 8, WHOLE, symmetric)
        tensors = {
            ".weight": (rounded.codes - 128).to(torch.int8),
            ".weight_scale": rounded.scales.bfloat16(),
        }
        if not symmetric:
            tensors[".weight_zero_point"] = (rounded.zeros - 128).to(torch.int8)
        return tensors, rounded.values()

    return pack


def compressed(
    bits: int, group: int, symmetric: bool = True, reorder: bool = False, spread: float = 0.7
) -> Packer:
    def pack(weight: Tensor) -> tuple[Tensors, Tensor]:
        rounded = round_to_integers(weight, bits, group, symmetric, reorder, spread)
        tensors = {
            ".weight_packed": pack_words(rounded.codes, bits),
            ".weight_scale": rounded.scales.bfloat16(),
            ".weight_shape": torch.tensor(weight.shape),
        }
        if not symmetric:
            tensors[".weight_zero_point"] = pack_words(rounded.zeros.T, bits).T
        if reorder:
            tensors[".weight_g_idx"] = rounded.groups.int()
        return tensors, rounded.values()

    return pack


def sparse(inner: Packer | None = None) -> Packer:
    """Keeps two weights of each four."""

    def pack(weight: Tensor) -> tuple[Tensors, Tensor]:
        fours = weight.unflatten(1, (-1, 4))
        mask = (
            torch.zeros_like(fours, dtype=torch.bool).scatter(2, fours.abs().topk(2).indices, True).flatten(1)
        )
        tensors, values = (
            inner(weight * mask) if inner else ({".weight": (weight * mask).bfloat16()}, weight * mask)
        )
        dense = tensors.pop(".weight")
        tensors[".compressed"] = dense.float()[mask].reshape(len(weight), -1).to(dense.dtype)
        tensors[".bitmask"] = (mask.unflatten(1, (-1, 8)).long() << torch.arange(8)).sum(-1).to(torch.uint8)
        tensors[".shape"] = torch.tensor(weight.shape).reshape(-1, 1)
        return tensors, values

    return pack


def awq(group: int) -> Packer:
    def pack(weight: Tensor) -> tuple[Tensors, Tensor]:
        rounded = round_to_integers(weight, 4, group, symmetric=False)
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        return {
            ".qweight": pack_words(rounded.codes.T, 4, order),
            ".qzeros": pack_words(rounded.zeros.T, 4, order),
            ".scales": rounded.scales.T.half(),
        }, rounded.values()

    return pack


def gptq(bits: int, group: int, symmetric: bool, reorder: bool = False, zero_offset: int = 1) -> Packer:
    def pack(weight: Tensor) -> tuple[Tensors, Tensor]:
        rounded = round_to_integers(weight, bits, group, symmetric, reorder)
        return {
            ".qweight": pack_words(rounded.codes, bits).T,
            ".qzeros": pack_words(rounded.zeros.T - zero_offset, bits),
            ".scales": rounded.scales.T.half(),
            ".g_idx": rounded.groups.int(),
        }, rounded.values()

    return pack


def mxfp4(weight: Tensor) -> tuple[Tensors, Tensor]:
    """Takes gpt-oss's stacked experts, which have one column for each output."""
    blocks = weight.transpose(1, 2).unflatten(2, (-1, 32))
    exponents = (blocks.abs().amax(3) / 6).log2().ceil()
    scales = exponents.exp2()[..., None]
    codes = ((blocks / scales)[..., None] - E2M1).abs().argmin(-1)
    return {
        "_blocks": (codes[..., 0::2] | codes[..., 1::2] << 4).to(torch.uint8),
        "_scales": (exponents + 127).to(torch.uint8),
    }, (E2M1[codes] * scales).flatten(2).transpose(1, 2)


def stacked(inner: Packer) -> Packer:
    """For all of a layer's experts in one tensor, as transformers keeps them."""

    def pack(weight: Tensor) -> tuple[Tensors, Tensor]:
        tensors, values = zip(*map(inner, weight), strict=True)
        return {
            name.removeprefix(".weight"): torch.stack([own[name] for own in tensors]) for name in tensors[0]
        }, torch.stack(values)

    return pack


def edit_tensors(folder: Path, edit: Callable[[Tensors], object]) -> None:
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    edit(tensors)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")


def quantize_checkpoint(
    plain: Path, folder: Path, packers: dict[str, Packer], scheme: dict[str, Any]
) -> None:
    """A weight takes the first packer whose pattern is in its name. `plain` gets what the codes mean."""
    shutil.copytree(plain, folder)
    meanings: Tensors = {}

    def pack_all(tensors: Tensors) -> None:
        for name in sorted(tensors):
            packer = next((own for pattern, own in packers.items() if re.search(pattern, name)), None)
            if packer and tensors[name].dim() > 1 and not name.endswith("bias"):
                packed, meanings[name] = packer(tensors.pop(name))
                tensors.update({name.removesuffix(".weight") + suffix: packed[suffix] for suffix in packed})

    edit_tensors(folder, pack_all)
    assert meanings
    edit_tensors(plain, lambda tensors: tensors.update(meanings))
    edit_config(folder, lambda config: config.update(quantization_config=scheme))
