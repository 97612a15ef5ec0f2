"""Latency and throughput on dummy weights. Usage: run whole_engine cpu|cuda [WORD]

With WORD, only the rows whose names contain it are run."""

import sys
from typing import Any

from offline import bench_dummy, print_row

MANY = "--num-prompts 4096 --num-iters 1"
ROWS = {
    "cuda": {
        "8B, one request": "latency llama-3.1-8b",
        "1B, one request": "latency llama-3.2-1b",
        "30B-A3B, one request": "latency qwen3-30b-a3b",
        "DeepSeek-V2-Lite, one request": "latency deepseek-v2-lite",
        "Qwen3-Next FP8, one request": "latency qwen3-next-80b-a3b --quantization fp8",
        "Qwen3-Next 4-bit, one request": "latency qwen3-next-80b-a3b --quantization int4",
        "Qwen3-Next 4-bit, 8,192 in": "latency qwen3-next-80b-a3b --quantization int4 --input-len 8192",
        "8B FP8, one request": "latency llama-3.1-8b --quantization fp8",
        "8B 4-bit, one request": "latency llama-3.1-8b --quantization int4",
        "8B deterministic, one request": "latency llama-3.1-8b --deterministic",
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
        "1B bf16, 512 in": "latency llama-3.2-1b --input-len 512",
        "1B 4-bit, 512 in": "latency llama-3.2-1b --input-len 512 --quantization int4",
    },
}


def describe(report: dict[str, Any]) -> str:
    def figure(key: str) -> str:
        return "{median:,.0f} ({min:,.0f} to {max:,.0f})".format(**report[key])

    def share(key: str, ceiling: str, unit: str) -> str:
        return f"{report[key]['median']:.1%} of {report[ceiling] / 1e9:,.0f} {unit}"

    products = share("product_share", "product_operations_per_second", "GFLOP/s")
    if report["benchmark"] == "throughput":
        output = figure("output_tokens_per_second")
        return f"{output} output tok/s, {products}; {report['preemptions']} preemptions"
    reads = share("bandwidth_share", "read_bytes_per_second", "GB/s")
    decode, prefill = figure("decode_tokens_per_second"), figure("prefill_tokens_per_second")
    return f"decode {decode} tok/s, {reads}; prefill {prefill} tok/s, {products}"


def main(device: str, word: str = "") -> None:
    for name, arguments in ROWS[device].items():
        if word in name:
            report = bench_dummy(device, arguments)
            print_row(name, f"{report['device']}, {report['kernels']}", describe(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
