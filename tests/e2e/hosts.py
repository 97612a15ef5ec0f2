"""Two hosts, each a network namespace with its own name, joined by a virtual cable."""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

ADDRESSES = {"north": "10.99.0.1", "south": "10.99.0.2"}


def within(process_id: int) -> list[str]:
    return ["nsenter", f"--target={process_id}", "--net", "--uts"]


def start_host(stack: ExitStack, name: str) -> int:
    """Gives a process of the host, which lasts until the stack closes its input."""
    script = f"echo {name} >/proc/sys/kernel/hostname && ip link set lo up && echo up && exec cat"
    command = ["unshare", "--net", "--uts", "sh", "-c", script]
    keeper = stack.enter_context(
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
    )
    assert keeper.stdout
    if (said := keeper.stdout.readline().strip()) != "up":
        pytest.skip(f"cannot make a network namespace, which takes root: {said}")
    return keeper.pid


def join_network(descriptor: int) -> None:
    assert ctypes.CDLL(None).setns(descriptor, 0) == 0


@contextmanager
def two_hosts(folder: Path) -> Iterator[list[object]]:
    """Moves this thread to the first host, and gives mpirun's options for reaching both from there."""
    if lacking := [name for name in ("ip", "nsenter", "unshare") if not shutil.which(name)]:
        pytest.skip(f"{lacking[0]} is not installed")
    with ExitStack() as stack:
        north, south = keepers = [start_host(stack, name) for name in ADDRESSES]
        cable = [
            *within(north),
            "ip",
            "link",
            "add",
            "eth0",
            "type",
            "veth",
            "peer",
            "name",
            "eth0",
            "netns",
            str(south),
        ]
        if (laid := subprocess.run(cable, capture_output=True, text=True, check=False)).returncode != 0:
            pytest.skip(f"cannot join two network namespaces: {laid.stderr.strip()}")
        for keeper, address in zip(keepers, ADDRESSES.values(), strict=True):
            script = f"ip address add {address}/24 dev eth0 && ip link set eth0 up"
            subprocess.run([*within(keeper), "sh", "-c", script], check=True)
        agent = folder / "to_south"
        agent.write_text(f'#!/bin/sh\nshift\nexec {" ".join(within(south))} sh -c "$*"\n')
        agent.chmod(0o755)

        home, away = (os.open(f"/proc/{who}/ns/net", os.O_RDONLY) for who in ("thread-self", north))
        stack.callback(os.close, home)
        stack.callback(os.close, away)
        join_network(away)
        stack.callback(join_network, home)
        yield [
            *within(north),
            "mpirun",
            "--mca",
            "plm_rsh_agent",
            agent,
            "--host",
            ",".join(ADDRESSES.values()),
        ]
