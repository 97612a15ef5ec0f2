"""How the server's processor time and peak memory grow when an input is ten times as large.

The model is tiny, so that what is measured is all but the model. Usage: run growth [WORD]
"""

import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import seer
from pictures import image_part, square
from puppet import write_puppet
from serving import Server

USER = {"role": "user", "content": "Hi"}
Request = tuple[str, dict[str, Any]]


def rendered(**fields: Any) -> Request:
    return "/tokenize", {"messages": [USER]} | fields


def constrained(**rule: Any) -> Request:
    return "/v1/completions", {"prompt": "a", "max_tokens": 8, "structured_outputs": rule}


def words(count: int) -> list[str]:
    return [f"word{index * 7919 % count}" for index in range(count)]


def members(count: int) -> dict[str, Any]:
    return {"type": "object", "properties": {word: {"type": "string"} for word in words(count)}}


def tools(count: int) -> list[Any]:
    return [
        {"type": "function", "function": {"name": word, "parameters": members(3)}} for word in words(count)
    ]


# The usual size, and the request of a given size.
INPUTS: dict[str, tuple[int, Callable[[int], Request]]] = {
    "bytes of prose": (400_000, lambda n: ("/tokenize", {"prompt": "Pears ripen late. " * (n // 18)})),
    "bytes of one word": (400_000, lambda n: ("/tokenize", {"prompt": "a" * n})),
    "messages": (2000, lambda n: rendered(messages=[USER, USER | {"role": "assistant"}] * (n // 2))),
    "parts of a message": (
        2000,
        lambda n: rendered(messages=[USER | {"content": [{"type": "text", "text": "a"}] * n}]),
    ),
    "tools": (200, lambda n: rendered(tools=tools(n))),
    "properties of a schema": (100, lambda n: constrained(json=members(n) | {"required": words(n)})),
    "optional properties": (100, lambda n: constrained(json=members(n))),
    "choices": (1000, lambda n: constrained(choice=words(n))),
    "values of an enum": (1000, lambda n: constrained(json={"enum": words(n)})),
    "prompts": (400, lambda n: ("/v1/completions", {"prompt": words(n), "max_tokens": 2})),
    "pixels": (
        4_000_000,
        lambda n: rendered(messages=[USER | {"content": [image_part(square("red", int(n**0.5)))]}]),
    ),
}


def measure(model: tuple[object, ...], request: Callable[[int], Request], size: int) -> tuple[float, float]:
    """Milliseconds and megabytes, over those of a server that has answered a small request."""

    def used() -> tuple[float, float]:
        process = Path(f"/proc/{server.process.pid}")
        nanoseconds = sum(int(path.read_text().split()[0]) for path in process.glob("task/*/schedstat"))
        peak = re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())
        assert peak
        return nanoseconds / 1e6, int(peak[1]) * 1024 / 1e6

    with Server(*model) as server:
        server.post(*request(20))
        before = used()
        server.post(*request(size))
        after = used()
    return after[0] - before[0], after[1] - before[1]


def main(word: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder:
        text_model = (write_puppet(Path(folder)), "--device", "cpu", "--threads", 1)
        image_model = (seer.write_seer(Path(folder) / "seer"), *seer.FLAGS)
        for name, (size, request) in INPUTS.items():
            if word in name:
                model = image_model if name == "pixels" else text_model
                (time, memory), (more_time, more_memory) = (
                    measure(model, request, n) for n in (size, 10 * size)
                )
                figures = f"{time:,.0f} ms, {memory:,.1f} MB | {more_time:,.0f} ms, {more_memory:,.1f} MB"
                print(f"| {size:,} {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
