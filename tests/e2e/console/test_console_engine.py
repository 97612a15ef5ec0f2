"""Models, HTTP and the live engine in the console, under tmux."""

import json
import re
import shutil
import socket
import subprocess
from http.client import HTTPConnection

import pytest
from console_driver import FLAGS
from mock_hub import MockHub
from reciter import write_reciter
from serving import ROOT


def request(port, path, body=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request(
        "POST" if body else "GET", path, body and json.dumps(body), {"Content-Type": "application/json"}
    )
    return connection.getresponse()


def port_of(console):
    return int(console.wait_match(r"http :(\d+)")[1])


@pytest.fixture
def hub(reciter, tmp_path):
    with MockHub({path.name: path.read_bytes() for path in reciter.iterdir()}) as mock:
        mock.env = {
            "HF_ENDPOINT": mock.url,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HOME": str(tmp_path),
            "HF_TOKEN": "",
            "no_proxy": "*",
        }
        yield mock


def test_a_switch_keeps_the_conversation_the_port_and_the_old_model(start, tmp_path):
    write_reciter(tmp_path / "second")
    console = start("--port", 0, "--served-model-name", "first")
    port = port_of(console)
    console.ask("Hi")
    console.enter("/model second", "second is ready")
    console.ask("Again", "● second")
    assert len(console.messages()) == 4
    assert {model["id"] for model in json.load(request(port, "/v1/models"))["data"]} == {"first", "second"}
    console.press("F3")
    console.wait_match(r"○ first .* yes +resident")
    console.wait_match(r"● second .* yes +resident")
    console.enter("first", " stoker  first")
    console.enter("/unload second", "unloaded second")
    console.wait_until(lambda _: len(json.load(request(port, "/v1/models"))["data"]) == 1, "the unload")


def test_a_failed_switch_leaves_the_old_model(console, tmp_path):
    broken = write_reciter(tmp_path / "broken") / "model.safetensors"
    broken.write_bytes(broken.read_bytes()[:-100])
    console.enter("/model broken")
    console.wait_for("model.safetensors", "still using")
    console.ask("Hi", "red green blue")


def test_without_a_model_the_console_opens_and_keeps_the_message(shell, reciter):
    console = shell().start("./nowhere", *FLAGS, until="there is no folder ./nowhere")
    console.enter("Hi", "no model is loaded")
    console.wait_draft("Hi")
    console.press("C-u")
    console.enter(f"/model {reciter}", "is ready")
    console.enter("/unload", " stoker  no model")


def test_a_download_shows_progress_and_can_be_cancelled_and_resumed(shell, hub):
    hub.faults = ["stall"]
    console = shell(env=hub.env).start("org/model", *FLAGS, until="downloading model")
    console.wait_match(r"6\d% of 1.\d MB")
    console.enter("Hi", "1 waiting to be sent")
    console.press("C-c")
    console.wait_draft("Hi")
    console.press("C-u", "C-c")
    console.wait_for("stopped loading org/model")
    console.enter("/model org/model")
    console.ask("Hi", "red green blue")
    assert "Range" in hub.large_requests()[-1]


def test_the_old_model_chats_during_a_download(start, hub):
    hub.faults = ["stall"]
    console = start(env=hub.env)
    console.enter("/model org/model", "downloading model")
    assert "downloading model" in console.ask("Hi", "● reciter")


def test_pull_and_the_list_of_models(start, hub):
    console = start(env=hub.env)
    console.enter("/pull org/absent", "check the spelling")
    console.enter("/pull org/model", "org/model is downloaded")
    console.enter("/models")
    console.wait_match(r"org/model +1.\d MB +generate yes +downloaded")
    console.wait_match(r"Qwen/Qwen3-0.6B +1.5 GB +generate likely +suggested")
    console.type("org/")
    console.wait_gone("Qwen")
    console.enter("", " stoker  model")


def test_http_opens_and_closes(console):
    console.enter("/http 0", "listening on http://127.0.0.1:")
    port = port_of(console)
    assert request(port, "/health").status == 200
    console.enter("/http", "the HTTP port is closed")
    with pytest.raises(ConnectionRefusedError):
        request(port, "/health")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        console.enter(f"/http {taken.getsockname()[1]}", "in use")


def test_an_http_request_is_seen_and_cancelled(start):
    console = start("--port", 0, size=(160, 45))
    body = {"messages": [{"role": "user", "content": "endless"}], "stream": True}
    first, second = (request(port_of(console), "/v1/chat/completions", body) for _ in range(2))
    console.press("F2")
    console.wait_for("2 running", "listening on")
    kept, cancelled = re.findall(
        r"(\d+) http +.*decode", console.wait_match(r"(?s)http +\S* *decode.*http +\S* *decode").string
    )
    console.press("Down", "x")
    console.wait_for(f"cancelled request {cancelled}", "1 running", f"{kept} http")
    assert second.read()
    console.wait_match(r"decode +[1-9]\S* tok/s")
    console.wait_match(r"step +\S+ .?s +reads [1-9]")
    console.wait_match(r"■ [1-9]\S* in use")
    console.wait_match(r"next token( +\S+ .?s){3}")
    console.wait_match(r"weights +1.\d MB")
    first.close()
    console.wait_for("0 running")


def test_the_engine_view_agrees_with_the_stats_route(start):
    console = start("--port", 0, size=(160, 45))
    port = port_of(console)
    console.ask("A first message that fills several blocks of the cache")
    console.ask("Again")
    console.press("F2")
    (model,) = json.load(request(port, "/stats"))["models"]
    assert model["blocks"]["cached"] > 0 and model["prefix_hit_tokens"] > 0
    for state, count in model["blocks"].items():
        console.wait_for(f"■ {count:,} {state.replace('_', ' ')}")
    console.wait_for(f" {100 * model['prefix_hit_tokens'] / model['prefix_queried_tokens']:.0f}% prefix hits")
    console.wait_match(rf"weights +{model['weight_bytes'] / 1e6:.1f} MB")
    duration = r" +[\d.]+ [µm]?s"
    console.wait_match(rf"step{duration}")
    for name in ("first token", "next token", "queue", "request"):
        console.wait_match(rf"{name}({duration}){{3}}")
    console.wait_match(rf"\d\d:\d\d:\d\d .*listening on \S+:{port}")


def test_set_does_not_reload_under_a_request(start):
    console = start("--port", 0, size=(160, 45))
    body = {"messages": [{"role": "user", "content": "endless"}], "stream": True}
    stream = request(port_of(console), "/v1/chat/completions", body)
    console.wait_for("1 running")
    console.enter("/set max-model-len 512", "the model has 1 unfinished request,")
    console.enter("/set max-model-len", "max-model-len is default")
    console.wait_for("1 running")
    stream.close()
    console.wait_for("0 running")
    console.enter("/set max-model-len 512", "a context of 512")


def test_unload_takes_the_id_of_an_alias_and_names_what_is_left(start, hub):
    hub_id, answer = "HuggingFaceTB/SmolLM2-360M-Instruct", hub.answer
    hub.answer = lambda path, *rest: answer(path.replace(hub_id, "org/model"), *rest)
    console = start("--served-model-name", "first", env=hub.env)
    console.enter("/model smollm2-360m", "smollm2-360m is ready")
    console.enter(f"/unload {hub_id}", "unloaded smollm2-360m")
    console.enter("/show", "no model is chosen; /model first")


def test_a_load_test_shows_preemption_in_a_small_cache(console):
    console.enter("/load-test 16", "to see preemption, /set")
    console.wait_match(r"16 of 16 finished.* 0 preemptions")
    console.enter("/clear")
    console.enter("/set kv-cache-tokens 512", "a context of 512")
    console.enter("/load-test 16", "expect preemption")
    console.wait_match(r"16 of 16 finished.* [1-9]\d* preemption")
    console.enter("/load-test 0", "not a number from 1")


def test_t_in_the_engine_view_stops_a_load_test_and_starts_one(console):
    console.enter("/load-test 4096", "4096 requests")
    console.press("F2")
    console.wait_for("t start or stop")
    console.press("t", "Escape")
    assert "4096 of 4096" not in console.wait_for("of 4096 finished")
    console.press("F2")
    console.wait_for("t start or stop")
    console.press("t", "Escape")
    console.wait_for("16 of 16 finished")


def test_set_show_and_stats(start):
    console = start(size=(100, 60))
    console.enter("/set top_k 5", "top-k is 5")
    console.enter("/set top-p 7", "top-p takes a number")
    console.enter("/set temprature 1", "did you mean temperature?")
    console.enter("/set threads 2", "is chosen at the start")
    console.enter("/set block-size 24", "still using")
    console.enter("/set")
    console.wait_match(r"top-k +5\n[\s\S]*block-size +default")
    console.enter("/clear")
    console.enter("/show", "llama, 1 layer")
    console.ask("Hi")
    console.enter("/stats")
    console.wait_match(r"tokens +22 in prompts, 0 of them cached; 4 generated")


def test_the_least_recently_used_model_makes_room_and_comes_back(shell, stoker, tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        shutil.copy(ROOT / "configs/shapes/smollm2-135m.json", tmp_path / name / "config.json")
    flags = [*map(str, FLAGS[:2]), "--load-format", "dummy", "--gpu-memory-utilization"]
    info = json.loads(subprocess.check_output([stoker, "show", tmp_path / "first", "--json", *flags, "0.5"]))
    share_for_one = 0.5 * (info["needed_bytes"] + info["weight_bytes"] / 2) / info["budget_bytes"]
    console = shell().start("first", *flags, share_for_one)
    for used, evicted in [("second", "first"), ("first", "second")]:
        console.enter(f"/model {used}", f" stoker  {used}")
        console.press("F3")
        console.wait_match(rf"● {used} .* resident")
        console.wait_match(rf"○ {evicted} .* evicted")
        console.press("F3")


def test_accepted_drafts_show_under_the_reply_and_in_the_totals(start):
    console = start("--speculative-config", '{"method": "ngram"}', "--max-tokens", 30, size=(100, 60))
    accepted, drafted = map(int, re.search(r"(\d+)/(\d+) drafts accepted", console.ask("endless")).groups())
    assert 0 < accepted <= drafted
    console.enter("/stats", f"{accepted} of {drafted} tokens accepted")
    console.press("F2")
    console.wait_for(f"{100 * accepted / drafted:.0f}% of drafts accepted")
