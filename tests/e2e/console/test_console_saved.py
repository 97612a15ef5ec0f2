"""Saved conversations: nothing is lost."""

import json
import os
import signal

from console_driver import FLAGS
from terminal import SHELL_PROMPT

COLOURS = ("assistant", "red green blue")


def resume_latest(start):
    console = start("--resume", until="saved conversations")
    console.enter("", "resumed")
    console.wait_for(" stoker  reciter")
    return console


def test_the_file_is_a_private_log_of_openai_messages(start):
    console = start("--system", "Be brief")
    assert console.saved_files() == []
    console.ask("a thought")
    (path,) = console.saved_files()
    header, system, user, *_, reply = map(json.loads, path.read_text().splitlines())
    assert (header["format"], header["version"]) == ("stoker-conversation", 1)
    assert system == {"role": "system", "content": "Be brief"}
    assert (user["role"], user["content"]) == ("user", "a thought")
    assert (reply["role"], reply["content"].strip(), reply["reasoning_content"]) == (
        "assistant",
        "So five",
        "One two three four",
    )
    assert path.stat().st_mode & 0o077 == path.parent.stat().st_mode & 0o077 == 0


def test_a_kill_in_mid_reply_keeps_the_turns_and_the_reply_so_far(console, start):
    console.ask("Hi")
    console.enter("endless", "tock")
    (path,) = console.saved_files()
    console.wait_until(lambda _: b"tock" in path.read_bytes(), "the reply to be stored")
    os.kill(console.pid, signal.SIGKILL)
    resumed = resume_latest(start)
    resumed.wait_for("unfinished; /continue goes on")
    *earlier, (_, cut) = resumed.messages()
    assert earlier == [("user", "Hi"), COLOURS, ("user", "endless")]
    assert cut.startswith("tick tock")


def test_a_torn_last_line_is_passed_over_and_written_past(console, start):
    console.ask("Hi")
    console.enter("/quit", SHELL_PROMPT)
    (path,) = console.saved_files()
    path.write_bytes(path.read_bytes() + b'{"role": "user", "content": "caf\xc3')
    resumed = resume_latest(start)
    resumed.wait_for("passed over 1 damaged line")
    resumed.ask("After")
    resumed.enter("/quit", SHELL_PROMPT)
    assert console.saved_files() == [path]
    assert resume_latest(start).messages() == [("user", "Hi"), COLOURS, ("user", "After"), COLOURS]


def test_two_consoles_on_one_conversation(console, start):
    console.ask("Shared")
    other = resume_latest(start)
    other.wait_for("as a copy")
    other.ask("Theirs")
    console.ask("Ours")
    texts = [path.read_text() for path in console.saved_files()]
    assert sorted(("Shared" in text, "Ours" in text, "Theirs" in text) for text in texts) == [
        (True, False, True),
        (True, True, False),
    ]


def test_resume_searches_all_that_was_said(console):
    console.enter("/resume", "none yet")
    console.press("C-c")
    for text in ("a thought on pears", "about plums"):
        console.ask(text)
        console.enter("/new")
    console.enter("/resume", "2 of 2")
    console.type("FIVE pea")
    assert "plums" not in console.wait_for("1 of 2", "a thought on pears")
    console.enter("", "So five")


def test_save_and_load_by_name_and_by_path(console, tmp_path):
    console.ask("Hi")
    console.enter("/save", "saved as it happens")
    console.enter("/save my trip", 'saved as "my trip"')
    console.enter("/save ./copy", "wrote ./copy.jsonl")
    for source, how in [("my trip", "resumed"), ("copy.jsonl", "loaded")]:
        console.enter("/new", "a new conversation")
        console.enter(f"/load {source}", f"{how}: 2 messages")
        assert console.messages() == [("user", "Hi"), COLOURS]
    console.enter("/load other", 'no conversation is named "other"')


def test_export_and_import(console, tmp_path):
    console.enter("/export", "the conversation is empty")
    console.enter("/system Be brief")
    console.ask("a thought")
    console.enter("/export chat.md", "wrote chat.md")
    markdown = (tmp_path / "chat.md").read_text()
    assert "## You\n\na thought\n" in markdown and "So five" in markdown and "One two" in markdown
    console.enter("/export chat.md", "chat.md already exists")
    messages = console.messages()
    console.enter("/undo", "took back")
    console.enter("/system off")
    console.enter("/load export0.json", "loaded: 2 messages")
    assert console.messages() == messages


def test_a_file_that_cannot_be_loaded_changes_nothing(console, tmp_path):
    console.ask("Hi")
    for text, message in [
        ('{"format": "stoker-conversation", "version": 2}\n', "a newer stoker wrote it"),
        ('[{"role": "tool", "content": "7"}]', "message 1 is not"),
        ("words", "neither a saved"),
    ]:
        (tmp_path / "bad.json").write_text(text)
        console.enter("/load bad.json", message)
    assert console.messages() == [("user", "Hi"), COLOURS]


def test_a_failure_to_save_is_said_and_then_made_good(shell, reciter, tmp_path):
    (tmp_path / "data").touch()
    console = shell().start(reciter, *FLAGS)
    console.enter("Hi")
    console.wait_for("this conversation is not being saved", "first in")
    (tmp_path / "data").unlink()
    console.ask("Again")
    (path,) = console.saved_files()
    assert '"Hi"' in path.read_text()
