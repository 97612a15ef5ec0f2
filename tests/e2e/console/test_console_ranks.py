"""The console over several ranks."""

import os
import re
import signal

from ranks import assert_all_end, family_of, needs_mpi, sizes


@needs_mpi
def test_the_engine_view_shows_each_rank_and_a_death_ends_the_console(start):
    console = start(*sizes(data=2), size=(120, 40))
    console.ask("Hi", "red green blue")
    console.press("F2")
    console.wait_for("ranks", "2 · mpi")
    row = r"\s{} \S+ +{} +0 +0 +[\d.]+ [kM]B +[\d.]+ [kM]?B +{} +(\d+) +[\d.]+ MB"
    assert int(console.wait_match(row.format(0, 0, r"[1-9]\d*"))[1]) == console.pid
    other = int(console.wait_match(row.format(1, 1, 0))[1])
    family = family_of(console.pid)
    assert other in family
    os.kill(other, signal.SIGKILL)
    assert_all_end(family)
    console.wait_match(re.escape(f"rank 1 (process {other} on "))
