"""Runs libFuzzer on the targets of tests/fuzz, for `make fuzz`. Usage: fuzzing.py BUILD SECONDS [TARGET...]

What each target learns stays in BUILD/corpus, and an input that fails is left in BUILD/findings.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from fuzz_seeds import SEEDS
from puppet import write_puppet
from seer import write_seer

LIMITS = ("-timeout=20", "-rss_limit_mb=3072", "-max_len=131072")


def write_seeds(target: str, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for index, seed in enumerate(SEEDS[target]()):
        text = seed if isinstance(seed, bytes | str) else json.dumps(seed)
        paths.append(folder / f"seed{index}")
        paths[-1].write_bytes(text if isinstance(text, bytes) else text.encode())
    return paths


def environment(target: str, models: Path) -> dict[str, str]:
    (models / "puppet").mkdir(parents=True, exist_ok=True)
    write_puppet(models / "puppet")
    write_seer(models / "seer")
    settings = {"FUZZ_TARGET": target, "FUZZ_MODELS": str(models), "XDG_CONFIG_HOME": os.devnull}
    return os.environ | settings | {"ASAN_OPTIONS": "allocator_may_return_null=1", "HF_HUB_OFFLINE": "1"}


def main(build: Path, seconds: str, targets: list[str]) -> int:
    failed = []
    (build / "findings").mkdir(exist_ok=True)
    for target in targets or SEEDS:
        corpus = build / "corpus" / target
        write_seeds(target, corpus)
        options = [*LIMITS, f"-max_total_time={seconds}", f"-artifact_prefix={build}/findings/{target}-"]
        command = [
            str(build / "fuzzers/guided"),
            *options,
            "-verbosity=0",
            "-print_final_stats=1",
            str(corpus),
        ]
        print(f"fuzzing {target}", flush=True)
        if subprocess.run(command, env=environment(target, build / "models"), check=False).returncode != 0:
            failed.append(target)
    print(f"findings in: {', '.join(failed)}" if failed else "no findings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]))
