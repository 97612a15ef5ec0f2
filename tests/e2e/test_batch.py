"""`stoker batch`."""

import json
import signal
import subprocess

import pytest
from puppet import say
from serving import STOKER, wait_until, watch_peak_bytes


def request(custom_id, url="/v1/completions", **body):
    fields = say("colours") | {"prompt": "Hi", "messages": [{"role": "user", "content": "Hi"}]} | body
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": fields})


class Batch:
    def __init__(self, folder, model):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.command = [STOKER, "batch", model, "-i", self.input, "-o", self.output, "--threads", "1"]

    def run(self, *flags):
        return subprocess.run([*self.command, *flags], capture_output=True, text=True, timeout=300)

    def rows(self):
        return [json.loads(line) for line in self.output.read_text().splitlines()]


@pytest.fixture
def batch(tmp_path, puppet_folder):
    return Batch(tmp_path, puppet_folder)


def test_each_line_gets_a_row_and_a_rerun_adds_none(batch):
    lines = [
        "\ufeff" + request("chat", "/v1/chat/completions", model="mine"),
        "",
        request('text "é"') + "\r",
        "{broken",
        request("long", prompt="x" * 5000),
        request("chat"),
        request("stream", stream=True),
        request("sleep", "/sleep"),
        request(7),
        request("huge", prompt="x" * (33 << 20)),
        request("last"),
    ]
    batch.input.write_text("\n".join(lines))
    result = batch.run("--served-model-name", "mine")
    assert (result.returncode, result.stdout) == (0, "")
    assert "3 succeeded, 7 failed" in result.stderr
    rows = {row["line"]: row for row in batch.rows()}
    assert rows[1]["response"]["body"]["choices"][0]["message"]["content"] == "red green blue"
    assert rows[3]["custom_id"] == 'text "é"' and rows[3]["response"]["status_code"] == 200
    assert (rows[11]["error"], rows[11]["response"]["body"]["choices"][0]["text"]) == (None, "red green blue")
    causes = {
        4: "JSON",
        5: "context length",
        6: "`chat`",
        7: "stream",
        8: "url",
        9: "custom_id",
        10: "32 MiB",
    }
    for line, cause in causes.items():
        assert cause in rows[line]["error"]["message"] and rows[line]["response"]["status_code"] == 400
    written = batch.output.read_bytes()
    assert "10 were done before" in batch.run().stderr
    assert batch.output.read_bytes() == written


def test_an_interrupted_run_resumes_even_after_a_torn_row(batch):
    names = [f"row {index}" for index in range(200)]
    batch.input.write_text("".join(request(name, **say("endless"), max_tokens=100) + "\n" for name in names))
    with subprocess.Popen([*batch.command, "--max-num-seqs", "1"], stderr=subprocess.PIPE) as process:
        wait_until(lambda: batch.output.exists() and batch.output.read_bytes().count(b"\n") >= 2, "two rows")
        process.send_signal(signal.SIGSTOP)
        assert "another stoker batch" in batch.run().stderr
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
        assert b"interrupted" in process.stderr.read() and process.wait() == 1
    kept = batch.rows()[:-1]
    assert len(kept) < len(names) - 1
    batch.output.write_bytes(batch.output.read_bytes()[:-20])
    assert batch.run().returncode == 0
    rows = batch.rows()
    assert rows[: len(kept)] == kept
    assert sorted(row["custom_id"] for row in rows) == sorted(names)


def test_an_output_that_holds_something_else_is_left_alone(batch):
    batch.input.write_text(request("one"))
    batch.output.write_text("my notes")
    result = batch.run()
    assert result.returncode == 1 and "choose another output" in result.stderr
    assert batch.output.read_text() == "my notes"
    assert batch.run("-o", batch.input).returncode == 1 and batch.input.read_text() == request("one")


def test_missing_files_and_a_full_disk_are_named(batch):
    assert "in.jsonl" in batch.run().stderr
    batch.input.write_text(request("one"))
    full = batch.run("-o", "/dev/full")
    assert full.returncode == 1 and "No space" in full.stderr
    assert json.loads(batch.run("-o", "/dev/stdout").stdout)["custom_id"] == "one"
    assert subprocess.run(batch.command[:3], capture_output=True).returncode == 2


def test_memory_does_not_grow_with_the_file(batch):
    def peak_bytes(count):
        batch.output.unlink(missing_ok=True)
        lines = (request(f"row {index}", max_tokens=1, user="x" * 10_000) + "\n" for index in range(count))
        batch.input.write_text("".join(lines))
        with subprocess.Popen([*batch.command, "--max-num-seqs", "8"]) as process:
            peak = watch_peak_bytes(process)
        assert (process.returncode, len(batch.rows())) == (0, count)
        return peak

    few = peak_bytes(500)
    assert peak_bytes(5000) < few + batch.input.stat().st_size / 10
