"""`stoker bench serve`: what it sends and what it counts, never how fast."""

import base64
import io
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from serving import STOKER


def bench(url, *flags):
    command = [
        STOKER,
        "bench",
        "serve",
        url,
        "--num-prompts",
        6,
        "--input-len",
        20,
        "--output-len",
        5,
        *flags,
    ]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)


def test_it_counts_tokens_and_keeps_to_the_concurrency(puppet):
    flags = ["--workload", "shared-prefix", "--prefix-len", 64, "--max-concurrency", 2, "--json"]
    report = json.loads(bench(f"{puppet.url}/v1/", *flags).stdout)
    assert (report["model"], report["completed"], report["peak_concurrency"]) == ("puppet", 6, 2)
    assert (report["input_tokens"], report["cached_tokens"], report["output_tokens"]) == (6 * 84, 5 * 64, 30)
    for name in ["first_token_seconds", "inter_token_seconds"]:
        assert 0 <= report[name]["p50"] <= report[name]["p99"] <= report["request_seconds"]["max"]
    table = bench(puppet.url, "--endpoint", "chat", "--request-rate", 200)
    assert table.returncode == 0 and "6 requests done and 0 failed" in table.stdout


def test_failures_are_counted_and_explained(puppet):
    result = bench(puppet.url, "--input-len", 5000, "--json")
    assert (result.returncode, json.loads(result.stdout)["failed"]) == (1, 6)
    assert "context length" in result.stderr
    assert bench("some-model").returncode == 2


def test_the_image_workload_sends_another_server_distinct_pictures():
    image = pytest.importorskip("PIL.Image")
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.headers["Authorization"] == "Bearer theirs"
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            for delta, reason in [({"role": "assistant"}, None), ({"content": "A"}, None), ({}, "stop")]:
                chunk = {"choices": [{"delta": delta, "finish_reason": reason}]}
                self.wfile.write(f"data:{json.dumps(chunk)}\r\n\r\n".encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ["--workload", "image", "--served-model-name", "m", "--api-key", "theirs", "--json"]
        result = bench(f"http://127.0.0.1:{server.server_port}", *flags, "--max-concurrency", 1)
        server.shutdown()
    assert json.loads(result.stdout)["output_tokens"] == 6
    urls = {body["messages"][0]["content"][0]["image_url"]["url"] for body in received}
    assert len(urls) == 6
    assert image.open(io.BytesIO(base64.b64decode(urls.pop().split(",")[1]))).convert("RGB").size == (
        448,
        448,
    )
