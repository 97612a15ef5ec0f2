"""The port itself: who may call, its limits, clients that leave or stall, sleep, metrics and stopping."""

import http.client
import json
import re
import shutil
import signal
import socket
import struct
import subprocess
from contextlib import ExitStack, closing

import pytest
from puppet import say
from serving import STOKER, Server, request_fields, wait_until

PATH = "/v1/completions"
HELLO = say("colours") | {"prompt": "Hi"}
# On the model of `slow`, this runs for minutes unless it is stopped.
LONG = {"prompt": [1], "max_tokens": 8000, "ignore_eos": True}
SLOW = ["smollm2-135m", "--load-format", "dummy", "--device", "cpu", "--threads", 1]


@pytest.fixture(scope="module")
def slow():
    with Server(
        *SLOW, "--max-num-seqs", 1, "--max-num-batched-tokens", 16, "--max-queued-requests", 2
    ) as server:
        yield server


def test_routes_that_do_not_exist_and_bodies_that_are_not_json(puppet):
    assert puppet.refusal("/v1/nothing", status=404)["type"] == "not_found_error"
    assert puppet.request("GET", PATH).status == puppet.request("DELETE", "/stats").status == 405
    assert puppet.refusal(PATH, HELLO, model="other", status=404)["code"] == "model_not_found"
    for body in [b"{", b"[]", b'{"prompt": "\xff"}', b'{"a": ' + b"[" * 5000 + b"]" * 5000 + b"}"]:
        reply = puppet.request("POST", PATH, body)
        assert reply.status == 400 and "JSON" in reply.json()["error"]["message"]
    assert puppet.post(PATH, HELLO, prompt='"' + "[" * 500)["choices"]
    assert puppet.request("POST", PATH, b" " * (33 << 20)).status == 413
    assert "4096" in puppet.refusal(PATH, prompt=["a"] * 100, n=100)["message"]


def test_one_connection_carries_many_requests_even_sent_ahead(puppet):
    bodies = [json.dumps(HELLO | {"stream": stream}).encode() for stream in [True, False, True]]
    head = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    last = b"HEAD /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    with socket.create_connection(("127.0.0.1", puppet.port)) as link, link.makefile("rb") as replies:
        link.sendall(b"".join(head % len(body) + body for body in bodies) + last)
        text = replies.read()
    assert text.count(b"HTTP/1.1 200 OK") == 4 and text.count(b"data: [DONE]") == 2
    assert text.endswith(b"\r\n\r\n")


def test_web_pages_cannot_drive_the_port(puppet, serve, puppet_folder):
    assert puppet.request("POST", PATH, HELLO, {"Origin": "https://pages.example"}).status == 403
    assert puppet.request("GET", "/stats", None, {"Host": "localhost.pages.example"}).status == 403
    assert puppet.request("GET", "/stats", None, {"Host": f"localhost:{puppet.port}"}).status == 200
    server = serve(puppet_folder, "--allowed-origins", "https://a.example,https://b.example")
    asking = {"Origin": "https://b.example", "Access-Control-Request-Headers": "authorization"}
    reply = server.request("OPTIONS", PATH, None, asking)
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (204, "https://b.example")
    assert server.request("POST", PATH, HELLO, {"Origin": "https://a.example"}).status == 200
    assert server.request("POST", PATH, HELLO, {"Origin": "https://a.example.org"}).status == 403


def test_a_key_guards_all_but_health_and_the_log_has_no_secrets(serve, puppet_folder):
    server = serve(puppet_folder, "--api-key", "open-sesame")
    for headers in [{}, {"Authorization": "Bearer open-sesam"}, {"Authorization": "open-sesame"}]:
        assert server.request("GET", "/metrics?key=open-sesame", None, headers).status == 401
    for headers in [{"Authorization": "Bearer open-sesame"}, {"x-api-key": "open-sesame"}]:
        assert server.request("POST", PATH, HELLO | {"prompt": "a private matter"}, headers).status == 200
    server.stop()
    assert (
        len(re.findall(r"POST /v1/completions 200 in .* 16 tokens in \(0 cached\), 4 out", server.log)) == 2
    )
    assert not re.search("sesam|private|green", server.log)


