"""Faults of a real card: its memory taken by another program, and a CUDA error. They need the card alone."""

import os
from contextlib import contextmanager

import pytest
import torch
from drivers import build
from parity import ON_GPU
from serving import wait_until

pytestmark = pytest.mark.skipif(not ON_GPU, reason="needs a GPU; run `make test-gpu`")

MIB = 1 << 20
MODEL = ("qwen3-0.6b", "--load-format", "dummy", "--device", "cuda", "--no-enable-prefix-caching")
SHORT = {"prompt": [5, 6, 7], "max_tokens": 8, "temperature": 0, "ignore_eos": True}


@contextmanager
def full_card(spare_bytes):
    taken = []
    try:
        while (size := torch.cuda.mem_get_info()[0] - spare_bytes) > 32 * MIB:
            taken.append(torch.empty(max(size // 2, 16 * MIB), dtype=torch.uint8, device="cuda"))
        yield
    finally:
        taken.clear()
        torch.cuda.empty_cache()


def count_tokens(server, fields):
    return server.post("/v1/completions", fields)["usage"]["completion_tokens"]


def test_a_load_without_room_fails_and_works_once_there_is_room(serve):
    server = serve(*MODEL)
    assert server.request("POST", "/sleep").status == 200
    with full_card(spare_bytes=256 * MIB):
        woken = server.request("POST", "/wake_up")
        assert woken.status >= 500 and "no room" in woken.json()["error"]["message"]
        assert server.request("GET", "/health").status == 503
    assert server.request("POST", "/wake_up").status == 200
    assert count_tokens(server, SHORT) == 8


def test_a_cache_that_cannot_grow_fails_the_long_request_alone(serve):
    """30,000 tokens need over 3 GB of cache."""
    server = serve(*MODEL)
    long = SHORT | {"prompt": [5] * 30000}
    assert count_tokens(server, SHORT) == 8
    with full_card(spare_bytes=256 * MIB):
        assert "no room" in server.refusal("/v1/completions", long, status=500)["message"]
        assert count_tokens(server, SHORT) == 8
        assert server.get("/health") == {"status": "ok"}
    assert count_tokens(server, long) == 8
    server.wait_until_idle()


def test_a_cuda_error_is_named_to_every_request_and_by_health(serve, tmp_path):
    fifo = tmp_path / "trap"
    os.mkfifo(fifo)
    server = serve(*MODEL, env={"LD_PRELOAD": str(build("drivers/trap.so", False)), "TRAP": str(fifo)})
    events = server.stream("/v1/completions", SHORT, max_tokens=30000)
    next(events)
    fifo.write_bytes(b"")
    assert "CUDA" in list(events)[-1]["error"]["message"]
    wait_until(lambda: server.request("GET", "/health").status == 503, "the alarm", 10)
    assert "CUDA" in server.refusal("/v1/completions", SHORT, status=500)["message"]
    server.wait_until_idle()
