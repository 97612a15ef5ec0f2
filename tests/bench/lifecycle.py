"""A launch, a switch back, the memory for one chat, and the port's throughput beside a console.

Usage: run lifecycle cpu|cuda [SHAPE]. Its checkpoint of random weights is read from the page cache."""

import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from console_speed import open_console
from offline import USUAL_SHAPES, bench, describe_runs, print_row
from side_by_side import Server, resident_bytes
from stored_models import write_model

RUNS = 5
STREAMS = 256
LOADS = {"cuda": (2048, 128), "cpu": (256, 16)}  # requests, and tokens in and out


def used_bytes(device: str, server: Server | None) -> int:
    """The first card's, whoever uses it; or the server's on the host."""
    if device == "cuda":
        command = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        return int(subprocess.run(command, capture_output=True, check=True).stdout) << 20
    return resident_bytes(server.process.pid) if server else 0


def complete(server: Server, token_count: int) -> None:
    server.post("/v1/completions", prompt="Why is the sky blue?", max_tokens=token_count, ignore_eos=True)


def time_launches(device: str, folder: Path) -> None:
    launches, switches, extras = [], [], []
    for _ in range(RUNS):
        before = used_bytes(device, None)
        start = time.perf_counter()
        with Server(folder, "--device", device) as server:
            complete(server, 1)
            launches.append(1000 * (time.perf_counter() - start))
            complete(server, 128)
            extras.append(
                (used_bytes(device, server) - before - (folder / "model.safetensors").stat().st_size) / 1e6
            )
            assert (
                server.request("POST", "/sleep?level=2").status == 200
            )  # frees the weights, as eviction does
            start = time.perf_counter()
            assert server.request("POST", "/wake_up").status == 200
            complete(server, 1)
            switches.append(1000 * (time.perf_counter() - start))
    print_row("launch to first token", describe_runs(launches, "ms"))
    print_row("switch back, to first token", describe_runs(switches, "ms"))
    print_row("memory for one chat, beyond the weights", describe_runs(extras, "MB"))


def time_port(device: str, folder: Path) -> None:
    count, length = LOADS[device]
    load = ("--num-prompts", count, "--input-len", length, "--output-len", length)
    engine = ("--device", device, "--max-num-seqs", str(STREAMS))
    report = bench("throughput", folder, *engine, *load, "--num-iters", 1, "--temperature", 0)
    alone = report["output_tokens_per_second"]["median"]
    with open_console(folder, [str(folder), *engine, "--no-enable-prefix-caching"]) as session:
        url = f"http://127.0.0.1:{session.port()}"
        finished = threading.Event()

        def show() -> None:
            while not finished.is_set():
                session.read(0.1)
                session.output = b""

        screen = threading.Thread(target=show)
        screen.start()
        try:
            bench("serve", url, *load, "--num-prompts", STREAMS)  # to warm up, as the offline run does
            served = bench("serve", url, *load, "--max-concurrency", STREAMS)
        finally:
            finished.set()
            screen.join()
    assert served["completed"] == count, served
    rate = served["output_tokens_per_second"]
    print_row(
        f"{STREAMS} streams beside the console",
        f"{rate:,.0f} tok/s, {rate / alone:.1%} of {alone:,.0f} offline",
    )


def main(device: str, shape: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), shape or USUAL_SHAPES[device])
        time_launches(device, Path(folder))
        time_port(device, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
