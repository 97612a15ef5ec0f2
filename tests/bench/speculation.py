"""What speculation gains on a real model that edits a text, and what it costs where it cannot gain.

A server with it and one without take turns, and each figure is the median of the ratios of their times.
Usage: speculation.py [MODEL [SPECULATIVE_CONFIG [FLAG...]]]"""

import random
import statistics
import sys
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))
from serving import Server

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
NGRAM = '{"method": "ngram"}'
ROUNDS = 7
FULL_BATCH = 64
CODE = """\
def summarize(orders, tax_rate):
    total = 0
    by_customer = {}
    for order in orders:
        if order.cancelled or not order.items:
            continue
        price = sum(item.price * item.count for item in order.items)
        total += price * (1 + tax_rate)
        by_customer[order.customer] = by_customer.get(order.customer, 0) + price
    best = max(by_customer, key=by_customer.get, default=None)
    return {"total": round(total, 2), "customers": len(by_customer), "best": best}
"""
LETTER = """\
Dear Ms Okafor, thank you for your letter of 3 March. We have looked into the delay of your order, and found \
that the parcel was held at the depot in Leeds for six days because its label had come off. A replacement \
left our warehouse on Monday and should reach you by Friday. We have also refunded the cost of delivery, \
which will appear on your card within five working days. Please accept our apologies for the trouble."""


def chat(text: str, **fields: Any) -> tuple[str, dict[str, Any]]:
    request = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 200}
    return "/v1/chat/completions", request | fields


def full_batch() -> tuple[str, dict[str, Any]]:
    draws = random.Random(0)
    prompts = [[draws.randrange(100, 10000) for _ in range(4)] for _ in range(FULL_BATCH)]
    return "/v1/completions", {"prompt": prompts, "temperature": 0, "max_tokens": 32, "ignore_eos": True}


WORKLOADS = {
    "edit code": chat(f"Rename the variable total to revenue in this code.\n\n```python\n{CODE}```"),
    "edit a letter": chat(f"Copy this letter exactly, but change Friday to Thursday.\n\n{LETTER}"),
    "write a story": chat("Tell a story about a lighthouse.", temperature=0.8, seed=1, ignore_eos=True),
    "noise": chat("Go on.", temperature=5, seed=1, ignore_eos=True),
    "a full batch": full_batch(),
}


def timed(server: Server, path: str, request: dict[str, Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    reply = server.post(path, request)
    return time.perf_counter() - start, reply


def compare(name: str, plain: Server, drafting: Server) -> None:
    """The first round fills the prefix caches, so the rest time decoding."""
    path, request = WORKLOADS[name]
    _, expected = timed(plain, path, request)
    before = drafting.wait_until_idle()
    _, reply = timed(drafting, path, request)
    after = drafting.wait_until_idle()
    times = [(timed(plain, path, request)[0], timed(drafting, path, request)[0]) for _ in range(ROUNDS)]
    ratios = [without / with_drafts for without, with_drafts in times]
    count = reply["usage"]["completion_tokens"]
    accepted, drafted = (after[key] - before[key] for key in ("accepted_tokens", "drafted_tokens"))
    print(
        f"{name:14} {count:5} tokens, {count / statistics.median(one for one, _ in times):6.1f}/s without; "
        f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}); "
        f"{accepted} of {drafted} drafted tokens accepted; "
        f"{'the same' if reply['choices'] == expected['choices'] else 'other'} text",
        flush=True,
    )


def main(model: str = MODEL, config: str = NGRAM, *flags: str) -> None:
    common = (model, "--max-num-seqs", FULL_BATCH, *flags)
    with Server(*common) as plain, Server(*common, "--speculative-config", config) as drafting:
        for name in WORKLOADS:
            compare(name, plain, drafting)


if __name__ == "__main__":
    main(*sys.argv[1:])
