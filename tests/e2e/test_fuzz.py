"""Each target of tests/fuzz on its seeds and on seeded changes to them, under the sanitizers."""

import subprocess

import pytest
from drivers import build
from fuzz_seeds import SEEDS
from fuzzing import environment, write_seeds

SLOW = {"checkpoint": 100, "config": 150, "regex": 200, "request": 600, "schema": 200, "tokenizer": 400}


@pytest.mark.parametrize("target", SEEDS)
def test_no_input_breaks_a_parser(target, tmp_path):
    seeds = write_seeds(target, tmp_path / "seeds")
    count = SLOW.get(target, 2000)
    command = [build("fuzzers/seeded", sanitized=True), str(count), *seeds]
    result = subprocess.run(command, env=environment(target, tmp_path), capture_output=True, errors="replace")
    assert result.returncode == 0, f"the input is {tmp_path}/latest\n{result.stderr[-4000:]}"
    assert result.stdout == f"{count + len(seeds)} inputs\n"
