"""Times two servers on work that they take turns with, or do at once."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from serving import Server, resident_bytes

__all__ = ["Server", "Side", "compare", "describe_ratios", "resident_bytes"]


@dataclass
class Side:
    server: Server
    work: Callable[[int], float]  # takes the round's number, and gives how many units it did


def processor_seconds(server: Server) -> float:
    threads = Path(f"/proc/{server.process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) * 1e-9


def compare(first: Side, second: Side, rounds: int) -> list[tuple[float, float]]:
    """Each side's seconds for a unit, in each round after one to warm up.

    Servers of one CPU thread run at once and are timed by their processor time, so that whatever else the
    machine does slows both alike. Others take turns, by the wall clock."""
    stats = first.server.get("/stats")
    together = stats["backend"] == "cpu" and stats["threads"] == 1

    def run(side: Side, number: int) -> float:
        def clock() -> float:
            return processor_seconds(side.server) if together else time.perf_counter()

        start = clock()
        units = side.work(number)
        return (clock() - start) / units

    with ThreadPoolExecutor(2 if together else 1) as pool:
        pending = (
            [pool.submit(run, side, number) for side in (first, second)] for number in range(rounds + 1)
        )
        return [(one.result(), other.result()) for one, other in pending][1:]


def describe_ratios(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.3f}x ({min(ratios):.3f} to {max(ratios):.3f})"
