"""The host out of memory: each of a spread of allocations fails in turn, in a load and in requests."""

import ctypes
import http.client
import json
import mmap
import os
import random
import re
import resource
import socket
import subprocess
from contextlib import contextmanager

import pytest
import seer
from drivers import build
from pictures import image_part, square
from puppet import say
from serving import STOKER, TIMEOUT_S

# 0 tries every allocation.
TRIALS = int(os.environ.get("STOKER_TEST_ALLOCATIONS", 60))
USER = {"role": "user", "content": "Hi"}
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("weather", "clock")]
SCHEMA = {"properties": {"a": {"enum": ["x"]}}, "required": ["a"], "additionalProperties": False}
REQUESTS = {
    "thought": say("thought") | {"logprobs": True, "top_logprobs": 2, "n": 2},
    "streamed calls": say("calls") | {"tools": TOOLS, "stream": True},
    "schema": {"structured_outputs": {"json": SCHEMA}, "temperature": 0, "max_tokens": 12},
    "image": {
        "model": "seer",
        "messages": [USER | {"content": [image_part(square("red"))]}],
        "temperature": 0,
        "max_tokens": 3,
    },
}


class Starver:
    """Works tests/drivers/starve.c."""

    def __init__(self, path):
        path.write_bytes(bytes(16))
        with path.open("r+b") as file:
            self.plan = (ctypes.c_int64 * 2).from_buffer(mmap.mmap(file.fileno(), 16))
        self.env = {"LD_PRELOAD": str(build("drivers/starve.so", sanitized=False)), "STARVE": str(path)}

    def outcomes(self, action, trials=TRIALS, failure_count=1):
        """The action's usual outcome, and then those when some of its allocations in a row fail."""
        self.plan[:] = 0, 0
        yield 0, action()
        count = -self.plan[0]
        assert count > 20
        every = range(1, count + 1)
        for index in random.Random(1).sample(every, min(trials, count)) if trials else every:
            self.plan[:] = index, failure_count
            outcome = action()
            self.plan[1] = 0
            yield index, outcome


@pytest.fixture
def starver(tmp_path):
    return Starver(tmp_path / "countdown")


def test_a_starved_run_answers_rightly_or_says_why(starver, puppet_folder):
    def run():
        command = [STOKER, "run", puppet_folder, "Hi", "--device", "cpu", "--seed", "3", "--max-tokens", "5"]
        result = subprocess.run(
            command, env=os.environ | starver.env, stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
        return result.returncode, result.stdout, result.stderr

    (_, usual), *starved = starver.outcomes(run)
    assert usual[0] == 0 and usual[1].strip()
    explained = [index for index, (status, _, message) in starved if status == 1 and b"memory" in message]
    assert explained
    wrong = [trial for trial in starved if trial[0] not in explained and trial[1][:2] != usual[:2]]
    assert not wrong, "\n".join(map(str, wrong))


def without_names(value):
    if isinstance(value, list):
        return list(map(without_names, value))
    if isinstance(value, dict):
        return {key: without_names(item) for key, item in value.items() if key not in ("id", "created")}
    return value


def joined_deltas(chunks):
    """The same wherever the stream was cut."""
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    calls = [call["function"] for delta in deltas for call in delta.get("tool_calls", [])]
    text = "".join(delta.get("content") or "" for delta in deltas)
    return text, "".join(call.get("name", "") + call.get("arguments", "") for call in calls)


@pytest.mark.parametrize("name", REQUESTS)
def test_a_starved_request_fails_alone(name, starver, serve, puppet_folder, seer_folder):
    model = (seer_folder, *seer.FLAGS) if name == "image" else (puppet_folder, "--device", "cpu")
    names = ("--served-model-name", REQUESTS[name].get("model", "puppet"))
    server = serve(*model, *names, "--no-enable-prefix-caching", env=starver.env)

    def ask():
        try:
            reply = server.request("POST", "/v1/chat/completions", {"messages": [USER]} | REQUESTS[name])
        except (OSError, http.client.HTTPException):
            return "dropped"
        if reply.status != 200 or b'{"error"' in reply.body:
            return "refused" if b"memory" in reply.body and reply.status != 400 else reply.body
        if "stream" not in REQUESTS[name]:
            return without_names(reply.json())
        *lines, last = (line[6:] for line in reply.body.splitlines() if line.startswith(b"data: "))
        return joined_deltas(list(map(json.loads, lines))), last

    ask()
    (_, usual), *starved = starver.outcomes(ask)
    wrong = [trial for trial in starved if trial[1] not in (usual, "dropped", "refused")]
    assert not wrong, "\n".join(map(str, wrong))
    assert "refused" in [outcome for _, outcome in starved]
    assert ask() == usual != "dropped"
    server.wait_until_idle()


def raw_request(line, body=b"", *headers):
    lines = [f"{line} HTTP/1.1", "Host: localhost", "Origin: http://page", f"Content-Length: {len(body)}"]
    return "\r\n".join([*lines, *headers, "", ""]).encode() + body


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=10)