def test_an_outside_address_needs_a_key_and_a_taken_port_is_named(puppet, puppet_folder):
    for flags, advice in [(["--host", "0.0.0.0"], "--api-key"), (["--port", str(puppet.port)], "--port")]:
        result = subprocess.run([STOKER, "serve", puppet_folder, *flags], capture_output=True, timeout=60)
        assert result.returncode == 1 and advice in result.stderr.decode()


def test_connections_past_the_limit_get_429(serve, puppet_folder):
    server = serve(puppet_folder, "--max-connections", 3)
    with ExitStack() as stack:

        def hold_one():
            connection = stack.enter_context(closing(server.send("GET", "/health")))
            return connection.getresponse().status == 200

        for _ in range(3):
            wait_until(hold_one, "a free connection")
        assert "--max-connections" in server.refusal(PATH, HELLO, status=429)["message"]
    wait_until(lambda: server.request("GET", "/health").status == 200, "the connections to be given back")


def phases(server):
    return [request["phase"] for request in server.model_stats()["requests"]]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("phase", ["waiting", "prefill", "decode"])
def test_a_client_that_leaves_is_aborted(slow, phase, stream):
    before = slow.wait_until_idle()["finished"]
    request = LONG | {"stream": stream} | ({"prompt": [2] * 8000} if phase == "prefill" else {})
    connections = [slow.send("POST", PATH, request) for _ in range(2 if phase == "waiting" else 1)]
    wait_until(lambda: phase in phases(slow), phase)
    while connections:
        leaving = connections.pop()
        if phase == "decode":  # with a reset, not an orderly close
            leaving.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        leaving.close()
        wait_until(lambda: len(phases(slow)) == len(connections), "the abort", 60)
    after = slow.wait_until_idle()["finished"]
    assert after["abort"] > before["abort"] and after["length"] == before["length"]


def test_a_waiting_stream_gets_comments_and_a_full_queue_is_429(slow):
    with closing(slow.send("POST", PATH, LONG)):
        wait_until(lambda: phases(slow), "the first request")
        with closing(slow.send("POST", PATH, LONG | {"stream": True})) as waiting:
            response = waiting.getresponse()
            assert response.headers["Content-Type"].startswith("text/event-stream")
            assert response.readline() == b": keep-alive\n"
            assert slow.refusal(PATH, LONG, status=429)["type"] == "rate_limit_error"
    slow.wait_until_idle()


def test_a_stalled_client_is_dropped_and_delays_nobody(puppet):
    request = say("endless") | {"prompt": "Hi", "max_tokens": 4000, "n": 32, "logprobs": 20, "stream": True}
    aborted = puppet.wait_until_idle()["finished"]["abort"]
    with closing(puppet.send("POST", PATH, request)) as stalled:
        assert puppet.post(PATH, HELLO)["choices"][0]["text"] == "red green blue"
        wait_until(
            lambda: puppet.model_stats()["finished"]["abort"] == aborted + 32, "the client to be dropped"
        )
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            stalled.getresponse().read()


def test_sleep_ends_a_reply_cleanly_and_wake_restores_the_model(slow):
    short = {"prompt": [1, 2], "max_tokens": 3, "temperature": 0, "return_token_ids": True}
    before = slow.post(PATH, short)["choices"]
    chunks = slow.stream(PATH, LONG)
    next(chunks)
    slow.post("/sleep?level=2")
    *_, last, error = chunks
    assert last["choices"][0]["finish_reason"] == "abort" and "sleep" in error["error"]["message"]
    assert slow.get("/is_sleeping") == {"is_sleeping": True}
    assert (slow.model_stats()["weight_bytes"], slow.model_stats()["cache_bytes"]) == (0, 0)
    assert slow.request("GET", "/health").status == slow.request("POST", PATH, short).status == 503
    assert slow.refusal("/sleep?level=3")["param"] == "level"
    slow.post("/wake_up")
    assert slow.post(PATH, short)["choices"] == before


