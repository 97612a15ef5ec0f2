"""How the cost of a token grows with the batch and with the context, as rows and as a plot.

Usage: run sweeps cpu|cuda [PICTURE]. The weights are random."""

import sys
from typing import Any

from matplotlib.figure import Figure
from offline import USUAL_SHAPES, bench_dummy, print_row

BATCHES = {"cuda": (1, 4, 16, 64, 256, 1024), "cpu": (1, 4, 16, 64, 256)}
CONTEXTS = {"cuda": (128, 512, 2048, 8192, 32768, 131000), "cpu": (128, 512, 2048, 8000)}
OUTPUT_TOKENS = 64
BATCH_PROMPT_TOKENS = 16  # short, so that the requests start together


def measure(device: str, batch_size: int, prompt_tokens: int) -> dict[str, Any]:
    sizes = f"--batch-size {batch_size} --input-len {prompt_tokens} --output-len {OUTPUT_TOKENS}"
    limits = f"--max-num-seqs {max(BATCHES[device])} --max-model-len {prompt_tokens + OUTPUT_TOKENS}"
    report = bench_dummy(device, f"latency {USUAL_SHAPES[device]} {sizes} {limits} --num-iters 3")
    rates = {name: report[f"{name}_tokens_per_second"] for name in ("prefill", "decode")}
    cells = [
        "{} {median:,.0f} tok/s ({min:,.0f} to {max:,.0f})".format(name, **rates[name]) for name in rates
    ]
    print_row(f"{batch_size:,} x {prompt_tokens:,}", *cells)
    return dict(report)


def draw(
    axes: Any, label: str, sizes: tuple[int, ...], reports: list[dict[str, Any]], names: list[str]
) -> None:
    for name in names:
        rates = [report[f"{name}_tokens_per_second"] for report in reports]
        medians = [rate["median"] for rate in rates]
        (line,) = axes.loglog(sizes, medians, "o-", label=name, color="C0" if name == "decode" else "C1")
        lows, highs = ([rate[end] for rate in rates] for end in ("min", "max"))
        axes.fill_between(sizes, lows, highs, color=line.get_color(), alpha=0.2)
        for size, median in zip(sizes, medians, strict=True):
            axes.annotate(f"{median:,.0f}", (size, median), (0, 7), textcoords="offset points", ha="center")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set_xticks([], minor=True)
    axes.set(xlabel=label, ylabel="tokens a second")
    axes.margins(0.1, 0.15)
    axes.legend()


def main(device: str, picture: str = "") -> None:
    by_batch = [measure(device, size, BATCH_PROMPT_TOKENS) for size in BATCHES[device]]
    by_context = [measure(device, 1, length) for length in CONTEXTS[device]]
    figure = Figure((9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw(left, f"requests, each of {BATCH_PROMPT_TOKENS} tokens in", BATCHES[device], by_batch, ["decode"])
    draw(right, "tokens in, for one request", CONTEXTS[device], by_context, ["prefill", "decode"])
    figure.suptitle("{model}, {dtype}, dummy weights: {device}, {kernels}".format(**by_batch[0]))
    figure.savefig(picture or f"build/sweeps-{device}.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
