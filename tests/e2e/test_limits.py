"""Past a limit of docs/limits.md, the refusal names it and needs little memory."""

import json
import resource
import shutil
import struct
import subprocess
import zlib

import pytest
import seer
from pictures import image_part, square
from serving import STOKER, TIMEOUT_S, Server

CAP = (640 << 20, 640 << 20)
USER = {"role": "user", "content": "Hi"}


def png_that_claims(side):
    data = square("red")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def doubling_schema(depth):
    levels = {
        f"d{i}": {"allOf": [{"anyOf": [{"$ref": f"#/$defs/d{i + 1}"}, {"minLength": i}]}] * 2}
        for i in range(depth)
    }
    return {"$defs": levels | {f"d{depth}": {"type": "string"}}, "$ref": "#/$defs/d0"}


REQUESTS = {
    "maximum context length": lambda: {"messages": [USER | {"content": "Pears ripen. " * 2_000_000}]},
    "nested more than 128": lambda: {"tools": json.loads("[" * 200 + "]" * 200)},
    "128": lambda: {"n": 10**9},
    "pixels": lambda: {"messages": [USER | {"content": [image_part(png_that_claims(60_000))]}]},
    "32 images": lambda: {"messages": [USER | {"content": [image_part(square("red"))] * 5000}]},
    "up to 64 strings": lambda: {"stop": ["a"] * 100_000},
    "multiplied out, is too large": lambda: {"structured_outputs": {"json": doubling_schema(60)}},
    "too large to enforce": lambda: {"structured_outputs": {"regex": "((a{1000}){1000}){1000}"}},
}
FILES = {
    "not a safetensors file": ("model.safetensors", struct.pack("<Q", 1 << 60) + b"{}"),
    "num_hidden_layers": ("config.json", {"num_hidden_layers": 10**9}),
    "vocab_size": ("config.json", {"vocab_size": 10**12}),
    "16777216": ("tokenizer.json", b'{"model": {"type": "BPE", "vocab": {"a": 2000000000}, "merges": []}}'),
    "50000000 steps": ("chat_template.jinja", b"{{ 'a' * 10**12 }}"),
    "range": ("chat_template.jinja", b"{% for i in range(10**12) %}a{% endfor %}"),
}


@pytest.fixture(scope="module")
def capped(seer_folder):
    with Server(seer_folder, *seer.FLAGS) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, CAP)
        yield server


@pytest.mark.parametrize("cause", REQUESTS)
def test_a_request_past_a_limit(cause, capped):
    body = {"messages": [USER], "max_tokens": 1}
    assert cause in capped.refusal("/v1/chat/completions", body | REQUESTS[cause]())["message"]
    assert capped.post("/v1/chat/completions", body)["choices"]


@pytest.mark.parametrize("cause", FILES)
def test_a_file_past_a_limit(cause, puppet_folder, tmp_path):
    name, content = FILES[cause]
    path = shutil.copytree(puppet_folder, tmp_path / "model") / name
    is_edit = isinstance(content, dict)
    path.write_bytes(json.dumps(json.loads(path.read_text()) | content).encode() if is_edit else content)
    result = subprocess.run(
        [STOKER, "run", path.parent, "Hi", "--device", "cpu", "--threads", "1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, CAP),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
    assert result.returncode == 1 and cause in result.stderr.replace(str(tmp_path), "")
