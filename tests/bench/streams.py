"""Many concurrent streams on loopback, a third of them dropped at random, round after round.

It shows whether the others all end well, whether the server's memory stays flat, and whether every block is
given back. The model is tiny, so the server is what is under load. Usage: run streams [STREAMS [ROUNDS]]"""

import asyncio
import json
import random
import resource
import sys
import time
from collections import Counter

from serving import Server, resident_bytes

PROMPT_TOKENS = 32
OUTPUT_TOKENS = 128
DROPPED_OUTPUT_TOKENS = 8000  # so that the server is still at work when the client leaves
CACHE_TOKENS_PER_STREAM = 256
TINY = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "vocab_size": 512}
HEADS = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 64}


async def run_stream(port: int, draws: random.Random, connected: asyncio.Barrier) -> str:
    prompt = [draws.randrange(TINY["vocab_size"]) for _ in range(PROMPT_TOKENS)]
    drop_after = draws.randrange(OUTPUT_TOKENS) if draws.random() < 1 / 3 else None
    limit = OUTPUT_TOKENS if drop_after is None else DROPPED_OUTPUT_TOKENS
    body = json.dumps({"prompt": prompt, "max_tokens": limit, "ignore_eos": True, "stream": True})
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    await connected.wait()
    writer.write(f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    received = b""
    while not received.endswith(b"\r\n0\r\n\r\n"):
        if drop_after is not None and received.count(b"data: ") >= drop_after:
            writer.transport.abort()
            return "dropped"
        if not (more := await reader.read(1 << 16)):
            break
        received += more
    writer.close()
    whole = (
        received.count(b'"choices"') == OUTPUT_TOKENS and b"[DONE]" in received and b"error" not in received
    )
    return "whole" if whole else "failed"


async def run_round(port: int, count: int, seed: int) -> Counter[str]:
    connected = asyncio.Barrier(count)
    streams = [run_stream(port, random.Random(seed * count + index), connected) for index in range(count)]
    return Counter(await asyncio.gather(*streams))


def main(count: int = 1000, rounds: int = 10) -> int:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    model = ["smollm2-135m", "--load-format", "dummy", "--hf-overrides", json.dumps(TINY | HEADS)]
    sizes = ["--max-num-seqs", count, "--kv-cache-tokens", count * CACHE_TOKENS_PER_STREAM]
    failures = 0
    with Server(*model, *sizes, "--device", "cpu", "--threads", 1) as server:
        print("round  whole  dropped  failed  seconds  blocks held  resident MB")
        for number in range(1, rounds + 1):
            start = time.monotonic()
            ends = asyncio.run(run_round(server.port, count, number))
            seconds = time.monotonic() - start
            blocks = server.wait_until_idle()["blocks"]
            failures += ends["failed"]
            print(
                f"{number:5} {ends['whole']:6} {ends['dropped']:8} {ends['failed']:7} {seconds:8.2f}"
                f" {blocks['in_use'] + blocks['shared']:12} "
                f"{resident_bytes(server.process.pid) / 1e6:12.1f}"
            )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
