"""How ranks start, idle and end: by themselves or under mpirun, on one host or two, and when one dies."""

import json
import os
import signal
import subprocess
import time

import pytest
from checkpoints import write_checkpoint
from hosts import two_hosts
from loading import run
from parity import device_flags, generate, random_prompts
from ranks import assert_all_end, family_of, needs_mpi, one_rank, sizes
from serving import STOKER, TIMEOUT_S, Server, process_fields, wait_until

pytestmark = needs_mpi
MPIRUN_OPTIONS = ("--allow-run-as-root", "--oversubscribe", "--bind-to", "none")
CONTEXT = 200_000  # so that a reply lasts until something ends it


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(
        tmp_path_factory.mktemp("launch"),
        "mistral",
        intermediate_size=144,
        sliding_window=64,
        max_position_embeddings=CONTEXT,
    )


@pytest.fixture
def start(model):
    """Gives a server and all its processes. Whatever the test does to them, none may be left."""
    families = []

    def start_server(*flags, **options):
        server = Server(model, *device_flags(), *flags, **options)
        families.append(list({*family_of(server.process.pid), *process_ids(server)}))
        return server, families[-1]

    yield start_server
    left = [member for family in families for member in family if process_fields(member)]
    for member in left:
        os.kill(member, signal.SIGKILL)
    assert not left


def process_ids(server):
    return [rank["process_id"] for rank in server.get("/stats")["ranks"]]


def strike_mid_stream(server, rank, blow=signal.SIGKILL, then=lambda: None):
    """Gives the messages with which a stream, and a request that waits for its whole reply, then end."""
    victim = process_ids(server)[rank]
    request = {"prompt": [5, 6, 7], "max_tokens": CONTEXT, "ignore_eos": True}
    waiting = server.send("POST", "/v1/completions", request)
    events = server.stream("/v1/completions", request)
    while "error" not in next(events) and server.model_stats()["running"] < 2:
        pass
    os.kill(victim, blow)
    then()
    last = list(events)[-1]
    reply = waiting.getresponse()
    assert reply.status == 500
    return victim, [last["error"]["message"], json.load(reply)["error"]["message"]]


def assert_fails_naming(server, family, text):
    assert server.process.wait(TIMEOUT_S) != 0
    assert_all_end(family)
    server.reader.join()
    assert text in server.log


@pytest.mark.parametrize("mode", [{"tensor": 2}, {"pipeline": 3}, {"data": 2}], ids=str)
def test_a_killed_rank_fails_the_requests_and_ends_the_program(mode, start):
    server, family = start(*sizes(**mode))
    victim, messages = strike_mid_stream(server, 1)
    cause = f"rank 1 (process {victim} on {os.uname().nodename}) has died"
    assert all(cause in message for message in messages)
    assert_fails_naming(server, family, cause)


def test_a_rank_that_is_stuck_is_given_up_and_killed(start):
    server, family = start(*sizes(tensor=2), "--distributed-timeout-seconds", 3)
    _, messages = strike_mid_stream(server, 1, signal.SIGSTOP)
    assert all("rank 1" in message and "has stopped answering" in message for message in messages)
    assert_fails_naming(server, family, "has stopped answering")


def test_a_step_that_a_rank_does_not_end_shows_in_the_health_check(start):
    server, _ = start(*sizes(tensor=2), "--step-timeout", 0.2, "--distributed-timeout-seconds", TIMEOUT_S)
    events = server.stream("/v1/completions", prompt=[5, 6, 7], max_tokens=CONTEXT, ignore_eos=True)
    next(events)
    follower = process_ids(server)[1]
    os.kill(follower, signal.SIGSTOP)
    wait_until(lambda: b"stuck" in server.request("GET", "/health").body, "the alarm", 60)
    os.kill(follower, signal.SIGCONT)
    events.close()
    wait_until(lambda: server.request("GET", "/health").status == 200, "the all-clear", 60)
    family = family_of(server.process.pid)
    server.stop()
    assert_all_end(family)


