"""What a step that verifies four drafted tokens costs against a plain step, on random weights.

Usage: run verification [SHAPE [FLAG...]]. A bias makes the model repeat one token, so that n-gram lookup
fills every step. The figure is the cost of a step, and says nothing of how often real drafts are accepted.
"""

import json
import statistics
import sys

from side_by_side import Server, Side, compare, describe_ratios

DRAFTS = {"method": "ngram", "num_speculative_tokens": 4, "adaptive": False}
TOKEN = 7
PROMPT_TOKENS = 513  # so that all but one come from the prefix cache
OUTPUT_TOKENS = 201
ROUNDS = 5


def stepping(server: Server) -> Side:
    def work(_: int) -> float:
        before = server.wait_until_idle()["steps"]
        fields = {"temperature": 0, "logit_bias": {str(TOKEN): 100}, "max_tokens": OUTPUT_TOKENS}
        server.post("/v1/completions", fields, prompt=[TOKEN] * PROMPT_TOKENS)
        return float(server.wait_until_idle()["steps"] - before)

    return Side(server, work)


def main(shape: str = "llama-3.1-8b", *flags: str) -> None:
    common = (shape, "--load-format", "dummy", "--kv-cache-tokens", 4096, *flags)
    with Server(*common) as plain, Server(*common, "--speculative-config", json.dumps(DRAFTS)) as drafting:
        rounds = compare(stepping(plain), stepping(drafting), ROUNDS)
        stats = drafting.wait_until_idle()
    print(f"{stats['drafts']} of {stats['steps']} steps verified {stats['drafted_tokens']} drafted tokens")
    print(f"a plain step: {1000 * statistics.median(without for without, _ in rounds):.2f} ms")
    print(f"one with drafts: {describe_ratios([drafted / without for without, drafted in rounds])} that")


if __name__ == "__main__":
    main(*sys.argv[1:])
