"""A terminal that knows the console: its replies, its draft and its saved files."""

import json
import re
from pathlib import Path

from terminal import Terminal

FLAGS = ("--device", "cpu", "--threads", 1, "--temperature", 0)
FINISHED = "first in"  # is under a reply once it has ended


class Console(Terminal):
    def ask(self, text: str, until: str = "") -> str:
        """Enters a message or a command, and waits for a reply to be stored and shown."""
        count = self.ended_replies()
        self.enter(text)
        self.wait_until(lambda _: self.ended_replies() > count, "the reply")
        self.wait_gone("^C stop")
        return self.wait_for(until, FINISHED)

    def ended_replies(self) -> int:
        pattern = rb'"finish_reason": "(?:stop|length|abort)".*\n'
        return sum(len(re.findall(pattern, path.read_bytes())) for path in self.saved_files())

    def saved_files(self) -> list[Path]:
        return sorted(self.home.glob("data/stoker/conversations/*.jsonl"))

    def messages(self) -> list[tuple[str, str]]:
        """The conversation, by way of /export."""
        path = self.home / f"export{len(list(self.home.glob('export*')))}.json"
        self.enter(f"/export {path.name}", f"wrote {path.name}")
        return [(message["role"], message["content"]) for message in json.loads(path.read_text())["messages"]]

    def wait_draft(self, text: str) -> None:
        self.wait_match(rf"^ ❯{re.escape(' ' + text) if text else ''}$")
