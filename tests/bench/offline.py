"""Runs `stoker bench`, and words its figures."""

import json
import statistics
import subprocess
from typing import Any

from serving import STOKER

USUAL_SHAPES = {"cpu": "smollm2-135m", "cuda": "llama-3.1-8b"}


def bench(*arguments: object) -> Any:
    command = [str(STOKER), "bench", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def bench_dummy(device: str, arguments: str) -> Any:
    return bench(*arguments.split(), "--load-format", "dummy", "--device", device)


def describe_runs(values: list[float], unit: str) -> str:
    return f"{statistics.median(values):,.0f} {unit} ({min(values):,.0f} to {max(values):,.0f})"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
