"""The host out of memory: each of a spread of allocations fails in turn, in a load and in requests."""

import ctypes
import http.client
import json
import mmap
import os
import random
import resource
import subprocess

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
        path.write_bytes(bytes(8))
        with path.open("r+b") as file:
            self.countdown = ctypes.c_int64.from_buffer(mmap.mmap(file.fileno(), 8))
        self.env = {"LD_PRELOAD": str(build("drivers/starve.so", sanitized=False)), "STARVE": str(path)}

    def outcomes(self, action):
        """The action's usual outcome, and then those when one of its allocations fails."""
        self.countdown.value = 0
        yield 0, action()
        count = -self.countdown.value
        assert count > 20
        every = range(1, count + 1)
        for index in random.Random(1).sample(every, min(TRIALS, count)) if TRIALS else every:
            self.countdown.value = index
            outcome = action()
            self.countdown.value = 0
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
    with open(f"/proc/{server.process.pid}/status") as status:
        (used_kib,) = (int(line.split()[1]) for line in status if line.startswith("VmData"))
    usual = resource.prlimit(server.process.pid, resource.RLIMIT_DATA)
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, ((used_kib + 8192) << 10, usual[1]))
    refused = ask(6000)
    assert refused.status == 500 and "MiB of host memory" in refused.json()["error"]["message"]
    assert ask(3).json()["choices"] == short
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, usual)
    assert ask(6000).status == 200