def test_several_models_are_chosen_by_name(serve, puppet_folder):
    server = serve(puppet_folder, *SLOW, "--generation-config", "vllm")
    limits = {model["id"]: model["max_model_len"] for model in server.get("/v1/models")["data"]}
    assert list(limits.items()) == [(str(puppet_folder), 4096), ("smollm2-135m", 8192)]
    for name in limits:
        assert server.post(PATH, prompt=[1], max_tokens=2, model=name)["model"] == name
    server.refusal(PATH, prompt=[1], model="qwen3-0.6b", status=404)


def test_the_port_answers_503_while_a_model_loads(serve, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "no_proxy": "127.0.0.1"}
        server = serve(
            "some/model", ready=False, env=hub | {"HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": str(tmp_path)}
        )
        assert server.request("GET", "/health").status == 503
        assert "loading" in server.refusal(PATH, HELLO, model="some/model", status=503)["message"]
        server.stop()


def test_sigterm_lets_replies_finish(serve):
    server = serve(*SLOW)
    with closing(server.send("GET", "/health")) as idle:
        idle.getresponse().read()
        chunks = server.stream(PATH, LONG, max_tokens=12)
        next(chunks)
        server.process.send_signal(signal.SIGTERM)
        assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None] * 10 + ["length"]
        assert server.process.wait(60) == 0


def test_metrics_count_what_happened(serve, puppet_folder):
    server = serve(puppet_folder, "--served-model-name", 'a "b"')
    for _ in range(2):
        server.post(PATH, HELLO, prompt="x" * 40)
    server.post("/reset_prefix_cache")
    server.post(PATH, HELLO, prompt="x" * 40, max_tokens=2)
    text = server.request("GET", "/metrics").body.decode()
    labels = r'engine="0",model_name="a \"b\""'
    values = dict(line.replace(labels, "").rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
    expected = {
        "num_requests_running{}": 0,
        "kv_cache_usage_perc{}": 0,
        "prefix_cache_queries_total{}": 120,
        "prefix_cache_hits_total{}": 32,
        "prompt_tokens_total{}": 120,
        "generation_tokens_total{}": 10,
        'request_success_total{,finished_reason="stop"}': 2,
        'request_success_total{,finished_reason="length"}': 1,
        'time_to_first_token_seconds_bucket{,le="+Inf"}': 3,
        "inter_token_latency_seconds_count{}": 7,
        "e2e_request_latency_seconds_count{}": 3,
        "request_queue_time_seconds_count{}": 3,
    }
    assert {name: float(values[f"vllm:{name}"]) for name in expected} == expected


def test_promtool_finds_only_the_colon_in_vllms_names(puppet):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    puppet.post(PATH, HELLO)
    text = puppet.request("GET", "/metrics").body
    result = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, timeout=60)
    findings = (result.stdout + result.stderr).decode().splitlines()
    assert len(findings) == text.count(b"# TYPE")
    assert all(line.endswith("metric names should not contain ':'") for line in findings)


def test_openapi_lists_real_routes_and_fields_that_are_read(serve, puppet_folder):
    server = serve(puppet_folder, "--served-model-name", "puppet")
    document = server.get("/openapi.json")
    messages = [{"role": "user", "content": "Hi"}]
    usable = {"messages": messages, "prompt": "Hi", "input": "Hi", "tokens": [1], "max_tokens": 1}

    for path, methods in document["paths"].items():
        ((method, operation),) = methods.items()
        if path.endswith(("/embeddings", "/classify", "/pooling", "/score", "/rerank", "_adapter")):
            continue
        fields = usable | ({"prompt": None} if path == "/v1/responses" else {})
        body = fields if method == "post" else None
        assert server.request(method.upper(), path.format(model="puppet"), body).status == 200, path
        if "requestBody" in operation:
            for name in request_fields(document, operation):
                without = {"messages": None} if name in ["prompt", "add_special_tokens"] else {}
                wrong = [] if name in ["temperature", "top_p", "min_p"] or "penalty" in name else 0.5
                assert server.request("POST", path, fields | without | {name: wrong}).status == 400, (
                    path,
                    name,
                )
