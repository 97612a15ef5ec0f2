"""stoker beside llama.cpp or ik_llama.cpp, by turns, on the same threads.

Usage: run cpu_peer LLAMA_BENCH GGUF... [-- FLAG...]. Each file is SmolLM2-135M in BF16, Q8_0 or Q4_0.
The flags go to llama-bench, such as ik_llama.cpp's `-rtr 1`. STOKER_KERNELS names a kernel set of ours, to
match the peer's build."""

import json
import os
import subprocess
import sys
from typing import Any

from offline import USUAL_SHAPES, bench_dummy, describe_runs, print_row

WIDTHS = {"BF16": "", "Q8_0": "--quantization int8", "Q4_0": "--quantization int4"}
WORK = {"prefill": (512, 0), "decode": (0, 128)}  # the peer decodes from an empty context, so we do too
ROUNDS = 5


def run_peer(command: list[str], tokens_in: int, tokens_out: int) -> Any:
    sizes = ["-p", tokens_in, "-n", tokens_out, "-t", len(os.sched_getaffinity(0)), "-r", 1, "-o", "json"]
    output = subprocess.run([*command, *map(str, sizes)], capture_output=True, check=True).stdout
    return json.loads(output[output.index(b"[") :])[0]


def compare(command: list[str], name: str) -> None:
    ours, theirs = [], []
    tokens_in, tokens_out = WORK[name]
    kernels = f"--kernels {os.environ['STOKER_KERNELS']}" if "STOKER_KERNELS" in os.environ else ""
    for _ in range(ROUNDS):
        peer = run_peer(command, tokens_in, tokens_out)
        widths = [width for width in WIDTHS if width in peer["model_type"]]
        if not widths:
            sys.exit(f"{peer['model_type']} is not in one of {', '.join(WIDTHS)}")
        sizes = f"--input-len {max(tokens_in, 1)} --output-len {max(tokens_out, 1)} --num-iters 1"
        flags = f"{sizes} --threads {peer['n_threads']} {WIDTHS[widths[0]]} {kernels}"
        report = bench_dummy("cpu", f"latency {USUAL_SHAPES['cpu']} {flags}")
        ours.append(report[f"{name}_tokens_per_second"]["median"])
        theirs.append(peer["avg_ts"])
    ratios = [100 * one / other for one, other in zip(ours, theirs, strict=True)]
    rates = describe_runs(ours, "tok/s"), f"peer {describe_runs(theirs, 'tok/s')}"
    print_row(widths[0], report["kernels"], name, *rates, describe_runs(ratios, "%"))


def main(program: str, *arguments: str) -> None:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    for file in arguments[:split]:
        for name in WORK:
            compare([program, "-m", file, *arguments[split + 1 :]], name)


if __name__ == "__main__":
    main(*sys.argv[1:])
