"""Runs the benchmarks behind docs/performance.md and prints their rows. Usage: figures.py cpu|cuda [WORD]

With WORD, only the rows whose names contain it are run.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

STOKER = os.environ.get("STOKER", Path(__file__).resolve().parents[2] / "build/stoker")
MANY = "--num-prompts 4096 --num-iters 1"
ROWS = {
    "cuda": {
        "8B, one request": "latency llama-3.1-8b",
        "1B, one request": "latency llama-3.2-1b",
        "30B-A3B, one request": "latency qwen3-30b-a3b",
        "8B FP8, one request": "latency llama-3.1-8b --quantization fp8",
        "8B 4-bit, one request": "latency llama-3.1-8b --quantization int4",
        "8B, 4,096 requests": f"throughput llama-3.1-8b {MANY}",
        "8B FP8, 4,096 requests": f"throughput llama-3.1-8b --quantization fp8 {MANY}",
        "8B FP8 with an FP8 cache, 1,000 in and out": "throughput llama-3.1-8b --quantization fp8 "
        "--kv-cache-dtype fp8 --input-len 1000 --output-len 1000 "
        "--num-prompts 448 --num-iters 1 --num-iters-warmup 0",
    },
    "cpu": {
        "135M bf16, 512 in": "latency smollm2-135m --input-len 512",
        "135M bf16, 128 in": "latency smollm2-135m",
        "135M 8-bit, 512 in": "latency smollm2-135m --input-len 512 --quantization int8",
        "135M 4-bit, 512 in": "latency smollm2-135m --input-len 512 --quantization int4",
    },
}


def describe(report: dict[str, Any]) -> str:
    def figure(key: str) -> str:
        return "{median:,.0f} ({min:,.0f} to {max:,.0f})".format(**report[key])

    if report["benchmark"] == "throughput":
        return f"{figure('output_tokens_per_second')} output tok/s, {report['preemptions']} preemptions"
    share = f"{report['bandwidth_share']['median']:.1%} of {report['read_bytes_per_second'] / 1e9:,.0f} GB/s"
    decode, prefill = figure("decode_tokens_per_second"), figure("prefill_tokens_per_second")
    return f"decode {decode} tok/s, {share}; prefill {prefill} tok/s"


def main(device: str, word: str = "") -> None:
    for name, arguments in ROWS[device].items():
        if word in name:
            command = [
                STOKER,
                "bench",
                *arguments.split(),
                "--load-format",
                "dummy",
                "--device",
                device,
                "--json",
            ]
            report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            print(f"| {name} | {report['device']} | {describe(report)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
