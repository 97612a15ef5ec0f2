"""Our kernels beside PyTorch's best, and one request beside transformers, on the same card.

Usage: run gpu_peers [kernels|transformers]. It needs a PyTorch that was built for CUDA."""

import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from offline import bench_dummy, print_row
from stored_models import read_shape
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoConfig, AutoModelForCausalLM

DENSE, SPARSE, LATENT = "llama-3.1-8b", "qwen3-30b-a3b", "deepseek-v2-lite"
TURNS = 8
TOKENS = 128
CACHES_BYTES = 2 << 30


def noise(*shape: int) -> Any:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def median_seconds(work: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(1 + rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def kernel_seconds(turn: Callable[[int], object]) -> float:
    """From a graph of several turns, as `stoker bench kernels` times ours."""
    turn(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for index in range(TURNS):
            turn(index)
    return median_seconds(lambda: [graph.replay() for _ in range(TURNS)], 5) / TURNS**2


def attention_seconds(row: dict[str, Any]) -> float:
    config, causal = read_shape(DENSE), row["kernel"] == "prefill attention"
    count, length, size = row["batch_size"], row["context_length"], config["head_dim"]
    queries = noise(count, config["num_attention_heads"], length if causal else 1, size)
    shape = (2, count, config["num_key_value_heads"], length, size)
    # As ours does, decoding goes round several caches.
    cache_count = 1 if causal else min(math.ceil(CACHES_BYTES / (2 * math.prod(shape))), TURNS)
    caches = noise(cache_count, *shape)

    def attend(turn: int) -> Any:
        keys, values = caches[turn % cache_count]
        return scaled_dot_product_attention(queries, keys, values, is_causal=causal, enable_gqa=True)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return kernel_seconds(attend)


def experts_seconds(row: dict[str, Any]) -> float:
    """The two products alone. Each turn chooses other experts."""
    config = read_shape(SPARSE)
    count, width, inner = config["num_experts"], config["hidden_size"], config["moe_intermediate_size"]
    chosen = noise(TURNS, row["batch_size"], count).topk(config["num_experts_per_tok"]).indices.flatten(1)
    ends = [torch.bincount(picks, minlength=count).cumsum(0, dtype=torch.int32) for picks in chosen]
    products = [
        (noise(chosen.shape[1], columns), noise(count, rows, columns).mT)
        for rows, columns in ((2 * inner, width), (width, inner))
    ]
    return kernel_seconds(lambda turn: [torch._grouped_mm(*pair, offs=ends[turn]) for pair in products])


def compare_kernels() -> None:
    attention = {"prefill attention": attention_seconds, "decode attention": attention_seconds}
    for shape, peers in ((DENSE, attention), (SPARSE, {"experts": experts_seconds}), (LATENT, {})):
        report = bench_dummy("cuda", f"kernels {shape}")
        for row in report["kernels"]:
            share = row["bytes_per_second"] / report["read_bytes_per_second"]
            cells = [f"{row['seconds'] * 1e6:,.1f} us", f"{share:.1%} of bandwidth"]
            if row["kernel"] in peers:
                theirs = peers[row["kernel"]](row)
                cells.append(f"PyTorch {theirs * 1e6:,.1f} us, {theirs / row['seconds']:.2f}x")
            print_row(shape, row["kernel"], f"{row['batch_size']} x {row['context_length']}", *cells)


def compare_transformers() -> None:
    ours = bench_dummy("cuda", f"latency {DENSE}")["output_tokens_per_second"]["median"]
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**read_shape(DENSE))).eval()
        prompt = torch.randint(model.config.vocab_size, (1, TOKENS))
    options = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "cache_implementation": "static"}
    theirs = TOKENS / median_seconds(lambda: model.generate(prompt, do_sample=False, **options), 3)
    print_row(
        DENSE, f"one request, prefill included: {ours:.0f} tok/s", f"transformers, compiled: {theirs:.0f}"
    )


def main(part: str = "") -> None:
    if not torch.cuda.is_available():
        sys.exit("this PyTorch cannot use the GPU")
    for name, compare in {"kernels": compare_kernels, "transformers": compare_transformers}.items():
        if part in name:
            compare()


if __name__ == "__main__":
    main(*sys.argv[1:])