@pytest.mark.parametrize("rank", [1, 2], ids=["prefill", "decode"])
def test_a_death_on_either_side_of_a_handover_ends_the_requests(rank, start):
    """The victim is stopped first, so that the request cannot get past it."""
    server, family = start(*sizes(data=3, prefill=2), "--distributed-timeout-seconds", TIMEOUT_S)
    first, second = random_prompts(300, (100, 100))
    generate(server, [first], max_tokens=2)
    for _ in range(2):  # so that both prefill replicas have their caches, and it is the second's turn
        generate(server, [[5, 6, 7]], max_tokens=1)
    window_blocks = server.wait_until_idle()["handed_blocks"]
    assert window_blocks == 4
    victim = process_ids(server)[rank]
    os.kill(victim, signal.SIGSTOP)
    waiting = server.send("POST", "/v1/completions", {"prompt": second, "max_tokens": 2})
    wait_until(
        lambda: (
            (stats := server.model_stats())["steps_in_flight"]
            and stats["handed_blocks"] == window_blocks * rank
        ),
        "the request to reach the victim",
        60,
    )
    os.kill(victim, signal.SIGKILL)
    reply = waiting.getresponse()
    cause = f"rank {rank} (process {victim} on "
    assert reply.status == 500 and cause in json.load(reply)["error"]["message"]
    assert_fails_naming(server, family, cause)


def test_idle_ranks_do_not_spin_and_end_with_the_first(start):
    server, family = start(*sizes(tensor=2))
    generate(server, [[5, 6, 7]], max_tokens=2)

    def busy_seconds():
        return sum(int(ticks) for member in family for ticks in process_fields(member)[11:13]) / os.sysconf(
            "SC_CLK_TCK"
        )

    before = busy_seconds()
    time.sleep(1)
    assert busy_seconds() - before < 0.1
    server.process.kill()
    assert_fails_naming(server, family, "listening")


def test_ranks_start_within_a_slurm_step_of_one_task_and_leave_nothing(start):
    step = {"SLURM_JOBID": "7", "SLURM_STEP_ID": "0", "SLURM_NODELIST": "a[1-2]", "SLURM_STEP_NUM_TASKS": "1"}
    server, family = start(*sizes(data=2), env=step)
    server.stop()
    assert_all_end(family)


def test_a_launch_that_does_not_suit_the_sizes_is_refused(model, monkeypatch):
    command = ["mpirun", *MPIRUN_OPTIONS, "-n", 3, STOKER, "serve", model, "--port", 0, *sizes(tensor=2)]
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=TIMEOUT_S, check=False
    )
    assert result.returncode != 0
    assert result.stderr.count("the launcher started 3 ranks, and the parallel sizes multiply to 2") == 1
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    assert "--mpi=pmix" in run("serve", model, *sizes(tensor=2)).stderr


def test_two_hosts_agree_with_one_rank_and_a_death_on_the_other_is_named(model, start, tmp_path):
    with two_hosts(tmp_path) as mpirun, one_rank(model) as alone:
        launcher = [*mpirun, *MPIRUN_OPTIONS, "--map-by", "ppr:2:node"]
        server, family = start(*sizes(tensor=2, pipeline=2), launcher=launcher)
        assert [rank["host"] for rank in server.get("/stats")["ranks"]] == [
            "north",
            "north",
            "south",
            "south",
        ]
        alone.assert_same_logprobs(
            model, generate(server, random_prompts(300, (40, 3)), max_tokens=8, prompt_logprobs=0)[0]
        )
        os.kill(process_ids(server)[0], signal.SIGTERM)
        assert server.process.wait(TIMEOUT_S) == 0, server.log
        assert_all_end(family)

        server, family = start(*sizes(tensor=2), launcher=[*mpirun, *MPIRUN_OPTIONS, "--enable-recovery"])
        first = process_ids(server)[0]
        victim, messages = strike_mid_stream(server, 1, then=lambda: os.kill(first, signal.SIGTERM))
        assert all(f"rank 1 (process {victim} on south)" in message for message in messages)
        assert_all_end(family)
        server.process.wait(TIMEOUT_S)
