"""Servers of several ranks, and their comparison with one rank.

On the CPU the two must agree to TOLERANCE in float32. On a GPU the ranks may be at most twice as far from
the CPU's float32 as one rank on the GPU is.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytest
import torch
from parity import ON_GPU, Scored, assert_close, device_flags
from serving import STOKER, Server, process_fields, wait_until

TOLERANCE = 0.0001
needs_mpi = pytest.mark.skipif(
    not (STOKER.parent / "libstoker-mpi.so").exists(), reason="the program was built without MPI"
)


def sizes(
    tensor: int = 1, pipeline: int = 1, data: int = 1, experts: bool = False, prefill: int = 0
) -> tuple[object, ...]:
    flags = (
        "--tensor-parallel-size",
        tensor,
        "--pipeline-parallel-size",
        pipeline,
        "--data-parallel-size",
        data,
        *(("--prefill-replicas", prefill) if prefill else ()),
    )
    return (*flags, "--enable-expert-parallel") if experts else flags


def values_of(sequences: list[Scored]) -> torch.Tensor:
    return torch.tensor([value for sequence in sequences for _, _, value in sequence.logprobs])


def score(server: Server, model: object, sequences: list[Scored]) -> torch.Tensor:
    """What this server gives in place of those values."""
    prompts = [sequence.tokens for sequence in sequences]
    request = {"model": str(model), "prompt": prompts, "max_tokens": 1, "prompt_logprobs": 0}
    choices = server.post("/v1/completions", request)["choices"]
    return torch.tensor(
        [
            choice["prompt_logprobs"][position][str(token)]["logprob"]
            for choice, sequence in zip(choices, sequences, strict=True)
            for position, token, _ in sequence.logprobs
        ]
    )


class OneRank:
    """Servers of one rank each: one in float32 on the CPU, and then one on the GPU if that is tested."""

    def __init__(self, servers: list[Server]) -> None:
        self.servers = servers

    def assert_same(self, name: str, ours: torch.Tensor, ask: Callable[[Server], torch.Tensor]) -> None:
        exact, *rounded = map(ask, self.servers)
        assert ours.numel() > 0
        assert_close(name, ours, exact, rounded[0] if rounded else None)
        assert ON_GPU or (ours - exact).abs().max() <= TOLERANCE, name

    def assert_all_same(self, server: Server, asks: dict[str, Callable[[Server], torch.Tensor]]) -> None:
        """For answers of a few values each, whose rounding errors can be compared only together."""

        def ask_all(one: Server) -> torch.Tensor:
            return torch.cat([ask(one).flatten() for ask in asks.values()])

        self.assert_same(", ".join(asks), ask_all(server), ask_all)

    def assert_same_logprobs(self, model: object, sequences: list[Scored]) -> None:
        self.assert_same(str(model), values_of(sequences), lambda server: score(server, model, sequences))

    def assert_as_close(self, model: object, meaning: object, sequences: list[Scored]) -> None:
        """For weights that round their input, which the least change can tip. `meaning` has them plain."""
        exact, rounded = score(self.servers[0], meaning, sequences), score(self.servers[-1], model, sequences)
        assert_close(str(model), values_of(sequences), exact, rounded)


@contextmanager
def one_rank(*arguments: object) -> Iterator[OneRank]:
    exact = ("--device", "cpu", "--dtype", "float32", "--threads", "1")
    with ExitStack() as stack:
        devices = [exact, device_flags()] if ON_GPU else [exact]
        yield OneRank([stack.enter_context(Server(*arguments, *flags)) for flags in devices])


def wait_for_ranks(server: Server, condition: Callable[[list[Any]], object], what: str) -> list[Any]:
    """The ranks' figures lag a little."""
    ranks: list[Any] = []

    def holds() -> object:
        ranks[:] = server.get("/stats")["ranks"]
        return condition(ranks)

    wait_until(holds, what, 30)
    return ranks


def family_of(process_id: int) -> list[int]:
    """It, and all that descend from it."""
    parents = {int(path.name): process_fields(int(path.name))[1:2] for path in Path("/proc").glob("[0-9]*")}
    family = [process_id]
    for member in family:
        family += [child for child, parent in parents.items() if parent == [str(member)]]
    return family


def assert_all_end(process_ids: list[int]) -> None:
    wait_until(lambda: not any(map(process_fields, process_ids)), "all the processes to end", 30)
