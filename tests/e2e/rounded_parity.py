"""Parity where the engine rounds by design: it may be at most twice as far from float32 as transformers is
when that is made to round in the same places.

A rounding now and then changes a token's experts, and with them its whole result. So the distance is the
upper quartile of the errors, which a few such tokens do not move.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from parity import DEVICE, ON_GPU, SMALL_ENGINE, device_flags, exercise, reference_logprobs
from serving import Server
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM, DynamicCache


def through_fp8(values: Tensor) -> Tensor:
    return values.clamp(-448, 448).to(torch.float8_e4m3fn).to(values.dtype)


class RoundedInputs(TorchFunctionMode):  # type: ignore[misc]
    """Rounds to 8 bits the input of each product but the routers' and the head's, in blocks or by rows."""

    def __init__(self, codes: str, block: int = 0) -> None:
        super().__init__()
        self.codes = codes
        self.block = block

    def round(self, rows: Tensor) -> Tensor:
        blocks = []
        for block in rows.float().split(self.block or rows.shape[-1], -1):
            scale = block.abs().amax(-1, keepdim=True).clamp(min=1e-20) / (
                448 if self.codes == "fp8" else 127
            )
            blocks.append(
                scale * (through_fp8(block / scale) if self.codes == "fp8" else (block / scale).round())
            )
        return torch.cat(blocks, -1).to(rows.dtype)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_product = function.__name__ in ("linear", "matmul", "__matmul__") and args[1].dim() == 2
        if is_product and all(size >= 32 and size % 8 == 0 for size in args[1].shape):
            args = (self.round(args[0]), *args[1:])
        return function(*args, **(kwargs or {}))


def input_rounding(codes: str, rounds_input: bool) -> AbstractContextManager[Any] | None:
    """What the device under test does to the input of such a weight."""
    if ON_GPU:
        return RoundedInputs(codes) if rounds_input else None
    return RoundedInputs("int8", 32) if codes not in ("fp8", "plain") else None


@contextmanager
def fp8_cache() -> Iterator[None]:
    update = DynamicCache.update

    def rounded_update(cache: Any, keys: Tensor, values: Tensor, *rest: Any, **named: Any) -> Any:
        return update(cache, through_fp8(keys), through_fp8(values), *rest, **named)

    with mock.patch.object(DynamicCache, "update", rounded_update):
        yield


def load(folder: Path, dtype: torch.dtype) -> Any:
    model: Any = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", experts_implementation="eager"
    )
    return model.to(DEVICE).eval()


def check_rounded_parity(
    folder: Path,
    *flags: object,
    exact: Path | None = None,
    rounded: Path | None = None,
    rounding: AbstractContextManager[Any] | None = None,
    **exercising: int,
) -> None:
    """The truth is `exact` or else `folder`. The yardstick is `rounded` or else that, under `rounding`."""
    with Server(folder, *device_flags(), *SMALL_ENGINE, *flags) as server:
        runs = exercise(server, 300, **exercising)
    exact_model = load(exact or folder, torch.float32)
    rounded_model = load(rounded or exact or folder, torch.bfloat16 if ON_GPU else torch.float32)
    truths = {name: reference_logprobs(exact_model, sequences) for name, sequences in runs.items()}
    with rounding or nullcontext():
        errors = [reference_logprobs(rounded_model, runs[name]) - truths[name] for name in runs]
    theirs = torch.cat(errors).abs().quantile(0.75)
    for name, sequences in runs.items():
        values = torch.tensor([value for sequence in sequences for _, _, value in sequence.logprobs])
        ours = (values - truths[name]).abs().quantile(0.75)
        print(f"{name}: upper quartile of the errors {ours:.2g}; transformers: {theirs:.2g}")
        assert ours <= 2 * theirs, name
