"""Runs the console in a shell under a tmux server of its own, types at it and reads the screen."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from serving import STOKER, process_fields

TIMEOUT_S = 60
SHELL_PROMPT = "shell$"
TMUX_SETTINGS = """
set -g status off
set -g default-terminal tmux-256color
set -s escape-time 0
"""
# What would otherwise reach the tests from the machine that runs them.
UNSET = ("TMUX", "DISPLAY", "WAYLAND_DISPLAY", "NO_COLOR", "COLORFGBG", "VISUAL", "LC_ALL", "LC_CTYPE")
FOREGROUND_FIELD = 5  # of process_fields(): the leader of the job that has the terminal


class Terminal:
    """A context manager. The console's files go under `home`, which is also the working folder."""

    def __init__(
        self, home: Path, size: tuple[int, int] = (100, 40), env: dict[str, str] | None = None
    ) -> None:
        self.home = home
        self.folder = tempfile.TemporaryDirectory(prefix="tmux")  # a socket's path must be short
        self.socket = Path(self.folder.name) / "socket"
        settings = Path(self.folder.name) / "settings"
        settings.write_text(TMUX_SETTINGS)
        self.env = {name: value for name, value in os.environ.items() if name not in UNSET}
        self.env |= {f"XDG_{kind.upper()}_HOME": str(home / kind) for kind in ("config", "data", "state")}
        self.env |= {"LANG": "C.UTF-8", "INPUTRC": str(home / "inputrc"), "HISTFILE": os.devnull} | (
            env or {}
        )
        shell = ["env", f"PS1={SHELL_PROMPT} ", "bash", "--norc", "--noprofile", "--noediting"]
        self.tmux("-f", settings, "new-session", "-d", "-x", size[0], "-y", size[1], "-c", home, *shell)
        self.shell_pid = int(self.variable("pane_pid"))
        self.wait_for(SHELL_PROMPT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pid in self.children():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.tmux("kill-server")
        self.folder.cleanup()

    def tmux(self, *arguments: object, data: bytes = b"") -> str:
        command = ["tmux", "-u", "-S", str(self.socket), *map(str, arguments)]
        return subprocess.run(
            command, env=self.env, input=data, stdout=subprocess.PIPE, check=True
        ).stdout.decode()

    def variable(self, name: str) -> str:
        return self.tmux("display-message", "-p", f"#{{{name}}}").strip()

    def children(self, parent: int = 0) -> list[int]:
        """Those of the shell, unless told."""
        everyone = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
        return [pid for pid in everyone if process_fields(pid)[1:2] == [str(parent or self.shell_pid)]]

    @property
    def pid(self) -> int:
        (pid,) = self.children()
        return pid

    def start(self, *arguments: object, until: str = "is ready") -> Self:
        self.enter("clear; " + shlex.join([str(STOKER), *map(str, arguments)]))
        self.wait_until(lambda _: self.variable("alternate_on") == "1", "the console")
        self.wait_for(until)
        return self

    def write(self, data: bytes) -> None:
        """Sends bytes as they are."""
        self.tmux(
            "load-buffer", "-b", "typed", "-", ";", "paste-buffer", "-d", "-r", "-b", "typed", data=data
        )

    def type(self, text: str) -> None:
        self.write(text.encode())

    def paste(self, text: str) -> None:
        """Brackets the text only if the program has asked for that, as a terminal does."""
        self.tmux(
            "load-buffer", "-b", "typed", "-", ";", "paste-buffer", "-dpr", "-b", "typed", data=text.encode()
        )

    def press(self, *keys: str) -> None:
        self.tmux("send-keys", *keys)

    def enter(self, text: str, until: str = "") -> str:
        self.type(text + "\r")
        return self.wait_for(until)

    def resize(self, columns: int, rows: int) -> None:
        self.tmux("resize-window", "-x", columns, "-y", rows)

    def screen(self, styled: bool = False) -> str:
        return self.tmux("capture-pane", "-p", *(["-e", "-N"] if styled else []))

    def cursor(self) -> tuple[int, int]:
        return int(self.variable("cursor_x")), int(self.variable("cursor_y"))

    def may_be_drawing(self) -> bool:
        """Whether the main thread of the job in the foreground is awake."""
        leader = int(process_fields(self.shell_pid)[FOREGROUND_FIELD])
        return process_fields(leader)[:1] in (["R"], ["D"])

    def wait_until(self, condition: Callable[[str], object], what: str) -> str:
        """The first screen to meet the condition may hold half a frame, so this waits for the rest."""
        deadline = time.monotonic() + TIMEOUT_S
        while not condition(screen := self.screen()):
            assert time.monotonic() < deadline, f"gave up waiting for {what}:\n{screen}"
            time.sleep(0.01)
        while self.may_be_drawing():
            assert time.monotonic() < deadline, f"the frame with {what} never ended:\n{screen}"
            time.sleep(0.001)
        return whole if condition(whole := self.screen()) else screen

    def wait_for(self, *texts: str) -> str:
        return self.wait_until(lambda screen: all(text in screen for text in texts), repr(texts))

    def wait_gone(self, text: str) -> str:
        return self.wait_until(lambda screen: text not in screen, f"{text!r} to go")

    def wait_match(self, pattern: str) -> re.Match[str]:
        found = re.search(pattern, self.wait_until(re.compile(pattern, re.M).search, pattern), re.M)
        assert found
        return found
