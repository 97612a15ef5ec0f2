"""Mixed requests on loopback with the console open, while models switch and the engine sleeps and wakes.

Every answer is checked. Usage: soak.py [REQUESTS]; STOKER_TEST_DEVICE=cuda runs it on a GPU.
"""

import http.client
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import jsonschema
import vision_families
from console_driver import Console
from parity import ON_GPU, device_flags
from pictures import image_part, square
from puppet import say, write_puppet
from serving import TIMEOUT_S, resident_bytes, wait_until

CLIENTS = 12
ROUNDS = 10
CHAT = "/v1/chat/completions"
RECITED = {"colours": "red green blue", "bytes": "ok 🦩 鬱", "thought": "So five"}
PICTURES = [image_part(square(f"#{shade:02x}40{255 - shade:02x}")) for shade in range(0, 256, 8)]


class Interrupted(Exception):
    """The engine was asleep, or went to sleep."""


class Soak:
    def __init__(self, console: Console, port: int) -> None:
        self.console, self.port = console, port
        self.sleeps = 0  # odd while one is under way
        self.first_answers: dict[int, Any] = {}

    def connect(self) -> "closing[http.client.HTTPConnection]":
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_S))

    def call(self, path: str, body: Any = None) -> Any:
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", path, body and json.dumps(body))
            reply = connection.getresponse()
            text = reply.read()
        if reply.status == 503:
            raise Interrupted
        assert reply.status == 200, text
        return json.loads(text or "null")

    def choice(self, draws: random.Random, **fields: Any) -> Any:
        text = f"{'Pears ripen. ' * draws.randrange(12)}{draws.randrange(1000)}"
        body = {"model": "puppet", "messages": [{"role": "user", "content": text}]} | fields
        choice = self.call(CHAT, body)["choices"][0]
        if choice["finish_reason"] == "abort":
            raise Interrupted
        return choice

    def chat(self, draws: random.Random) -> None:
        script = draws.choice(list(RECITED))
        assert self.choice(draws, **say(script))["message"]["content"] == RECITED[script]

    def image(self, draws: random.Random) -> None:
        index = draws.randrange(len(PICTURES))
        messages = [{"role": "user", "content": [PICTURES[index]]}]
        fields = {"model": "seer", "messages": messages, "max_tokens": 1, "temperature": 0, "logprobs": True}
        logprob = self.choice(draws, **fields)["logprobs"]["content"][0]["logprob"]
        assert abs(logprob - self.first_answers.setdefault(index, logprob)) <= (0.1 if ON_GPU else 0)

    def schema(self, draws: random.Random) -> None:
        low = draws.randrange(1000)
        members = {"n": {"type": "integer", "minimum": low, "maximum": low + 9}, "b": {"type": "boolean"}}
        schema = {
            "properties": members,
            "required": ["n", "b"],
            "additionalProperties": False,
            "type": "object",
        }
        fields = {"structured_outputs": {"json": schema}, "chat_template_kwargs": {"enable_thinking": False}}
        jsonschema.Draft7Validator(schema).validate(
            json.loads(self.choice(draws, **fields)["message"]["content"])
        )

    def cancel(self, draws: random.Random) -> None:
        body = say("endless") | {"model": "puppet", "prompt": "a", "stream": True, "max_tokens": 400}
        with self.connect() as connection:
            connection.request("POST", "/v1/completions", json.dumps(body))
            if draws.random() < 0.7:
                connection.getresponse().readline()

    def request(self, seed: int) -> str:
        draws = random.Random(seed)
        (kind,) = draws.choices([self.chat, self.image, self.schema, self.cancel], [5, 2, 2, 1])
        while True:
            sleeps = self.sleeps
            try:
                kind(draws)
                return kind.__name__
            except Interrupted:
                assert sleeps % 2 or sleeps != self.sleeps, "refused while awake"
                time.sleep(0.01)

    def disturb(self, done: threading.Event) -> Counter[str]:
        counts: Counter[str] = Counter()
        while not counts or not done.is_set():
            for model in ("seer", "puppet"):
                self.console.enter("/clear")
                self.console.wait_gone("is ready")
                self.console.enter(f"/model {model}", "is ready")
            self.console.ask("Hello")
            self.sleeps += 1
            self.call("/sleep?level=2", {})
            self.call("/wake_up", {})
            self.sleeps += 1
            counts.update(switch=2, sleep=1)
            done.wait(1)
        return counts

    def run_round(self, seeds: range) -> Counter[str]:
        done = threading.Event()
        with ThreadPoolExecutor(1) as disturber, ThreadPoolExecutor(CLIENTS) as clients:
            disturbances = disturber.submit(self.disturb, done)
            try:
                counts = Counter(clients.map(self.request, seeds))
            finally:
                done.set()
        wait_until(self.is_idle, "every block to be free", 60)
        return counts + disturbances.result()

    def is_idle(self) -> bool:
        stats = self.call("/stats")
        held = sum(model["blocks"]["in_use"] + model["blocks"]["shared"] for model in stats["models"])
        return bool(stats["unfinished_requests"] + held == 0)

    def resident_megabytes(self) -> float:
        """With the caches given back, since they fill by design."""
        self.call("/sleep?level=2", {})
        megabytes = resident_bytes(self.console.pid) / 1e6
        self.call("/wake_up", {})
        return megabytes


def soak(home: Path, request_count: int, round_count: int) -> tuple[Counter[str], list[float]]:
    """Gives what was done, and the memory after each round."""
    (home / "puppet").mkdir()
    write_puppet(home / "puppet")
    vision_families.FAMILIES["idefics3"]().write(home / "seer")
    total: Counter[str] = Counter()
    megabytes = []
    with Console(home) as console:
        console.start("puppet", *device_flags(), "--port", 0, "--max-tokens", 4, "--kv-cache-tokens", 1024)
        run = Soak(console, int(console.wait_match(r"http :(\d+)")[1]))
        console.enter("/model seer", "seer is ready")
        each = request_count // round_count
        for start in range(0, each * round_count, each):
            total += run.run_round(range(start, start + each))
            megabytes.append(run.resident_megabytes())
            print(f"{start + each:7} requests, {megabytes[-1]:5.1f} MB resident: {dict(total)}", flush=True)
    return total, megabytes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        soak(Path(folder), int(sys.argv[1]) if len(sys.argv) > 1 else 100_000, ROUNDS)
