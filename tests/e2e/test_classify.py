"""`stoker classify`."""

import csv
import io
import json
import os
import pty
import re
import subprocess

import pytest
from drivers import CORPUS, NO_CORPUS
from pictures import image_part, noise, saved, square
from seer import FLAGS
from serving import STOKER, Server, watch_peak_bytes

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LABELS = ["warm", "cold", "in between"]


@pytest.fixture
def run(tmp_path):
    def run_stoker(*arguments, piped="", status=0):
        result = subprocess.run(
            [STOKER, "classify", *arguments], cwd=tmp_path, input=piped.encode(), capture_output=True
        )
        assert result.returncode == status, result.stderr
        assert b"\x1b" not in result.stderr
        return (result.stdout or result.stderr).decode()

    return run_stoker


@pytest.fixture
def classify(run, seer_folder):
    return lambda *arguments, **options: run(
        seer_folder, *FLAGS, "--labels", " , ".join(LABELS), *arguments, **options
    )


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_images_texts_and_both_give_what_the_route_does(classify, serve, seer_folder, tmp_path):
    server = serve(seer_folder, *FLAGS)
    (tmp_path / "red.png").write_bytes(square("red"))
    (tmp_path / "note.txt").write_text("Sunny", "utf-16")
    image, text = image_part(square("red")), {"type": "text", "text": "Sunny"}
    cases = [
        ("red.png", ["red.png"], [image]),
        ("red.png", ["red.png", "--text", "Sunny"], [image, text]),
        ("note.txt", ["note.txt"], [text]),
        ("Sunny", ["--text", "Sunny"], [text]),
        ("-", [], [text]),
    ]
    for name, arguments, content in cases:
        (row,) = rows_of(classify(*arguments, "--prompt", "How warm?", "--json", piped="Sunny"))
        messages = [{"role": "user", "content": content}]
        (item,) = server.post("/classify", messages=messages, labels=LABELS, instruction="How warm?")["data"]
        assert (row["input"], row["label"], list(row["probs"])) == (name, item["label"], LABELS)
        assert list(row["probs"].values()) == pytest.approx(item["probs"], rel=1e-4)


