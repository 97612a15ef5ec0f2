"""Files as editors and Windows save them, in a folder with spaces and accents, mean what plain ones do."""

import json
import os
import shutil
import subprocess

import pytest
from puppet import say
from serving import STOKER, TIMEOUT_S

FORMS = {
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: f"\n{text}\n".replace("\n", "\n \n").encode(),
    "UTF-16": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "big-endian UTF-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
# In UTF-16, the first two letters have a newline's byte in them, and the last is a pair.
WORDS = "Ċਊ café 🦩"
FLAGS = ("--device", "cpu", "--threads", "1")


class Files:
    def __init__(self, folder, model, save):
        self.folder, self.save = folder, save
        self.model = shutil.copytree(model, folder / "modèle 1")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(self.save(text))
        return path

    def run(self, command, *arguments, piped=""):
        return subprocess.run(
            [STOKER, command, self.model, *arguments, *FLAGS],
            input=self.save(piped) if piped else b"",
            env=os.environ | {"XDG_CONFIG_HOME": str(self.folder)},
            stdout=subprocess.PIPE,
            timeout=TIMEOUT_S,
            check=True,
        ).stdout


def configs(files):
    for name in ("config.json", "tokenizer.json"):
        text = json.dumps(json.loads((files.model / name).read_text()), indent=1, ensure_ascii=False)
        files.write(f"modèle 1/{name}", text)
    files.write("modèle 1/generation_config.json", '{\n"top_k": 3\n}\n')
    files.write("stoker/config.json", '{\n"max-model-len": 99\n}\n')
    shown = json.loads(files.run("show", "--json"))
    assert (shown["max_model_len"], shown["sampling"]["top_k"]) == (99, 3)
    return files.run("run", WORDS, "--seed", "1", "--max-tokens", "5")


def batch(files):
    bodies = [say("colours") | {"prompt": f"{WORDS} {index}", "echo": True} for index in range(3)]
    lines = [{"custom_id": body["prompt"], "url": "/v1/completions", "body": body} for body in bodies]
    source = files.write(
        "in put.jsonl", "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
    )
    rows = map(json.loads, files.run("batch", "-i", source, "-o", "/dev/stdout").splitlines())
    return {row["custom_id"]: row["response"]["body"]["choices"][0]["text"] for row in rows}


def labels(files):
    names = files.write("étiquettes.txt", f"red, or pink\n{WORDS}\n")
    rows = files.run("classify", "--labels-file", names, "--lines", "--json", piped=f"one\n{WORDS}\n")
    assert [list(json.loads(row)["probs"]) for row in rows.splitlines()] == [["red, or pink", WORDS]] * 2
    return rows


def prompt(files):
    return json.loads(files.run("run", "--json", "--max-tokens", "1", piped=f"{WORDS}\nand more\n"))["usage"]


# A prompt's blank lines are its own.
@pytest.mark.parametrize(
    ("use", "form"),
    [
        (use, form)
        for use in (configs, batch, labels, prompt)
        for form in FORMS
        if (use, form) != (prompt, "blank lines")
    ],
)
def test_a_saved_form_gives_the_same_result(use, form, puppet_folder, tmp_path):
    expected = use(Files(tmp_path / "plain", puppet_folder, str.encode))
    assert expected
    assert use(Files(tmp_path / "Mes données", puppet_folder, FORMS[form])) == expected
