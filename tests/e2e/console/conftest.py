"""Consoles under tmux, with the model of reciter.py."""

from contextlib import ExitStack

import pytest
from console_driver import FLAGS, Console
from reciter import write_reciter


@pytest.fixture(scope="session")
def reciter(tmp_path_factory):
    return write_reciter(tmp_path_factory.mktemp("models") / "reciter")


@pytest.fixture
def shell(tmp_path):
    """shell(size=..., env=...) gives a terminal with a prompt in it."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Console(tmp_path, **options))


@pytest.fixture
def start(shell, reciter):
    """start(FLAGS..., size=..., env=...) gives a console whose model is ready."""

    def start_console(*flags, until="is ready", **options):
        return shell(**options).start(reciter, *FLAGS, *flags, until=until)

    return start_console


@pytest.fixture
def console(start):
    return start()
