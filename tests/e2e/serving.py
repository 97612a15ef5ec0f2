"""Runs `stoker serve` for a test or a benchmark, and talks to it with the standard library alone."""

import http.client
import json
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parents[2]
STOKER = Path(os.environ.get("STOKER", ROOT / "build/stoker")).resolve()
TIMEOUT_S = 300


def wait_until(condition: Callable[[], object], what: str, timeout_s: float = TIMEOUT_S) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def process_fields(process_id: int) -> list[str]:
    """Those of /proc/PID/stat from the state on, or none if it has ended."""
    try:
        fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [] if fields[0] == "Z" else fields


def resident_bytes(process_id: int) -> int:
    found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text())
    assert found
    return int(found[1]) * 1024


def watch_peak_bytes(process: "subprocess.Popen[Any]") -> int:
    """Its largest resident size, read until it exits. What wait() reports would start at this process's."""
    peak_kib = 0
    while process.poll() is None:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak_kib = int(found[1]) if found else peak_kib
        time.sleep(0.005)
    assert peak_kib > 0
    return peak_kib * 1024


def request_fields(document: Any, operation: Any) -> list[str]:
    """Those that /openapi.json lists for the body of an operation."""

    def properties(reference: Any) -> list[str]:
        schema = document["components"]["schemas"][reference["$ref"].split("/")[-1]]
        return [
            *schema["properties"],
            *(name for part in schema.get("allOf", []) for name in properties(part)),
        ]

    return properties(operation["requestBody"]["content"]["application/json"]["schema"])


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Server:
    """`stoker serve ARGUMENTS... --port 0`, as a context manager. With `ready`, it waits for the models."""

    def __init__(
        self,
        *arguments: object,
        ready: bool = True,
        env: dict[str, str] | None = None,
        launcher: Sequence[object] = (),
    ) -> None:
        self.process = subprocess.Popen(
            [*map(str, launcher), STOKER, "serve", *map(str, arguments), "--port", "0"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | {"XDG_CONFIG_HOME": os.devnull} | (env or {}),
        )
        self.log = ""
        self.reader = threading.Thread(target=self._read_log, daemon=True)
        self.reader.start()
        try:
            self.port = self._wait_for_port()
            self.url = f"http://127.0.0.1:{self.port}"
            if ready:
                wait_until(self._is_healthy, "the models to load")
        except BaseException:
            self.process.kill()
            raise

    def _read_log(self) -> None:
        assert self.process.stderr
        with self.process.stderr as lines:
            for line in lines:
                self.log += line.decode(errors="replace")

    def _check_alive(self) -> None:
        if self.process.poll() is not None:
            self.reader.join()
            raise AssertionError(f"stoker exited with {self.process.returncode}:\n{self.log}")

    def _wait_for_port(self) -> int:
        while not (found := re.search(r"listening on http://\S+:(\d+)", self.log)):
            self._check_alive()
            time.sleep(0.005)
        return int(found[1])

    def _is_healthy(self) -> bool:
        self._check_alive()
        try:
            return self.request("GET", "/health").status == 200
        except OSError:
            return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.process.send_signal(signal.SIGTERM)
        try:
            status = self.process.wait(TIMEOUT_S)
        finally:
            self.process.kill()
        self.reader.join()
        assert status == 0, f"stoker exited with {status}:\n{self.log[-4000:]}"

    def send(
        self, method: str, path: str, body: object = None, headers: dict[str, str] | None = None
    ) -> http.client.HTTPConnection:
        """Sends a request and leaves its reply unread. A body that is not bytes goes as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_S)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method, path, data, {"Content-Type": "application/json"} | (headers or {}))
        return connection

    def request(
        self, method: str, path: str, body: object = None, headers: dict[str, str] | None = None
    ) -> Reply:
        connection = self.send(method, path, body, headers)
        try:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path: str) -> Any:
        reply = self.request("GET", path)
        assert reply.status == 200, reply.body
        return reply.json()

    def post(self, path: str, body: dict[str, Any] | None = None, **fields: Any) -> Any:
        """The reply's JSON, which must come with status 200."""
        reply = self.request("POST", path, (body or {}) | fields)
        assert reply.status == 200, reply.body
        return reply.json()

    def refusal(self, path: str, body: dict[str, Any] | None = None, status: int = 400, **fields: Any) -> Any:
        """The reply's error object, which must come with this status."""
        reply = self.request("POST", path, (body or {}) | fields)
        assert reply.status == status, reply.body
        return reply.json()["error"]

    def stream(self, path: str, body: dict[str, Any] | None = None, **fields: Any) -> Iterator[Any]:
        """The data of each server-sent event before [DONE]."""
        connection = self.send("POST", path, (body or {}) | fields | {"stream": True})
        try:
            response = connection.getresponse()
            assert response.status == 200, response.read()
            for line in response:
                if line.startswith(b"data: ") and line.strip() != b"data: [DONE]":
                    yield json.loads(line[6:].decode())
        finally:
            connection.close()

    def model_stats(self, index: int = 0) -> Any:
        return self.get("/stats")["models"][index]

    def wait_until_idle(self) -> Any:
        """Waits until no request is left and no block is held, and gives the first model's statistics."""

        def is_idle() -> bool:
            stats = self.get("/stats")
            held = sum(model["blocks"]["in_use"] + model["blocks"]["shared"] for model in stats["models"])
            return bool(stats["unfinished_requests"] + held == 0)

        wait_until(is_idle, "the engine to be idle", 60)
        return self.model_stats()
