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


@needs_mpi
def test_the_engine_view_shows_the_roles_and_what_was_handed_over(start):
    console = start(*sizes(data=2, prefill=1), size=(120, 40))
    console.ask("Hi" + " there" * 16, "red green blue")
    console.press("F2")
    sent = console.wait_match(r"\s0 \S+ +prefill +([1-9][\d.]* [kM]B) ")[1]
    console.wait_match(rf"\s1 \S+ +decode +{sent} ")
