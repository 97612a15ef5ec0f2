"""Builds and talks to the programs of tests/drivers."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
CORPUS = ROOT.parent / "shared" / "corpus"
NO_CORPUS = "the public test corpus is not beside this checkout"


class DriverError(Exception):
    """The library refused the request."""


class Driver:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self.process = process

    def __call__(self, **request: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, "the driver died"
        answer = json.loads(line)
        if "error" in answer:
            raise DriverError(answer["error"])
        return answer


@cache
def build(name: str, sanitized: bool) -> Path:
    """`name` is a path within a build folder."""
    program = f"build/address/{name}" if sanitized else f"build/{name}"
    options = ["SANITIZE=address,undefined"] if sanitized else []
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    subprocess.run(["make", "-s", *options, program], cwd=ROOT, env=environment, check=True)
    return ROOT / program


@contextmanager
def open_driver(name: str, sanitized: bool = True) -> Iterator[Driver]:
    """A sanitized driver exits with a failure if it leaked."""
    environment = os.environ | {"SOURCE_DATE_EPOCH": "1736942400"}  # noon on 15 January 2025
    with subprocess.Popen(
        [build(f"drivers/{name}", sanitized)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    ) as process:
        yield Driver(process)
    assert process.returncode == 0
