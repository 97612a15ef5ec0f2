"""The conversation in the console, under tmux."""

import base64
import json
import re

from console_driver import FINISHED
from reciter import MARKDOWN
from serving import wait_until

COLOURS = ("assistant", "red green blue")


def test_a_reply_comes_with_its_figures(console):
    screen = console.ask("Hello there, this message is longer than a block", "red green blue")
    assert re.search(
        r"4 tokens · \S+ tok/s · first in \S+ .?s queue \+ \S+ .?s prefill · 0/68 cached", screen
    )
    assert "context 72 / " in screen
    assert re.search(r"· 64/\d+ cached", console.ask("Again"))


def test_markdown_is_rendered_and_highlighted(start):
    console = start(size=(100, 50))
    screen = console.ask("markdown")
    for line in [
        "   Title",
        "   Some bold and inline text, and a link (https://example.org).",
        "   2. second",
        "      ◦ nested",
        "   ▎ quoted words",
        "   │ pear │    7 │",
        "        return a + b",
    ]:
        assert line in screen.splitlines()
    styled = console.screen(styled=True)
    assert re.search(r"\x1b\[1m(\x1b\[\d+m)*bold", styled)
    assert re.search(r"\x1b\[38;5;\d+mdef\x1b", styled)


def test_reasoning_folds(console):
    assert "One two" not in console.ask("a thought", "So five")
    console.wait_for("▸ thought for")
    console.press("C-o")
    console.wait_for("One two three four")
    console.enter("/think hide")
    console.wait_gone("One two")
    console.enter("/think off", "thinking is off")
    console.enter("/prompt", "<think></think>")
    console.press("q")
    console.enter("/think on", "thinking is on")
    console.enter("/think 2", "up to 2 tokens")
    console.enter("/think show", "shown")
    assert console.ask("another thought").count("One two three four") == 1


def test_regen_continue_edit_and_undo(console):
    console.enter("/set max-tokens 2", "max-tokens is 2")
    console.ask("Hi", "cut short")
    assert console.messages() == [("user", "Hi"), ("assistant", "red green")]
    console.enter("/set max-tokens default", "max-tokens is default")
    console.ask("/regen", "red green blue")
    assert console.messages() == [("user", "Hi"), COLOURS]

    console.enter("/set max-tokens 3", "max-tokens is 3")
    console.enter("/edit", "editing your last message")
    console.wait_draft("Hi")
    console.ask(", endless", "tick")
    cut = "tick tock\n\ntick "
    assert console.messages() == [("user", "Hi, endless"), ("assistant", cut)]
    console.ask("/continue")
    _, (_, longer) = console.messages()
    assert longer.startswith(cut.strip()) and len(longer) > len(cut)

    console.enter("/undo", "took back")
    console.wait_gone("tick")
    for command in ("/undo", "/regen", "/edit", "/branch"):
        console.enter("/clear")
        console.wait_gone("you have not sent")
        console.enter(command, "you have not sent a message yet")


def test_a_cancelled_edit_changes_nothing(console):
    console.ask("Hi")
    console.enter("/edit", "editing your last message")
    console.press("C-c", "C-c")
    console.wait_gone("editing your last message")
    console.ask("Next")
    assert console.messages() == [("user", "Hi"), COLOURS, ("user", "Next"), COLOURS]


def test_a_branch_shares_the_cache_and_keeps_the_original(console):
    first = "A first message that fills several blocks of the cache"
    console.ask(first)
    console.ask("Second")
    console.enter("/branch 1", "branched after turn 1 of 2")
    assert re.search(r"· 80/\d+ cached", console.ask("Other"))
    assert [text for role, text in console.messages() if role == "user"] == [first, "Other"]
    console.enter("/resume second", "1 of 2")
    console.enter("", "resumed")
    assert [text for role, text in console.messages() if role == "user"] == [first, "Second"]


def test_probs_shows_alternatives(console):
    console.enter("/probs", "there is no reply yet")
    console.ask("Hi")
    console.enter("/probs", "token 1 of 4")
    console.press("Right")
    console.wait_match(r'▸ " green" +100.0%')
    console.press("q")
    console.ask("anything")
    screen = console.enter("/probs", "perplexity")
    assert len(re.findall(r'"<\w+>" +7.7%', screen)) == 5  # e^4 / (6 e^4 + 378)


def test_prompt_shows_what_the_template_made(console):
    console.enter("/system Be brief.", "system prompt: Be brief.")
    console.ask("Hi")
    screen = console.enter("/prompt", "Be brief.<|im_end|>↵")
    assert "Hi<|im_end|>↵" in screen and "<|im_start|>assistant↵" in screen
    console.press("Escape")
    console.wait_gone("<|im_end|>")
    console.enter("/system off", "there is no system prompt")
    assert console.messages()[0] == ("user", "Hi")


def test_copy_takes_a_reply_or_a_code_block(console):
    console.ask("markdown")
    for command, expected in [
        ("/copy", MARKDOWN),
        ("/copy code", "echo done\n"),
        ("/copy code 1", "def add(a, b):  # sum\n    return a + b\n"),
    ]:
        console.enter(command, f"copied {len(expected)} B through tmux")
        assert console.tmux("show-buffer") == expected
    console.enter("/copy code 3", "not a number from 1 to 2")


