"""Fixtures for tests of the running program, which is $STOKER or else build/stoker."""

from contextlib import ExitStack

import pytest
from puppet import write_puppet
from seer import write_seer
from serving import STOKER, Server


@pytest.fixture(scope="session")
def stoker():
    """The program's path."""
    return STOKER


@pytest.fixture
def serve():
    """serve(MODEL, FLAGS...) gives a Server that is ready, and stops it after the test."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Server(*arguments, **options))


@pytest.fixture(scope="session")
def puppet_folder(tmp_path_factory):
    return write_puppet(tmp_path_factory.mktemp("puppet"))


@pytest.fixture(scope="session")
def puppet(puppet_folder):
    """A server, shared by all tests, of the model that recites the scripts of puppet.py."""
    with Server(puppet_folder, "--served-model-name", "puppet", "--device", "cpu", "--threads", 1) as server:
        yield server


@pytest.fixture(scope="session")
def seer_folder(tmp_path_factory):
    return write_seer(tmp_path_factory.mktemp("models") / "seer")
