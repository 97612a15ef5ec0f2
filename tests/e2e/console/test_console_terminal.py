"""The console on different terminals, and what it leaves behind."""

import os
import re
import signal

import pytest
from console_driver import FLAGS
from serving import STOKER
from terminal import SHELL_PROMPT

COLOUR = r"\x1b\[(\d+;)*([34][0-8])[;m]"


def assert_restored(console):
    console.wait_until(lambda _: console.variable("alternate_on") == "0", "the normal screen")
    console.wait_for(SHELL_PROMPT)
    assert (console.variable("mouse_any_flag"), console.variable("cursor_flag")) == ("0", "1")
    # With paste mode still on, the brackets would spoil this command.
    console.paste("stty -a | grep -c -w -e -icanon -e -echo -e -isig | sed s/^/raw=/\n")
    console.wait_for("raw=0")


@pytest.mark.parametrize("keys", ["/quit\r", "/exit\r", "/bye\r", "\x04"])
def test_quitting_restores_the_terminal(console, keys):
    console.enter("endless", "tock")
    console.type(keys)
    assert_restored(console)
    assert "stoker:" not in console.screen()


def test_quitting_is_status_0(console):
    console.enter("/quit", SHELL_PROMPT)
    console.enter("echo status=$?", "status=0")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGSEGV", "SIGABRT"])
def test_a_signal_restores_the_terminal(shell, reciter, name):
    console = shell()
    # Bash itself mends the modes after a job that a signal ended, so a wrapper looks first.
    wrapper = (
        f"ulimit -c 0; {STOKER} {reciter}; echo ended=$?; stty -a | grep -c -w -e -icanon | sed s/^/cooked=/"
    )
    console.enter(f"sh -c '{wrapper}'", "is ready")
    (pid,) = console.children(console.pid)
    os.kill(pid, signal.Signals[name])
    console.wait_for(f"ended={128 + signal.Signals[name]}", "cooked=0")
    assert_restored(console)


def test_ctrl_z_and_back(console):
    console.ask("Hi")
    console.type("a draft")
    console.press("C-z")
    console.wait_for("Stopped")
    assert_restored(console)
    console.enter("fg", "red green blue")
    console.paste(" goes\ron")
    console.wait_for("❯ a draft goes\n   on")


def test_resizing_during_a_reply_keeps_the_draft_and_the_place(start):
    def chat_rows(screen):
        return [row[:78].rstrip() for row in screen.splitlines()[2:36]]

    console = start(size=(120, 40))
    console.ask("numbers")
    console.enter("endless", "tock")
    console.press("Home", "PageDown")
    console.type("my draft")
    before = chat_rows(console.wait_for("more below", "❯ my draft", "line 40"))
    console.resize(20, 5)
    assert before[0].strip() in console.wait_until(
        lambda screen: len(screen.splitlines()) == 5 and "❯ my draft" in screen and "line" in screen,
        "the small screen",
    )
    console.resize(120, 40)
    assert chat_rows(console.wait_for("❯ my draft", "^C stop", "scheduler")) == before


@pytest.mark.parametrize("size", [(80, 24), (200, 60), (20, 5), (2, 1)], ids=str)
def test_every_view_lives_at_any_size(start, size):
    console = start()
    console.ask("markdown")
    console.enter("/load-test 3", "load test")
    console.resize(*size)
    views = {"\x1bOQ": "scheduler", "\x1bOR": "models", "\x1bOP": "help", "/probs\r": "probabilities"}
    views |= {"/prompt\r": "prompt", "/resume\r": "saved conv", "\x1b/": None}
    for keys, title in views.items():
        console.type(keys)
        if size[0] >= 20:
            console.wait_for(f"╭ {title}" if title else "❯ /\n")
    console.resize(100, 40)
    console.wait_for("make the last reply again")


def test_the_pane_follows_the_width_and_f4(start):
    console = start(size=(80, 24))
    assert "scheduler" not in console.wait_for("0 running · 0 waiting")
    console.press("F4")
    console.wait_for("scheduler", "KV cache")


def test_no_color(start):
    console = start(env={"NO_COLOR": "1"}, size=(120, 50))
    console.ask("markdown")
    assert not re.search(COLOUR, console.screen(styled=True))


@pytest.mark.parametrize(("flags", "env"), [(["--ascii"], {}), ([], {"LANG": "C"})], ids=["flag", "locale"])
def test_ascii(start, flags, env):
    console = start(*flags, env=env, size=(120, 50))
    assert console.screen().isascii()
    assert console.ask("markdown", "| pear |    7 |").isascii()
    for key, title in [("F2", "latency"), ("F3", "suggested"), ("F1", "Saved conversations")]:
        console.press(key)
        assert console.wait_for(title).isascii()


@pytest.mark.parametrize("name", ["xterm", "screen", "vt100", "linux", "unheard-of"])
def test_other_terminal_types(shell, reciter, name):
    console = shell()
    console.enter(f"TERM={name} {STOKER} {reciter}", "is ready")
    console.enter("Hi", "red green blue")


def test_a_dumb_terminal_is_told_what_to_do(shell, reciter):
    shell().enter(f"TERM=dumb {STOKER} {reciter}", "use `stoker run`")


def test_the_background_chooses_the_palette(shell, reciter):
    def wait_for_accent(colour):
        console.wait_until(lambda _: f"38;5;{colour}m" in console.screen(styled=True), f"colour {colour}")

    console = shell(env={"COLORFGBG": "0;15"}).start(reciter, *FLAGS)
    wait_for_accent(166)
    console.write(b"\x1b]11;rgb:1e1e/1e1e/2e2e\x1b\\")
    wait_for_accent(215)
    console.write(b"\x1b]11;rgb:ff/ff/ee\x07")
    wait_for_accent(166)
    console.wait_draft("")


def test_run_shields_a_terminal_from_control_bytes(shell, reciter):
    shell().enter(f"{STOKER} run {reciter} controls", "safe ␛]0;hacked␇")
