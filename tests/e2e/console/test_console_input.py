"""Typing at the console, under tmux."""

import pytest
from console_driver import FLAGS
from serving import wait_until
from terminal import SHELL_PROMPT

COMMANDS = """/help /model /models /pull /unload /system /set /show /file /think /regen /continue /edit /undo
/branch /probs /prompt /copy /new /save /load /resume /export /stats /load-test /http /clear /quit /find"""


def sent_text(console):
    console.ask("")
    return [text for role, text in console.messages() if role == "user"][-1]


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"], ids=["LF", "CR", "CRLF"])
def test_a_paste_is_one_unsent_message(console, end):
    console.paste(end.join(["/quit now", "\tsecond é", "third", ""]))
    screen = console.wait_for("❯ /quit now", "       second é", "   third")
    assert "▌" not in screen
    assert sent_text(console) == "/quit now\n\tsecond é\nthird\n"


def test_a_large_paste_is_whole(console):
    text = "".join(f"row {number} 海\n" for number in range(600))
    console.paste(text)
    console.wait_for("row 599 海")
    assert sent_text(console) == text


def test_a_draft_of_several_lines(console):
    console.ask("earlier")
    console.type("one\ntwo")
    console.press("M-Enter")
    console.type("three")
    console.press("Up", "Up", "Down")
    console.type("!")
    console.wait_for("❯ one\n   two!\n   three\n")
    console.press("Up", "Up")
    console.wait_draft("earlier")
    console.press("Down")
    assert sent_text(console) == "one\ntwo!\nthree"


def test_readline_keys_and_unknown_sequences(console):
    console.type("alpha beta gamma")
    console.press("C-w", "Home", "DC", "M-f", "F9", "S-PageUp", "C-y", "Escape")
    console.wait_draft("lphagamma beta")
    console.write(b"\xff\x1b[<0;3;3M\x1b[<0;3;3m")
    console.press("End")
    console.type("z")
    console.wait_draft("lphagamma beta z")


def test_the_inputrc_is_read(start, tmp_path):
    (tmp_path / "inputrc").write_text(
        'set editing-mode vi\nset keymap vi-insert\n$if stoker\n"\\C-t": "from inputrc"\n$endif\n'
    )
    console = start()
    console.press("C-t")
    console.wait_draft("from inputrc")
    column, row = console.cursor()
    console.press("Escape")
    console.wait_until(lambda _: console.cursor() == (column - 1, row), "command mode")
    console.type("0dw")
    console.wait_draft("inputrc")


def test_history_lasts_and_is_searched(console, reciter):
    console.type("naïve 海風\nsecond line")
    console.ask("")
    console.ask("later")
    console.enter("/quit", SHELL_PROMPT)
    console.start(reciter, *FLAGS)
    console.press("C-r")
    console.type("ïve 海")
    console.wait_for("(reverse-i-search)`ïve 海': naïve 海風")
    console.press("C-g")
    console.wait_draft("")
    console.press("C-r")
    console.type("海")
    console.press("C-c")
    console.wait_gone("i-search")
    console.press("C-r")
    console.type("海")
    assert sent_text(console) == "naïve 海風\nsecond line"
    assert (console.home / "state/stoker/history.jsonl").stat().st_mode & 0o077 == 0


def test_the_editor_gets_the_draft(start):
    console = start(env={"EDITOR": "sed -i 's/cat/dog\\nbird/'"})
    console.type("a cat")
    console.press("C-g")
    console.wait_for("❯ a dog\n   bird\n")
    console.paste("\npasted")
    assert sent_text(console) == "a dog\nbird\npasted"


def test_a_failing_editor_leaves_the_draft(start):
    console = start(env={"EDITOR": "false"})
    console.type("kept")
    console.press("C-g")
    console.wait_for("the editor failed", "❯ kept")


def test_a_reply_is_saved_while_the_editor_is_open(start, tmp_path):
    editor = tmp_path / "editor"
    editor.write_text('echo editor is open; read line; echo "$line" > "$1"')
    console = start(env={"EDITOR": f"sh {editor}"})
    console.enter("endless", "tock")
    console.press("C-g")
    console.wait_for("editor is open")
    (saved,) = console.saved_files()
    size = saved.stat().st_size
    wait_until(lambda: saved.stat().st_size > size, "more of the reply")
    console.enter("edited")
    console.wait_draft("edited")


def test_enter_runs_the_only_command_in_the_menu(console):
    console.enter("/sta", "0 done, 0 running")
    console.enter("/re", "there is no command /re")


def test_completion_has_a_menu(console, tmp_path):
    console.type("/re")
    console.wait_for("make the last reply again", "search the saved conversations")
    console.press("Tab")
    console.wait_draft("/regen")
    console.press("Tab")
    console.wait_draft("/resume")
    console.press("BTab")
    console.wait_draft("/regen")
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/one.txt").touch()
    for typed, completed in [
        ("/sy\t", "/system"),
        ("/set temp\t", "/set temperature"),
        ("/model qwen3-8\t", "/model qwen3-8b"),
        ("/think sh\t", "/think show"),
        ("/file fo\t\t", "/file folder/one.txt"),
    ]:
        console.press("C-u")
        console.type(typed)
        console.wait_draft(completed)


def test_help_lists_every_command(start):
    screen = start(size=(100, 60)).enter("/help", "Alt-Enter")
    assert [name for name in COMMANDS.split() if f"│ {name} " not in screen] == []


def test_slashes(console):
    console.enter("/modle", "did you mean /model?")
    console.enter("/undo twice", "/undo takes nothing after it")
    console.enter("/file", "/file needs PATH")
    console.ask("/usr/bin is a folder")
    console.ask("//help is a command")
    assert [text for _, text in console.messages()[::2]] == ["/usr/bin is a folder", "/help is a command"]


def test_ctrl_c_just_after_a_reply_loses_nothing(console):
    console.type("Hi\rmy next thought")
    console.wait_for("first in")
    console.press("C-c")
    if (
        "cleared" in console.wait_match("already ended|cleared")[0]
    ):  # on a machine too slow to be "just after"
        console.press("Up")
    console.wait_draft("my next thought")
    console.press("C-c", "C-c", "C-c")
    console.wait_for("Ctrl-D quits", "red green blue")
    console.press("Up")
    console.wait_draft("my next thought")


def test_wide_characters_at_the_right_edge(start):
    console = start(size=(40, 12), until="❯")
    filler = "x" * 33  # a line holds 36 cells
    console.type(filler + "海風🦩é")
    console.wait_for(f" ❯ {filler}海\n   風🦩é\n")
    console.wait_until(lambda _: console.cursor() == (8, 10), "the cursor")
    for rest, column in [("海\n   風🦩\n", 7), ("海\n   風\n", 5), ("海\n", 38), ("\n", 36)]:
        console.press("BSpace")
        console.wait_for(f" ❯ {filler}{rest} ")
        console.wait_until(lambda _, column=column: console.cursor() == (column, 10), "the cursor")


def test_control_bytes_are_harmless(console, tmp_path):
    title = console.variable("pane_title")
    console.ask("controls", "safe ␛]0;hacked␇ ␛[2J\ufffd31m end")
    (tmp_path / "bad\x1b]0;name\x07.txt").write_text("text")
    console.type("/file ba")
    console.wait_for("bad␛]0;name␇.txt")
    console.enter("\t", "+ [bad␛]0;name␇.txt]")
    assert console.variable("pane_title") == title
