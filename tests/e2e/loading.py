"""Runs the commands that load or inspect a model, on the device under test."""

import json
import subprocess
from typing import Any

from parity import device_flags
from serving import STOKER, TIMEOUT_S


def run(*arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [STOKER, *map(str, arguments)], capture_output=True, text=True, timeout=TIMEOUT_S, check=False
    )


def describe(model: object, *flags: object) -> Any:
    result = run("show", model, "--json", *device_flags(), *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(model: object, *flags: object) -> str:
    """The message with which a load fails."""
    result = run("serve", model, "--port", 0, *device_flags(), *flags)
    assert result.returncode == 1, result.stderr
    return result.stderr
