"""Compares a served model's log-probabilities with transformers', on the device in STOKER_TEST_DEVICE.

On the CPU both sides run in float32 and must agree to TOLERANCE. On a GPU the model runs in 16 bits, and may
be at most twice as far from float32 as transformers is in the same type.
"""

import os
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from serving import Server
from transformers import AutoModelForCausalLM

DEVICE = os.environ.get("STOKER_TEST_DEVICE") or "cpu"
ON_GPU = DEVICE != "cpu"
TOLERANCE = 0.001
ALTERNATIVES = 4
OUTPUT_TOKENS = 40
CROWDING_ATTEMPTS = 20
PROMPT_LENGTHS = (90, 1, 47, 64, 17, 75, 30, 9, 24)
# A step cuts prompts into chunks, and the cache holds each request but not all of them.
SMALL_ENGINE = ("--max-num-batched-tokens", 37, "--max-num-seqs", 8, "--kv-cache-tokens", 224)
Result = TypeVar("Result")
torch.backends.cudnn.allow_tf32 = False  # or a convolution in float32 keeps only 10 bits


@dataclass
class Scored:
    """A sequence, and some of its log-probabilities: (position, token, value)."""

    tokens: list[int]
    logprobs: list[tuple[int, int, float]]
    inputs: dict[str, Any] = field(default_factory=dict)  # what transformers takes beside the tokens


def device_flags(dtype: str = "bfloat16") -> tuple[str, ...]:
    return ("--device", DEVICE, "--dtype", dtype if ON_GPU else "float32", "--threads", "1")


def load_reference(
    folder: Path | str, dtype: torch.dtype = torch.float32, kind: Any = AutoModelForCausalLM
) -> Any:
    return kind.from_pretrained(folder, dtype=dtype, attn_implementation="eager").to(DEVICE).eval()


def random_prompts(vocabulary_size: int, lengths: tuple[int, ...] = PROMPT_LENGTHS) -> list[list[int]]:
    draws = random.Random(len(lengths))
    return [[draws.randrange(3, vocabulary_size) for _ in range(length)] for length in lengths]


def generate(server: Server, prompts: list[list[int]], **fields: Any) -> tuple[list[Scored], int]:
    """Samples a continuation of each prompt, all at once. Also gives the number of cached tokens."""
    request = {"max_tokens": OUTPUT_TOKENS, "temperature": 1, "seed": 1, "logprobs": 0, "ignore_eos": True}
    reply = server.post("/v1/completions", request | fields, prompt=prompts, return_token_ids=True)
    sequences = []
    for prompt, choice in zip(prompts, reply["choices"], strict=True):
        sampled = zip(choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True)
        logprobs = [(len(prompt) + index, token, value) for index, (token, value) in enumerate(sampled)]
        for position, entries in enumerate(choice.get("prompt_logprobs") or []):
            logprobs += [(position, int(token), entry["logprob"]) for token, entry in (entries or {}).items()]
        sequences.append(Scored(prompt + choice["token_ids"], logprobs))
    return sequences, reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def until_preempted(server: Server, crowd: Callable[[], Result]) -> Result:
    """On a busy machine, requests that were sent together may still run one after another."""
    for _ in range(CROWDING_ATTEMPTS):
        result = crowd()
        if server.wait_until_idle()["preemptions"] > 0:
            return result
    raise AssertionError("no request was preempted")


def exercise(
    server: Server, vocabulary_size: int, least_cached: int = PROMPT_LENGTHS[0]
) -> dict[str, list[Scored]]:
    """Takes a server with SMALL_ENGINE through chunked, cached and preempted batches."""
    prompts = random_prompts(vocabulary_size)
    chunked, _ = generate(server, prompts[:2], prompt_logprobs=ALTERNATIVES)
    cached, cached_count = generate(server, [chunked[0].tokens + prompts[4]])
    assert cached_count >= least_cached
    preempted = until_preempted(server, lambda: generate(server, prompts[1:])[0])
    return {"chunked": chunked, "cached": cached, "preempted": preempted}


def run_reference(model: Any, tokens: list[int], **inputs: Any) -> Any:
    tensors = {name: torch.as_tensor(value).to(DEVICE) for name, value in inputs.items()}
    tensors = {
        name: value.to(model.dtype) if value.is_floating_point() else value for name, value in tensors.items()
    }
    with torch.no_grad():
        return model(input_ids=torch.tensor([tokens], device=DEVICE), **tensors)


def reference_logprobs(model: Any, sequences: list[Scored]) -> torch.Tensor:
    values = []
    for sequence in sequences:
        logits = run_reference(model, sequence.tokens, **sequence.inputs).logits[0]
        positions, tokens, _ = zip(*sequence.logprobs, strict=True)
        values.append(logits.float().log_softmax(-1)[torch.tensor(positions) - 1, torch.tensor(tokens)].cpu())
    return torch.cat(values)


def assert_close(name: str, ours: torch.Tensor, exact: torch.Tensor, rounded: torch.Tensor | None) -> None:
    """`rounded` is what transformers gives in the GPU's type."""
    assert ours.shape == exact.shape, name
    errors = ours - exact
    if rounded is None:
        print(f"{name}: off by at most {errors.abs().max():.2g}")
        assert errors.abs().max() <= TOLERANCE, name
        return
    our_error, their_error = errors.square().mean().sqrt(), (rounded - exact).square().mean().sqrt()
    print(f"{name}: root mean square error {our_error:.2g}; transformers in the same type: {their_error:.2g}")
    assert our_error <= 2 * their_error, name


def assert_agreement(
    folder: Path | str,
    runs: dict[str, list[Scored]],
    dtype: str = "bfloat16",
    kind: Any = AutoModelForCausalLM,
) -> None:
    exact_model = load_reference(folder, kind=kind)
    rounded_model = load_reference(folder, getattr(torch, dtype), kind) if ON_GPU else None
    for name, sequences in runs.items():
        ours = torch.tensor([value for sequence in sequences for _, _, value in sequence.logprobs])
        rounded = reference_logprobs(rounded_model, sequences) if rounded_model else None
        assert_close(name, ours, reference_logprobs(exact_model, sequences), rounded)


def assert_rows_agree(
    folder: Path | str, kind: Any, ours: list[Any], reference: Callable[[Any], list[torch.Tensor]]
) -> None:
    """For models that pool. `reference` takes transformers' model, and gives a tensor for each of `ours`."""

    def expect(dtype: torch.dtype) -> torch.Tensor:
        with torch.no_grad():
            rows = reference(load_reference(folder, dtype, kind))
        assert [row.numel() for row in rows] == [torch.tensor(row).numel() for row in ours]
        return torch.cat([row.float().flatten().cpu() for row in rows])

    values = torch.cat([torch.tensor(row).flatten() for row in ours])
    assert_close("pooled rows", values, expect(torch.float32), expect(torch.bfloat16) if ON_GPU else None)


def check_parity(
    folder: Path, *flags: object, reference: Path | None = None, dtype: str = "bfloat16", **exercising: int
) -> None:
    """transformers reads `reference`, or else the same folder."""
    with Server(folder, *device_flags(dtype), *SMALL_ENGINE, *flags) as server:
        runs = exercise(server, 300, **exercising)
    assert_agreement(reference or folder, runs, dtype)
