"""Images and /classify in the console, with the tiny model of seer.py."""

import json
import re

import pytest
from pictures import image_part, saved, square
from PIL import Image
from seer import FLAGS
from terminal import SHELL_PROMPT

BAR = r"^ +(\S.*?) +([█░]+) +(\d+\.\d)%$"


def flag_picture():
    """Red over blue."""
    picture = Image.new("RGB", (60, 40), "red")
    picture.paste("blue", (0, 20, 60, 40))
    return saved(picture)


FLAG = flag_picture()


@pytest.fixture
def see(shell, seer_folder, tmp_path):
    (tmp_path / "my flag.png").write_bytes(FLAG)
    (tmp_path / "green.png").write_bytes(square("green"))

    def start(*flags, until="is ready", **options):
        return shell(**options).start(seer_folder, *FLAGS, "--max-tokens", 3, *flags, until=until)

    return start


def asked(text, *images):
    return ("user", [*map(image_part, images), *([{"type": "text", "text": text}] if text else [])])


def test_an_image_is_completed_previewed_and_sent(see, tmp_path):
    (tmp_path / "my notes.txt").write_text("no image")
    console = see()
    console.type("/image my\t")
    console.wait_draft("/image my flag.png")
    console.enter("", "+ [my flag.png 60x40]")
    rows = [line for line in console.screen(styled=True).splitlines() if "▀▀" in line]
    assert len(rows) == 10 and rows[0].count("▀") == 30
    assert "38;5;196m" in rows[0] and "48;5;196m" in rows[0] and "48;5;21m" in rows[-1]
    screen = console.ask("What is it?", "▌ [my flag.png 60x40]")
    assert "+ [" not in screen and screen.count("▌ ▀") == 10
    console.ask("And now?")
    assert console.messages()[::2] == [asked("What is it?", FLAG), ("user", "And now?")]
    console.enter("/stats", "1 tile encoded")
    for size in [(20, 5), (12, 30), (100, 40)]:
        console.resize(*size)
    console.wait_for("1 tile encoded")


def test_without_colours_the_preview_is_text(see):
    console = see("--image", "my flag.png", env={"NO_COLOR": "1"})
    shades = re.findall(r"^ \+ (\S)\1{29}$", console.wait_for("[my flag.png 60x40]"), re.M)
    assert (shades[0], shades[-1]) == (":", ".")


def test_a_dropped_file_is_attached_however_the_terminal_writes_it(see, tmp_path):
    console = see()
    path = tmp_path / "my flag.png"
    for dropped in [f"'{path}' ", str(path).replace(" ", "\\ "), path.as_uri() + "\r\n", str(path)]:
        console.paste(dropped)
        console.wait_for("+ [my flag.png")
        console.wait_draft("")
        console.enter("/image off")
        console.wait_gone("+ [my flag.png")
    console.ask(f"Compare '{path}' with {tmp_path}/green.png")
    console.enter(f"{tmp_path}/green.png", "+ [green.png")
    console.ask("")
    assert console.messages()[::2] == [
        asked("Compare with", FLAG, square("green")),
        asked("", square("green")),
    ]


def test_images_are_kept_with_the_conversation(see, tmp_path):
    console = see("--image", "my flag.png")
    console.ask("Look")
    console.enter("/export talk.md", "wrote talk.md")
    assert image_part(FLAG)["image_url"]["url"] in (tmp_path / "talk.md").read_text()
    console.enter("/quit", SHELL_PROMPT)
    (tmp_path / "my flag.png").unlink()
    resumed = see("--resume", until="saved conversations")
    resumed.enter("", "▌ [my flag.png 60x40]")
    resumed.wait_for(" stoker  seer")
    resumed.enter("/edit", "+ [my flag.png 60x40]")
    resumed.ask(" again")
    assert resumed.messages()[0] == asked("Look again", FLAG)
    resumed.enter("/new", "a new conversation")
    resumed.enter("/load export0.json", "▌ [image 60x40]")


def test_a_bad_image_and_a_blind_model_lose_nothing(see, reciter, tmp_path):
    (tmp_path / "cut.png").write_bytes(FLAG[:70])
    console = see()
    console.enter("/image none.png", "there is no file none.png")
    assert "+ [" not in console.enter("/image cut.png", "cut.png: ")
    console.enter("/file green.png", "+ [green.png")
    console.ask("Look")
    console.enter("/image green.png", "+ [green.png")
    console.enter(f"/model {reciter}", "reciter is ready")
    console.enter("Again", "reciter takes no images")
    console.wait_draft("Again")
    console.wait_for("+ [green.png")
    console.press("C-u")
    console.enter("/image off", "no image is attached")
    console.ask("Words alone", "left out of the prompt")


def bars(console, command, title):
    console.enter("/clear")
    console.wait_gone("%\n")
    found = re.findall(BAR, console.enter(command, "%\n"), re.M)
    console.wait_match(rf"^   {re.escape(title)}$")
    assert all(abs(bar.count("█") - float(share) / 100 * len(bar)) < 0.52 for _, bar, share in found)
    return [(label, float(share)) for label, _, share in found]


def test_classify_shows_the_routes_probabilities_as_bars(see, serve, seer_folder):
    server = serve(seer_folder, *FLAGS)

    def expected(content, **fields):
        messages = [{"role": "user", "content": content}]
        (item,) = server.post("/classify", fields, messages=messages, labels=["a b", "c d", "efg"])["data"]
        ranked = sorted(zip(item["probs"], ["a b", "c d", "efg"], strict=True), reverse=True)
        return [(label, pytest.approx(100 * share, abs=0.051)) for share, label in ranked]

    console = see()
    console.enter("/classify a,b", "nothing to classify")
    console.enter("/classify", "needs labels")
    assert bars(console, "/classify a b, c d,efg: Some: text", "Some: text") == expected("Some: text")
    console.enter("/image green.png", "+ [green.png")
    shown = bars(console, "/classify Which? a b,c d,efg", "[green.png]")
    assert shown == expected([image_part(square("green"))], instruction="Which?")
    console.enter("/image my flag.png", "+ [my flag.png 60x40]\n")
    console.ask("Look")
    assert bars(console, "/classify a b,c d,efg", "[my flag.png]") == expected([image_part(FLAG)])
    assert len(json.dumps(console.messages()).split("data:")) == 2
