"""Faults around a running engine: numbers that are not, files that go, signals, and a step that hangs."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from checkpoints import write_checkpoint
from drivers import build
from packers import edit_tensors
from parity import device_flags
from puppet import say
from serving import STOKER, TIMEOUT_S, wait_until

POISON = 77
COLOURS = say("colours") | {"prompt": "a"}


def test_a_nan_fails_its_request_and_reaches_no_other(serve, tmp_path):
    write_checkpoint(tmp_path, "llama")
    edit_tensors(tmp_path, lambda tensors: tensors["model.embed_tokens.weight"][POISON].fill_(float("nan")))
    server = serve(tmp_path, *device_flags(), "--kv-cache-tokens", 256, "--no-enable-prefix-caching")
    fields = {"max_tokens": 8, "temperature": 0, "logit_bias": {str(POISON): -100}, "ignore_eos": True}

    def ask(length):
        """Even lengths are poisoned. The others leave most of their last block as it was."""
        prompt = [5] * length + [POISON] * (0 if length % 2 else 20)
        return server.request("POST", "/v1/completions", fields | {"prompt": prompt})

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(ask, range(1, 49)))
    assert {reply.status for reply in replies[::2]} == {200}
    assert {reply.status for reply in replies[1::2]} == {500}
    assert "not finite" in replies[1].json()["error"]["message"]
    server.wait_until_idle()
    assert server.get("/health") == {"status": "ok"}


@pytest.mark.parametrize("fault", ["gone", "cut short"])
def test_a_folder_that_goes_is_named_and_can_come_back(fault, serve, puppet_folder, tmp_path):
    folder = shutil.copytree(puppet_folder, tmp_path / "model")
    server = serve(folder, "--device", "cpu")
    if fault == "gone":
        shutil.rmtree(folder)
    else:
        with (folder / "model.safetensors").open("r+b") as weights:
            weights.truncate(5000)
    assert server.post("/v1/completions", COLOURS)["choices"][0]["text"] == "red green blue"
    assert server.request("POST", "/sleep?level=2").status == 200
    woken = server.request("POST", "/wake_up")
    assert woken.status >= 400 and str(folder) in woken.json()["error"]["message"]
    assert server.request("GET", "/health").status == 503
    assert server.request("POST", "/v1/completions", COLOURS).status >= 400
    shutil.copytree(puppet_folder, folder, dirs_exist_ok=True)
    assert server.request("POST", "/wake_up").status == 200
    assert server.post("/v1/completions", COLOURS)["choices"][0]["text"] == "red green blue"
    assert server.get("/health") == {"status": "ok"}


def test_health_tells_of_a_step_that_does_not_end(serve):
    """A long prompt in one step stands in for one that hangs."""
    flags = ("--load-format", "dummy", "--device", "cpu", "--threads", 1, "--step-timeout", 0.05)
    server = serve("smollm2-135m", *flags, "--max-num-batched-tokens", 1024)
    time.sleep(0.2)
    assert server.get("/health") == {"status": "ok"}, "an idle engine is not stuck"
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(server.post, "/v1/completions", prompt=[9] * 1024, max_tokens=1)
        wait_until(lambda: b"stuck" in server.request("GET", "/health").body, "the alarm", 60)
        assert answer.result()["usage"]["completion_tokens"] == 1
    wait_until(lambda: server.request("GET", "/health").status == 200, "the all-clear", 60)


def signal_at_random(command, chance, longest_s):
    """Gives the exit status, which must be that of a clean end or of the signal."""
    sent = chance.choice([signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])

    def heed_signals():
        """The tests may have been started under nohup, or in the background."""
        for ignored in (signal.SIGINT, signal.SIGHUP):
            signal.signal(ignored, signal.SIG_DFL)

    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, preexec_fn=heed_signals
    ) as process:
        time.sleep(longest_s * chance.random() ** 2)
        process.send_signal(sent)
        try:
            message = process.communicate(timeout=TIMEOUT_S)[1]
        finally:
            process.kill()
    assert process.returncode in (0, -sent) or (process.returncode == 1 and b"interrupted" in message), (
        message
    )
    return process.returncode


def test_a_server_ends_on_a_signal_at_any_moment_of_its_start():
    command = [STOKER, "serve", "smollm2-135m", "--load-format", "dummy", "--device", "cpu", "--port", "0"]
    chance = random.Random(1)
    for _ in range(16):
        signal_at_random(command, chance, 0.3)


def test_a_batch_that_is_stopped_again_and_again_gives_each_row_once(puppet_folder, tmp_path):
    body = say("endless") | {"prompt": "a", "max_tokens": 60}
    lines = [
        {"custom_id": str(i), "url": "/v1/completions", "method": "POST", "body": body} for i in range(900)
    ]
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text("".join(json.dumps(line) + "\n" for line in lines))
    command = [STOKER, "batch", puppet_folder, "--device", "cpu", "-i", source, "-o", output]
    chance = random.Random(2)
    assert any([signal_at_random(command, chance, 0.15) for _ in range(16)])
    subprocess.run(command, check=True, timeout=TIMEOUT_S)
    rows = [json.loads(line) for line in output.read_text().splitlines()]
    assert sorted(int(row["custom_id"]) for row in rows) == list(range(len(lines)))
    assert {row["response"]["body"]["choices"][0]["text"] for row in rows} == {"tick tock " * 30}


def test_a_failure_ends_the_program_though_an_exit_handler_hangs(tmp_path):
    environment = os.environ | {"LD_PRELOAD": str(build("drivers/linger.so", sanitized=False))}
    command = [STOKER, "run", tmp_path, "hello", "--device", "cpu"]
    ended = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT_S
    )
    assert ended.returncode == -signal.SIGALRM
    assert "config.json" in ended.stderr
