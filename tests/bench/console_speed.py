"""Times the console on a pseudo-terminal of 200x60: a key's way to the screen while HTTP streams run, the
cost of a frame with a short and a long history, and the processor time of an idle console.

Usage: run console_speed [MODEL [FLAGS...]]
"""

import fcntl
import json
import os
import pty
import random
import re
import select
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from serving import STOKER, wait_until

ROWS, COLUMNS = 60, 200
STREAMS = 64
KEYS = 300
IDLE_S = 20
# Each is typed and then erased, and nothing else on the screen is one of them.
MARKS = "αβγδεζηθικλ"
REPLY = "Some **bold** text and `code`.\n\n- one\n- two\n\n```python\nprint(1)\n```"
LINES_PER_EXCHANGE = 13


class Session:
    def __init__(self, process: "subprocess.Popen[bytes]", terminal: int) -> None:
        self.process, self.terminal = process, terminal
        self.output = b""

    def read(self, timeout_s: float) -> bool:
        ready = bool(select.select([self.terminal], [], [], timeout_s)[0])
        self.output += os.read(self.terminal, 1 << 16) if ready else b""
        return ready

    def send(self, keys: str, until: str) -> float:
        """The seconds until the terminal has been sent a text."""
        while self.read(0):
            pass
        self.output = b""
        start = time.perf_counter()
        os.write(self.terminal, keys.encode())
        self.wait_for(until)
        return time.perf_counter() - start

    def wait_for(self, text: str) -> None:
        while text.encode() not in self.output:
            assert self.read(600), f"{text!r} never came"

    def port(self) -> int:
        """Until something is sent, which clears the output."""
        found = re.search(rb"127\.0\.0\.1:(\d+)", self.output)
        assert found
        return int(found[1])

    def rest(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.read(left)

    def type_marks(self, pause_s: float) -> list[float]:
        delays = []
        for index in range(KEYS):
            mark = MARKS[index % len(MARKS)]
            delays.append(self.send(("\b" if index else "") + mark, mark))
            self.rest(random.uniform(0, 2 * pause_s))
        os.write(self.terminal, b"\b")
        return delays

    def processor_seconds(self, threads: str = "*") -> float:
        files = Path(f"/proc/{self.process.pid}/task").glob(f"{threads}/schedstat")
        return sum(int(file.read_text().split()[0]) for file in files) / 1e9


@contextmanager
def open_console(home: Path, arguments: list[str]) -> Iterator[Session]:
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    env = os.environ | {f"XDG_{kind}_HOME": str(home) for kind in ("CONFIG", "DATA", "STATE")}
    env |= {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}
    command = [str(STOKER), *arguments, "--port", "0"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=env, cwd=home) as process:
        os.close(theirs)
        try:
            session = Session(process, ours)
            session.wait_for("ready")
            yield session
        finally:
            process.kill()
            os.close(ours)


def time_frames(session: Session, home: Path, lines: int) -> None:
    exchange = [{"role": "user", "content": "Show me"}, {"role": "assistant", "content": REPLY}]
    (home / "history.json").write_text(json.dumps(exchange * -(-lines // LINES_PER_EXCHANGE)))
    session.send("/load history.json\r", "")
    session.rest(1)
    main_thread = str(session.process.pid)
    before = session.processor_seconds(main_thread)
    session.type_marks(0)
    each_ms = (session.processor_seconds(main_thread) - before) / KEYS * 1000
    print(f"a frame with {lines:,} lines of history: {each_ms:.2f} ms of processor time")


def time_keys_under_load(session: Session, port: int) -> None:
    def running() -> int:
        session.rest(0.1)
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/stats")
        return int(json.load(connection.getresponse())["models"][0]["running"])

    body = json.dumps({"prompt": "Once", "stream": True, "ignore_eos": True, "max_tokens": 4000})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Type: application/json\r\n"
    with ExitStack() as stack:
        for _ in range(STREAMS):
            stream = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            stream.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            stack.enter_context(subprocess.Popen(["cat"], stdin=stream.fileno(), stdout=subprocess.DEVNULL))
            stack.callback(stream.shutdown, socket.SHUT_RDWR)
        wait_until(lambda: running() == STREAMS, "the streams")
        delays = [delay * 1000 for delay in session.type_marks(0.03)]
        assert running() == STREAMS, "the streams ended before the keys"
    cuts = statistics.quantiles(delays, n=100)
    print(f"a key, {STREAMS} streams: median {cuts[49]:.1f} ms, p99 {cuts[98]:.1f}, worst {max(delays):.1f}")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        open_console(Path(folder), sys.argv[1:] or ["smollm2-135m"]) as session,
    ):
        port = session.port()
        session.rest(2)
        before = session.processor_seconds()
        session.rest(IDLE_S)
        print(f"idle: {(session.processor_seconds() - before) / IDLE_S:.2%} of a core")
        for lines in (100, 10_000):
            time_frames(session, Path(folder), lines)
        time_keys_under_load(session, port)


if __name__ == "__main__":
    main()
