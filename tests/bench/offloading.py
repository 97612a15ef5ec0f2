"""Times the first token of a long prompt: computed, restored from host memory, and restored from disk.

Usage: run offloading cpu|cuda [SHAPE [TOKENS]]. The weights are random."""

import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from offline import USUAL_SHAPES
from side_by_side import Server

RUNS = 3
BLOCK_SIZE = 16


def time_prompt(server: Server, token_count: int, seed: int, least_cached: int) -> float:
    prompt = random.Random(seed).choices(range(1000), k=token_count)
    start = time.perf_counter()
    usage = server.post("/v1/completions", prompt=prompt, max_tokens=1)["usage"]
    seconds = time.perf_counter() - start
    assert least_cached <= usage["prompt_tokens_details"]["cached_tokens"] < least_cached + BLOCK_SIZE, usage
    server.wait_until_idle()
    time.sleep(0.5)  # for the copies off the device
    return seconds


def drop_from_page_cache(folder: Path) -> None:
    os.sync()
    for path in folder.glob("*/*"):
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main(device: str, shape: str = "", tokens: str = "8191") -> None:
    count = int(tokens)
    restorable = count - BLOCK_SIZE
    # The cache holds one prompt, so each evicts the one before.
    flags = [shape or USUAL_SHAPES[device], "--load-format", "dummy", "--device", device]
    flags += ["--kv-cache-tokens", str(count + BLOCK_SIZE)]
    times = {}
    with Server(*flags) as server:
        times["prefill"] = [time_prompt(server, count, seed, 0) for seed in range(1 + RUNS)][1:]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        tier = (*flags, "--kv-offloading-size", "4", "--kv-offloading-path", folder)
        with Server(*tier) as server:
            for seed in range(2):
                time_prompt(server, count, seed, 0)
            times["host memory"] = [time_prompt(server, count, run % 2, restorable) for run in range(RUNS)]
            assert server.model_stats()["restored_blocks"] >= RUNS * (restorable // BLOCK_SIZE - 1)
        times["disk"] = []
        for _ in range(RUNS):
            drop_from_page_cache(Path(folder))
            with Server(*tier) as server:
                time_prompt(server, BLOCK_SIZE, 2, 0)
                times["disk"].append(time_prompt(server, count, 0, restorable))
    for name, runs in times.items():
        median = statistics.median(runs)
        spread = f"{median * 1000:,.0f} ms ({min(runs) * 1000:,.0f} to {max(runs) * 1000:,.0f})"
        print(f"| {name} | {spread} | {statistics.median(times['prefill']) / median:,.1f}x |")


if __name__ == "__main__":
    main(*sys.argv[1:])