def test_a_folder_gives_its_images_in_order_and_a_bad_file_is_one_row(classify, tmp_path):
    folder = tmp_path / "my café"
    for name in ["10.png", "9.PNG", "inner/plain", ".hidden/a.png"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(square("red"))
    (folder / "cut.png").write_bytes(square("red")[:60])
    (folder / "empty.jpg").touch()
    (folder / "gone.png").symlink_to("nowhere")
    (folder / "inner/loop").symlink_to(folder)
    (folder / "notes.txt").write_text("not an input")
    os.mkfifo(folder / "pipe.png")
    rows = rows_of(classify(folder.name, "missing", "--json", status=1))
    names = ["9.PNG", "10.png", "cut.png", "empty.jpg", "gone.png", "inner/plain", "pipe.png"]
    assert [row["input"] for row in rows] == [*(f"my café/{name}" for name in names), "missing"]
    assert [index for index, row in enumerate(rows) if "error" not in row] == [0, 1, 5]
    assert rows[2]["error"].startswith("a damaged PNG") and "no file" in rows[-1]["error"]


def test_csv_is_safe_in_a_spreadsheet_and_the_table_in_a_terminal(run, seer_folder, tmp_path):
    names = ['=1+1,"a".png', "@b\n.png", "+c\x1b[2J.png", os.fsdecode(b"\xff.png")]
    for name in names:
        (tmp_path / name).write_bytes(square("red"))
    command = [seer_folder, *FLAGS, "--labels=-1,=2", *names, "=none.png"]
    header, *rows, failed = csv.reader(io.StringIO(run(*command, "--csv", status=1)))
    assert header == ["input", "label", "'-1", "'=2", "error"]
    assert [row[0] for row in rows] == [*(f"'{name}" for name in names[:3]), "\ufffd.png"]
    assert all(
        row[1] in header[2:4] and float(row[2]) + float(row[3]) == pytest.approx(1, abs=2e-6) for row in rows
    )
    assert failed == ["'=none.png", "", "", "", "there is no file =none.png"]
    table = run(*command, status=1).splitlines()
    assert table[0].split() == ["INPUT", "LABEL", "-1", "=2"] and len(table) == 6
    assert re.fullmatch(r"\+c␛\[2J\.png +(-1|=2) +[01]\.\d{3}  [01]\.\d{3}", table[3])
    assert len({len(line) for line in table[:5]}) == 1
    assert rows_of(run(*command, "--json", status=1))[3]["input"] == "\ufffd.png"


def test_a_model_with_its_own_head_classifies_lines(run):
    piped = "\ufeffI loved it.\r\n\r\nIt was dreadful.\r\n" + "fine " * 600
    command = [SENTIMENT, "--device=cpu", "--lines", "--json"]
    good, bad, long = rows_of(run(*command, piped=piped, status=1))
    assert (good["input"], good["label"], bad["label"]) == ("I loved it.", "POSITIVE", "NEGATIVE")
    assert "context length" in long["error"]
    assert "probs" in rows_of(run(*command, "--truncate-prompt-tokens=-1", piped=piped))[2]


def test_classes_of_one_name_are_added_up(run):
    names = json.dumps({"id2label": {"0": "crane", "1": "crane"}})
    (row,) = rows_of(run(SENTIMENT, "--device=cpu", "--hf-overrides", names, "--text=Dreadful.", "--json"))
    assert row["probs"] == {"crane": pytest.approx(1)}


def test_wrong_usage_and_the_wrong_model_are_explained(run, seer_folder, puppet_folder, tmp_path):
    (tmp_path / "red.png").write_bytes(square("red"))
    (tmp_path / "bare").mkdir()
    for flags, cause in [
        (["--labels=a"], "two labels"),
        (["--labels=a,,b"], "label 2 is empty"),
        (["--labels=a, a"], "twice"),
        (["--labels=a,b", "--csv", "--json"], "not both"),
        (["--prompt=Why?"], "--labels"),
    ]:
        assert cause in run(seer_folder, "red.png", *flags, status=2)
    assert "name some with --labels" in run(puppet_folder, "--text=a", status=1)
    assert "takes no images" in run(puppet_folder, "red.png", "--labels=a,b", status=1)
    assert "has no files" in run(puppet_folder, "bare", "--labels=a,b", status=1)


def test_ten_times_the_images_take_no_more_memory(seer_folder, tmp_path):
    def measure(count):
        folder = tmp_path / str(count)
        folder.mkdir()
        for index in range(count):
            picture.putpixel((0, 0), (index % 256, index // 256, 0))
            (folder / f"{index}.png").write_bytes(saved(picture, compress_level=0))
        command = [STOKER, "classify", seer_folder, folder, *FLAGS, "--labels=a,b", "--kv-cache-tokens=4096"]
        with (
            open(tmp_path / "out", "w") as out,
            subprocess.Popen([*command, "--json"], stdout=out) as process,
        ):
            peak = watch_peak_bytes(process)
        assert (process.returncode, len(rows_of((tmp_path / "out").read_text()))) == (0, count)
        return peak

    picture = noise(128, 128)
    assert measure(1000) < measure(100) + 900 * len(saved(picture)) / 4


def test_a_terminal_gets_a_progress_bar_and_the_output_stays_clean(seer_folder, tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.png").write_bytes(square("red"))
    screen, terminal = pty.openpty()
    command = [STOKER, "classify", seer_folder, tmp_path, *FLAGS, "--labels=a,b", "--json"]
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    )
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert re.search(rb"classifying \[[#-]+\] +\d+% of 3", shown.read(1 << 16))
    assert len(rows_of(result.stdout.decode())) == 3


PHOTOS = {
    "brick.png": "brick wall",
    "cat.png": "cat",
    "coffee.png": "coffee",
    "coins.png": "coins",
    "flower.jpg": "flower",
    "rocket.jpg": "rocket",
}
SMALL_VISION_MODEL = ["smolvlm-256m", "--device=cpu", '--mm-processor-kwargs={"size": {"longest_edge": 512}}']


@pytest.mark.skipif(not CORPUS.is_dir(), reason=NO_CORPUS)
def test_a_real_model_classifies_the_photos(run):
    rows = rows_of(
        run(*SMALL_VISION_MODEL, CORPUS / "images/photos", "--labels", ",".join(PHOTOS.values()), "--json")
    )
    assert sum(row["label"] == label for row, label in zip(rows, PHOTOS.values(), strict=True)) >= 5, rows


@pytest.mark.skipif(not CORPUS.is_dir(), reason=NO_CORPUS)
def test_a_real_model_describes_the_photos():
    photos = list(csv.DictReader(io.StringIO((CORPUS / "images/photos.tsv").read_text()), delimiter="\t"))
    assert len(photos) == 6
    with Server(*SMALL_VISION_MODEL) as server:
        for photo in photos:
            parts = [
                image_part((CORPUS / "images" / photo["file"]).read_bytes()),
                {"type": "text", "text": "What is in this picture?"},
            ]
            reply = server.post(
                "/v1/chat/completions",
                messages=[{"role": "user", "content": parts}],
                temperature=0,
                max_tokens=40,
            )
            words = re.findall(r"\w+", reply["choices"][0]["message"]["content"].lower())
            assert {*words, *(word.removesuffix("s") for word in words)} & set(
                photo["accepted_words"].split(",")
            ), words
