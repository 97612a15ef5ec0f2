"""What speculation gains on a real model that edits a text, and what it costs where it cannot gain.

A server with it and one without take turns, and each figure is the median of the ratios of their times.
On a busy machine, give --threads 1 and go by the servers' processor time.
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
ROUNDS = 5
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
    request = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 160}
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


def clocks(server: Server) -> tuple[float, float]:
    threads = Path(f"/proc/{server.process.pid}/task").glob("*/schedstat")
    return time.perf_counter(), sum(int(thread.read_text().split()[0]) for thread in threads) * 1e-9


def timed(server: Server, path: str, request: dict[str, Any]) -> list[float]:
    start = clocks(server)
    server.post(path, request)
    return [after - before for before, after in zip(start, clocks(server), strict=True)]


def compare(name: str, plain: Server, drafting: Server) -> None:
    """The first round fills the prefix caches, so the rest time decoding."""
    path, request = WORKLOADS[name]
    expected = plain.post(path, request)
    before = drafting.wait_until_idle()
    reply = drafting.post(path, request)
    after = drafting.wait_until_idle()
    count = reply["usage"]["completion_tokens"]
    accepted, drafted = (after[key] - before[key] for key in ("accepted_tokens", "drafted_tokens"))
    sameness = "the same" if reply["choices"] == expected["choices"] else "other"
    print(f"{name}: {count} tokens of {sameness} text; {accepted} of {drafted} drafted tokens accepted")
    rounds = [(timed(plain, path, request), timed(drafting, path, request)) for _ in range(ROUNDS)]
    for index, clock in enumerate(("wall", "processor")):
        rate = count / statistics.median(without[index] for without, _ in rounds)
        ratios = [without[index] / with_drafts[index] for without, with_drafts in rounds]
        spread = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"  {clock} time: {rate:.1f} tokens/s without drafts, {spread} with", flush=True)


def main(model: str = MODEL, config: str = NGRAM, *flags: str) -> None:
    common = (model, "--max-num-seqs", FULL_BATCH, *flags)
    with Server(*common) as plain, Server(*common, "--speculative-config", config) as drafting:
        for name in WORKLOADS:
            compare(name, plain, drafting)


if __name__ == "__main__":
    main(*sys.argv[1:])
