"""Runs the benchmarks behind the docs' figures, one after another. Usage: run figures cpu|cuda [NAME...]

With NAMEs, only those scripts are run. CPU_PEER holds the arguments of cpu_peer.py."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from offline import USUAL_SHAPES

HERE = Path(__file__).resolve().parent


def scripts(device: str) -> dict[str, list[str]]:
    """Each one's arguments."""
    shape = [USUAL_SHAPES[device], "--device", device]
    speculation = ["HuggingFaceTB/SmolLM2-360M-Instruct", '{"method": "ngram"}', "--device", device]
    chosen = {name: [device] for name in ("whole_engine", "lifecycle", "sweeps", "offloading", "pooling")}
    chosen |= {"verification": shape, "adapters": shape, "speculation": speculation}
    chosen |= {"streams": ["1000", "20"], "console_speed": [], "growth": []}
    if device == "cuda":
        chosen["gpu_peers"] = []
    elif os.environ.get("CPU_PEER"):
        chosen["cpu_peer"] = shlex.split(os.environ["CPU_PEER"])
    return chosen


def main(device: str, *names: str) -> None:
    known = scripts(device)
    if unknown := set(names) - set(known):
        sys.exit(f"{', '.join(sorted(unknown))}: not among {', '.join(known)}")
    failed = []
    for name in names or known:
        print(f"\n## {name}", flush=True)
        command = [sys.executable, str(HERE / f"{name}.py"), *known[name]]
        if subprocess.run(command, check=False).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
