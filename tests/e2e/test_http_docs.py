"""Runs the examples of docs/http.md and docs/pooling.md against real models."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from puppet import TEMPLATE
from serving import ROOT, Server

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGE = (ROOT / "docs/http.md").read_text() + (ROOT / "docs/pooling.md").read_text()
# An example is run if the page shows what it prints, in a block right after it. There "..." is any text.
EXAMPLES = re.findall(r"```(sh|python)\n([^`]*)```\s*```text\n([^`]*)```", PAGE)


@pytest.fixture(scope="module")
def server():
    with Server(MODEL, "minilm", "ms-marco-minilm", "--device", "cpu") as server:
        yield server


def test_every_python_example_is_among_those_run():
    assert [language for language, _, _ in EXAMPLES].count("python") == PAGE.count("```python") > 0


@pytest.mark.parametrize(("language", "code", "shown"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_prints_what_the_page_shows(server, serve, stoker, tmp_path, language, code, shown):
    if "curl " in code and not shutil.which("curl"):
        pytest.skip("curl is not installed")
    if "tools=" in code:  # The model's own template has no tools. This one is the same format with them.
        server = serve(MODEL, "--chat-template", TEMPLATE, "--reasoning-parser", "none", "--device", "cpu")
    command = [
        sys.executable if language == "python" else "sh",
        "-c",
        code.replace(":8000", f":{server.port}"),
    ]
    environment = os.environ | {"PATH": f"{stoker.parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(".*".join(map(re.escape, shown.strip().split("..."))), result.stdout.strip(), re.S)