def read_to_end(connection):
    """Less what differs from one reply to the next, of which the length stays."""
    received = b""
    try:
        while more := connection.recv(1 << 16):
            received += more
    except ConnectionResetError:
        pass
    changing = rb'(?<=Date: )[^\r]*|(?<="id":")[^"]*|(?<="created":)\d*'
    return re.sub(changing, lambda found: b"_" * len(found[0]), received)


CLOSE = "Connection: close"
ONE_TOKEN = json.dumps(say("colours") | {"prompt": "Hi", "max_tokens": 1, "stream": True}).encode()
EXCHANGES = {
    "whole": raw_request("POST /tokenize", b'{"prompt": "Hi"}', CLOSE),
    "stream": raw_request("POST /v1/completions", ONE_TOKEN, CLOSE),
    "pipelined": raw_request("POST /tokenize", b'{"prompt": "Hi"}') + raw_request("GET /health", b"", CLOSE),
    "preflight": raw_request("OPTIONS /tokenize", b"", "Access-Control-Request-Headers: x-mine", CLOSE),
    "query": raw_request("POST /sleep?level=1", b"", CLOSE),
}


@pytest.mark.parametrize("failure_count", [1, 3, 1000])
@pytest.mark.parametrize("name", EXCHANGES)
def test_a_starved_connection_is_closed_and_no_reply_has_a_gap(
    name, failure_count, starver, serve, puppet_folder
):
    server = serve(puppet_folder, "--device", "cpu", "--allowed-origins", "*", env=starver.env)

    def exchange():
        with connect(server) as connection:
            connection.sendall(EXCHANGES[name])
            return read_to_end(connection)

    exchange()
    with connect(server) as bystander:
        bystander.sendall(EXCHANGES["whole"][:-5])
        (_, usual), *starved = starver.outcomes(exchange, trials=0, failure_count=failure_count)
        bystander.sendall(EXCHANGES["whole"][-5:])
        assert read_to_end(bystander).startswith(b"HTTP/1.1 200 OK")
    assert re.match(rb"HTTP/1.1 20[04] ", usual)
    refusal = rb'HTTP/1.1 500 .*memory|data: {[^\n]*"error".*memory'
    wrong = [one for one in starved if not usual.startswith(one[1]) and not re.search(refusal, one[1], re.S)]
    assert not wrong, "\n".join(map(str, wrong))
    # A long shortage leaves the log no memory for the rest of its line.
    assert ("out of memory" if failure_count == 1000 else "connection: out of host memory") in server.log
    assert exchange() == usual
    server.wait_until_idle()


@contextmanager
def headroom(server, kib):
    """Meanwhile the server may take only so much more memory."""
    with open(f"/proc/{server.process.pid}/status") as status:
        (used_kib,) = (int(line.split()[1]) for line in status if line.startswith("VmData"))
    usual = resource.prlimit(server.process.pid, resource.RLIMIT_DATA)
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, ((used_kib + kib) << 10, usual[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, usual)


def test_json_that_outgrows_the_memory_gives_it_back(serve, puppet_folder):
    server = serve(puppet_folder, "--device", "cpu")

    def ask(count):
        return server.request("POST", "/tokenize", {"prompt": "Hi", "unread": [{"a": "b"}] * count})

    assert ask(1).status == 200
    with headroom(server, 40 << 10):
        for _ in range(3):
            refused = ask(200_000)
            assert refused.status == 500 and "memory" in refused.json()["error"]["message"]
            assert ask(40_000).status == 200


def test_a_model_larger_than_the_process_may_take_is_refused():
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))

    command = [STOKER, "serve", "smollm2-135m", "--load-format", "dummy", "--device", "cpu", "--port", "0"]
    result = subprocess.run(command, preexec_fn=limit, capture_output=True, timeout=TIMEOUT_S, text=True)
    assert result.returncode == 1
    assert "MiB of host memory" in result.stderr


def test_a_step_that_finds_no_memory_fails_and_the_next_one_runs(serve):
    shape = ("smollm2-135m", "--load-format", "dummy", "--hf-overrides", '{"num_hidden_layers": 1}')
    server = serve(*shape, "--device", "cpu", "--max-num-batched-tokens", 8192)

    def ask(length):
        body = {"prompt": [65] * length, "max_tokens": 2, "temperature": 0, "return_token_ids": True}
        return server.request("POST", "/v1/completions", body)

    short = ask(3).json()["choices"]
    with headroom(server, 8192):
        refused = ask(6000)
        assert refused.status == 500 and "MiB of host memory" in refused.json()["error"]["message"]
        assert ask(3).json()["choices"] == short
    assert ask(6000).status == 200
