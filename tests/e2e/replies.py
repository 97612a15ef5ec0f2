"""Joins the deltas of the reply parser's driver."""

from typing import Any

from drivers import Driver

CONTENT, REASONING, NAME, ARGUMENTS = range(4)


def parse_reply(driver: Driver, pieces: list[str], **options: Any) -> tuple[str, str, list[tuple[str, str]]]:
    """Gives the reasoning, the content, and each call's name and arguments."""
    answer = driver(pieces=pieces, **options)
    texts = {CONTENT: "", REASONING: ""}
    calls: list[tuple[str, str]] = []
    for kind, index, text in answer["deltas"]:
        assert text, "a delta is empty or is not UTF-8"
        if kind in texts:
            texts[kind] += text
            continue
        if kind == NAME:
            calls.append((text, ""))
        else:
            calls[-1] = (calls[-1][0], calls[-1][1] + text)
        assert index == len(calls) - 1
    assert answer["call_count"] == len(calls)
    return texts[REASONING], texts[CONTENT], calls
