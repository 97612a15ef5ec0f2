"""Chats with a real model under tmux, beside a load test, and draws two of its screens as pictures.

Usage: run screenshot docs [MODEL]
It needs the DejaVu fonts.
"""

import re
import sys
import tempfile
import time
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import terminal
from console_driver import Console
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
CELL_WIDTH, CELL_HEIGHT, FONT_SIZE, MARGIN = 14, 28, 23, 20
BACKGROUND, FOREGROUND = (24, 24, 27), (222, 222, 226)
BASIC = [
    (0, 0, 0),
    (205, 49, 49),
    (13, 188, 121),
    (229, 229, 16),
    (36, 114, 200),
    (188, 63, 188),
    (17, 168, 205),
    (229, 229, 229),
]
SHADES = {"░": 0.3, "▒": 0.55, "▓": 0.8}
DOTS = "⣀⣤⣶⣿"
SIZE = (128, 38)
QUESTIONS = [
    "Name three uses of a hash table, as a short list.",
    "Write a short Python function that counts how often each word occurs. Code only.",
]


@dataclass(frozen=True)
class Look:
    ink: Colour | None = None
    ground: Colour | None = None
    marks: frozenset[int] = frozenset()  # by their SGR codes


def palette(index: int) -> Colour:
    if index < 16:
        return BASIC[index % 8]
    if index >= 232:
        return (8 + 10 * (index - 232),) * 3
    red, green, blue = (55 + 40 * level if (level := (index - 16) // step % 6) else 0 for step in (36, 6, 1))
    return red, green, blue


def apply_codes(look: Look, codes: Iterator[int]) -> Look:
    for code in codes:
        if code in (38, 48):
            _, colour = next(codes), palette(next(codes))
            look = replace(look, ink=colour) if code == 38 else replace(look, ground=colour)
        elif code >= 40:
            look = replace(look, ground=None if code == 49 else palette(code % 10))
        elif code >= 30:
            look = replace(look, ink=None if code == 39 else palette(code % 10))
        else:
            look = replace(look, marks=look.marks | {code}) if code else Look()
    return look


def blend(ink: Colour, ground: Colour, share: float) -> Colour:
    red, green, blue = (round(a * share + b * (1 - share)) for a, b in zip(ink, ground, strict=True))
    return red, green, blue


def draw_shape(
    draw: ImageDraw.ImageDraw, character: str, x: int, y: int, ink: Colour, ground: Colour
) -> bool:
    """Draws blocks and lines to fill their cells exactly, as terminals do."""
    right, bottom = x + CELL_WIDTH - 1, y + CELL_HEIGHT - 1
    middle_x, middle_y = x + CELL_WIDTH // 2, y + CELL_HEIGHT // 2
    if "▁" <= character <= "█":
        draw.rectangle((x, bottom + 1 - CELL_HEIGHT * (ord(character) - ord("▀")) // 8, right, bottom), ink)
    elif character in "▌▎":
        draw.rectangle((x, y, x + CELL_WIDTH // (2 if character == "▌" else 4) - 1, bottom), ink)
    elif character == "━":
        draw.rectangle((x, middle_y - 2, right, middle_y + 3), ink)
    elif character in DOTS:
        for row in range(DOTS.index(character) + 1):
            for left in (x + 1, x + 1 + CELL_WIDTH // 2):
                top = bottom - 4 - row * CELL_HEIGHT // 4
                draw.ellipse((left, top, left + 3, top + 3), ink)
    elif character == "▀":
        draw.rectangle((x, y, right, middle_y - 1), ink)
    elif character in SHADES:
        draw.rectangle((x, y, right, bottom), blend(ink, ground, SHADES[character]))
    elif character in "╭╮╰╯":
        size = 2 * (CELL_WIDTH // 2)
        left = middle_x if character in "╭╰" else middle_x + 1 - size
        top = middle_y if character in "╭╮" else middle_y + 1 - size
        start = 90 * "╯╰╭╮".index(character)
        draw.arc((left, top, left + size, top + size), start, start + 90, ink, 2)
        ends = (top + size // 2, bottom) if character in "╭╮" else (y, top + size // 2)
        draw.rectangle((middle_x, ends[0], middle_x + 1, ends[1]), ink)
    elif character in "─│├┤┬┴┼":
        draw.rectangle(
            (
                middle_x if character in "│├" else x,
                middle_y,
                middle_x if character in "│┤" else right,
                middle_y + 1,
            ),
            ink,
        )
        draw.rectangle(
            (
                middle_x,
                middle_y if character in "─┬" else y,
                middle_x + 1,
                middle_y if character in "─┴" else bottom,
            ),
            ink,
        )
    else:
        return False
    return True


def render(
    styled: str, columns: int, background: Colour = BACKGROUND, foreground: Colour = FOREGROUND
) -> Image.Image:
    """Draws what `tmux capture-pane -e` printed."""
    names = ["SansMono", "SansMono-Bold", "SansMono-Oblique", "SansMono-BoldOblique", "Sans"]
    fonts = [ImageFont.truetype(f"DejaVu{name}.ttf", FONT_SIZE) for name in names]
    lines = styled.removesuffix("\n").split("\n")
    picture = Image.new(
        "RGB", (columns * CELL_WIDTH + 2 * MARGIN, len(lines) * CELL_HEIGHT + 2 * MARGIN), background
    )
    draw = ImageDraw.Draw(picture)
    look = Look()
    for row, line in enumerate(lines):
        x, y = MARGIN, MARGIN + row * CELL_HEIGHT
        for codes, character in re.findall(r"\x1b\[([\d;]*)m|(.)", line):
            if not character:
                look = apply_codes(look, (int(code or 0) for code in codes.split(";")))
                continue
            ink, ground = look.ink or foreground, look.ground or background
            ink, ground = (ground, ink) if 7 in look.marks else (ink, ground)
            ink = blend(ink, ground, 0.6) if 2 in look.marks else ink
            width = CELL_WIDTH * (2 if unicodedata.east_asian_width(character) == "W" else 1)
            draw.rectangle((x, y, x + width - 1, y + CELL_HEIGHT - 1), ground)
            font = fonts[-1 if "⠀" <= character <= "⣿" else (1 in look.marks) + 2 * (3 in look.marks)]
            if not draw_shape(draw, character, x, y, ink, ground):
                draw.text((x, y), character, ink, font)
            if 4 in look.marks:
                draw.line((x, y + CELL_HEIGHT - 3, x + width, y + CELL_HEIGHT - 3), ink)
            x += width
    return picture


def save(picture: Image.Image, path: Path) -> None:
    picture.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(path, optimize=True)


def main() -> None:
    folder, model = Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "smollm2-360m"
    terminal.TIMEOUT_S = 600
    with tempfile.TemporaryDirectory() as home, Console(Path(home), SIZE) as console:
        console.start(model, "--port", 8000, "--temperature", 0, "--kv-cache-tokens", 1024)
        console.enter("/clear")
        for question in QUESTIONS:
            console.ask(question)
        console.enter("/load-test 14")
        console.type("Now return only the ten commonest")
        styled = ""
        while not re.search(r"load-test \S*preempted", styled):
            assert "load test over" not in styled, "no request was preempted"
            time.sleep(0.05)
            styled = console.screen(styled=True)
        save(render(styled, SIZE[0]), folder / "console.png")
        console.press("F2")
        console.wait_for("workspace")
        save(render(console.screen(styled=True), SIZE[0]), folder / "console-engine.png")


if __name__ == "__main__":
    main()