def test_copy_falls_back_to_the_terminal(shell, reciter, tmp_path):
    console = shell()
    console.enter("unset TMUX")
    console.start(reciter).ask("Hi")
    console.tmux("pipe-pane", f"cat > {tmp_path}/sent")
    console.enter("/copy", "OSC 52")
    sent = tmp_path / "sent"
    wait_until(
        lambda: sent.exists() and b"\x1b]52;c;" + base64.b64encode(b"red green blue") in sent.read_bytes(),
        "OSC 52",
    )


def test_file_attaches_text(console, tmp_path):
    (tmp_path / "my notes.txt").write_text("café ``` ok", encoding="utf-16")
    (tmp_path / "binary").write_bytes(b"\x00\x01")
    console.enter("/file binary", "binary is not text")
    console.enter("/file missing", "there is no file missing")
    console.type("/file my\t")
    console.enter("", "+ [my notes.txt]")
    assert "café" not in console.ask("Read it", "▌ [my notes.txt]")
    assert console.messages()[0] == ("user", "my notes.txt:\n````\ncafé ``` ok\n````\n\nRead it")


def test_a_full_context_is_handled_in_the_open(start):
    console = start("--max-model-len", 256, "--system", "Keep me")
    for letter in "ABC":
        screen = console.ask(letter * 40)
    assert "turns 1 to 2 are left out of the prompt; the system prompt stays" in " ".join(screen.split())
    screen = console.enter("/prompt", "Keep me<|im_end|>")
    assert "CCCC" in screen and "BBBB" not in screen
    console.press("q")

    console.enter("D" * 300, "Please reduce the")
    console.wait_match("^ ❯ DDDD")
    console.press("C-u")
    assert len(console.messages()) == 7


def test_typing_goes_on_during_a_reply(console):
    console.enter("endless", "tock")
    console.enter("/regen", "must wait for the reply")
    console.enter("Then this", "1 waiting to be sent: Then this")
    console.press("F2")
    console.wait_match(r"console +decode")
    console.press("x", "F2")
    console.wait_for("red green blue", "stopped")


def test_ctrl_c_stops_the_reply_and_gives_back_what_waited(console):
    console.enter("endless", "tock")
    console.enter("Then this", "1 waiting")
    console.press("C-c")
    console.wait_for("stopped", FINISHED)
    console.wait_draft("Then this")


def test_scrolling_and_searching(start):
    console = start(size=(80, 24))
    assert "line 10" not in console.ask("numbers", "line 59")
    console.press("PageUp")
    assert "line 59" not in console.wait_for("more below", "line 30")
    console.write(b"\x1b[<64;5;5M" * 4)
    console.wait_for("line 12")
    console.press("Home")
    console.wait_for("Type a message")
    console.press("End")
    console.wait_for("line 59")

    console.enter("/find LINE 0", "earlier match")
    console.wait_until(
        lambda _: re.search(r"\x1b\[1;7m[^l]*line 0[^l]*9", console.screen(styled=True)), "the last match"
    )
    console.enter("")
    console.wait_until(
        lambda _: re.search(r"\x1b\[1;7m[^l]*line 0[^l]*m8", console.screen(styled=True)), "the one before"
    )
    console.enter("/find absent", '"absent" is not on the screen')


def test_new_and_clear(console):
    console.ask("Hi")
    console.enter("/clear", "the screen is cleared")
    console.wait_gone("red green")
    assert console.messages() == [("user", "Hi"), COLOURS]
    console.enter("/new", "a new conversation")
    console.ask("Fresh")
    assert console.messages() == [("user", "Fresh"), COLOURS]


def test_continue_brings_a_cleared_reply_back(start):
    console = start("--max-tokens", 3)
    console.ask("numbers", "line 02")
    console.enter("/clear", "the screen is cleared")
    console.enter("/find line", '"line" is not on the screen')
    console.ask("/continue", "line 02")


def test_a_reply_that_fills_the_context_says_so(start):
    console = start("--max-model-len", 128)
    full = "the context of 128 tokens is full"
    assert "/continue goes on" not in console.ask("endless", full)
    console.enter("/clear")
    console.wait_gone(full)
    assert "Please reduce" not in console.enter("/continue", full)
    console.ask("Hi", "red green blue")


def test_what_is_far_too_long_is_refused_before_it_is_stored(start, tmp_path):
    console = start("--max-model-len", 128)
    (tmp_path / "huge").write_text("word " * 1_400_000)
    (tmp_path / "part").write_text("word " * 600)
    console.enter("/file huge", "huge (7.0 MB) is too long for the context of 128 tokens")
    console.enter("/file part", "+ [part]")
    console.enter("/file part", "+ [part, part]")
    console.enter("Read it", "the message (6.0 kB) is too long")
    console.wait_draft("Read it")
    assert console.saved_files() == []


def test_edit_twice_attaches_the_file_once(console, tmp_path):
    (tmp_path / "notes").write_text("one copy")
    console.enter("/file notes", "+ [notes]")
    console.ask("Hi")
    for _ in range(2):
        console.press("C-u")
        console.wait_draft("")
        console.enter("/edit", "editing your last message")
        console.wait_draft("Hi")
    console.ask(" again")
    assert console.messages()[0] == ("user", "notes:\n```\none copy\n```\n\nHi again")


def test_export_knows_a_suffix_in_capitals(console, tmp_path):
    console.ask("Hi")
    console.enter("/export o.JSON", "wrote o.JSON")
    assert json.loads((tmp_path / "o.JSON").read_text())["messages"][0]["content"] == "Hi"
