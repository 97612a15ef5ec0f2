"""What speculation gains on a real model that edits a text, and what it costs where it cannot gain.

Each figure is the median of the ratios of the times of a server without it and one with it. On a busy
machine, give --threads 1.
Usage: run speculation [MODEL [SPECULATIVE_CONFIG [FLAG...]]]"""

import random
import statistics
import sys
from typing import Any

from side_by_side import Server, Side, compare, describe_ratios

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
NGRAM = '{"method": "ngram"}'
ROUNDS = 9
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
    "write a story": chat("Tell a story about a lighthouse.", temperature=0.8, ignore_eos=True),
    "noise": chat("Go on.", temperature=5, ignore_eos=True),
    "a full batch": full_batch(),
}


def measure(name: str, plain: Server, drafting: Server) -> None:
    """Each round has its own seed. The first fills the prefix caches, so the rest time decoding."""
    path, request = WORKLOADS[name]
    texts: dict[Server, list[Any]] = {plain: [], drafting: []}

    def replying(server: Server) -> Side:
        def work(seed: int) -> float:
            reply = server.post(path, request, seed=seed)
            texts[server].append(reply["choices"])
            return float(reply["usage"]["completion_tokens"])

        return Side(server, work)

    before = drafting.wait_until_idle()
    rounds = compare(replying(plain), replying(drafting), ROUNDS)
    after = drafting.wait_until_idle()
    accepted, drafted = (after[key] - before[key] for key in ("accepted_tokens", "drafted_tokens"))
    sameness = "the same" if texts[plain] == texts[drafting] else "other"
    print(f"{name}: {sameness} text; {accepted} of {drafted} drafted tokens accepted")
    rate = 1 / statistics.median(without for without, _ in rounds)
    speed = describe_ratios([without / with_drafts for without, with_drafts in rounds])
    print(f"  {rate:.1f} tokens/s without drafts, {speed} with", flush=True)


def main(model: str = MODEL, config: str = NGRAM, *flags: str) -> None:
    common = (model, "--max-num-seqs", FULL_BATCH, *flags)
    with Server(*common) as plain, Server(*common, "--speculative-config", config) as drafting:
        for name in WORKLOADS:
            measure(name, plain, drafting)


if __name__ == "__main__":
    main(*sys.argv[1:])
