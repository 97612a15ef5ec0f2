"""Models from a bucket. Every request goes to a server that the tests start."""

import json
import os
import re
import socket
import stat
import subprocess
from pathlib import Path

import pytest
from checkpoints import write_checkpoint
from parity import assert_agreement, device_flags, generate, random_prompts
from s3_server import S3Server
from serving import STOKER, Server
from werkzeug import Response

PREFIX = "team a/tiny+é=1"
MODEL = f"s3://models/{PREFIX}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("tiny"), "llama")


@pytest.fixture(scope="module")
def running(folder):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "XDG_CONFIG_HOME"):
            patch.setenv(name, os.devnull)
        patch.setenv("no_proxy", "127.0.0.1")
        server = S3Server()
        server.upload(folder, PREFIX)
        server.put(f"{PREFIX}/optimizer.pt", b"unwanted")
        server.put(f"{PREFIX}-other/model.safetensors", b"unwanted")
        yield server
        server.server.shutdown()


@pytest.fixture
def s3(running, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", running.key["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", running.key["SecretAccessKey"])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    running.disturb = lambda _, response: response
    running.seen.clear()
    return running


def stoker(*arguments, status=0):
    result = subprocess.run([STOKER, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def cached(model=MODEL):
    listed = {entry["name"]: entry["folder"] for entry in json.loads(stoker("list", "--json"))}
    return Path(listed[model]) if model in listed else None


def assert_copied(folder, model=MODEL):
    def contents(root):
        return {file.relative_to(root): file.read_bytes() for file in root.rglob("*") if file.is_file()}

    assert contents(cached(model)) == contents(folder)


def test_a_model_is_served_listed_and_removed(s3, folder, tmp_path):
    with Server(MODEL + "/", *device_flags()) as server:
        sequences, _ = generate(server, random_prompts(300, (20,)))
    assert_agreement(folder, {"from a bucket": sequences})
    assert s3.fetched() == ["config.json", "generation_config.json", "model.safetensors"]
    assert stat.S_IMODE((tmp_path / "stoker/s3").stat().st_mode) == 0o700
    stoker("show", MODEL, "--device", "cpu")
    stoker("rm", MODEL)
    assert not cached() and not s3.seen


def test_each_load_fetches_what_has_changed_or_says_that_it_cannot_ask(s3, folder, monkeypatch):
    s3.upload(folder, "changing")
    stoker("pull", "s3://models/changing")
    s3.fetched()
    s3.put("changing/generation_config.json", b'{"top_k": 7}')
    with Server("s3://models/changing", *device_flags()):
        assert s3.fetched() == ["generation_config.json"]
    assert json.loads(stoker("show", "s3://models/changing", "--json"))["sampling"]["top_k"] == 7
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with Server("s3://models/changing", *device_flags()) as server:
            assert "may be out of date" in server.log


def test_shards_and_modules_come_through_a_listing_of_many_pages(s3, tmp_path, monkeypatch):
    model = tmp_path / "model"
    (model / "1_Pooling").mkdir(parents=True)
    files = {
        "config.json": {},
        "modules.json": [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}],
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "model.safetensors.index.json": {"weight_map": {"a": "a&1.safetensors", "b": "b.safetensors"}},
        "a&1.safetensors": "first",
        "b.safetensors": "second",
    }
    for name, value in files.items():
        (model / name).write_text(json.dumps(value))
    s3.upload(model, "paged")
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    stoker("pull", "s3://models/paged")
    assert any("continuation-token" in request.args for request, _ in s3.seen)
    assert_copied(model, "s3://models/paged")


def test_a_profile_with_a_session_token(s3, folder, tmp_path, monkeypatch):
    session = s3.session["Credentials"]
    (tmp_path / "credentials").write_text(
        f"[visit]\naws_access_key_id = {session['AccessKeyId']}\n"
        f"aws_secret_access_key = {session['SecretAccessKey']}\n"
        f"aws_session_token = {session['SessionToken']}\n"
    )
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "visit")
    stoker("pull", MODEL)
    assert_copied(folder)


def cut_short(response):
    data = response.get_data()
    headers = {"Content-Length": str(len(data)), "Connection": "close"}
    return Response(iter([data[: len(data) * 3 // 5]]), response.status_code, headers)


def test_a_broken_transfer_goes_on_where_it_was(s3, folder):
    def disturb(request, response):
        return (
            cut_short(response) if request.path.endswith(".safetensors") and not request.range else response
        )

    s3.disturb = disturb
    stoker("pull", MODEL)
    assert s3.seen[-1][1] == 206
    assert_copied(folder)


def test_a_file_that_changes_meanwhile_is_not_spliced(s3, folder):
    def disturb(request, response):
        if not request.path.endswith(".safetensors") or request.range:
            return response
        s3.put("replaced/model.safetensors", bytes(len(response.get_data())))
        return cut_short(response)

    s3.upload(folder, "replaced")
    s3.disturb = disturb
    assert "it has just changed" in stoker("pull", "s3://models/replaced", status=1)
    assert not cached("s3://models/replaced")


def test_a_bucket_in_another_region_is_asked_there(s3, folder):
    def disturb(request, response):
        moved = Response(status=301, headers={"x-amz-bucket-region": "eu-west-3", "Location": "/elsewhere"})
        return response if "/eu-west-3/s3/" in request.headers["Authorization"] else moved

    s3.disturb = disturb
    stoker("pull", MODEL)
    assert_copied(folder)


@pytest.mark.parametrize(
    ("model", "variables", "cause"),
    [
        (MODEL, {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch .* check the secret key"),
        (MODEL, {"AWS_ACCESS_KEY_ID": "AKIAWRONG"}, "InvalidAccessKeyId .* check the access key"),
        (MODEL, {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "403.* set AWS_ACCESS_KEY_ID"),
        ("s3://absent/tiny", {}, "NoSuchBucket"),
        ("s3://models/absent", {}, "no files at s3://models/absent/"),
        (f"{MODEL}-other", {}, "has no config.json"),
        ("s3://", {}, "not like s3://bucket/prefix"),
        ("s3://models/" + "é" * 50, {}, "too long"),
    ],
)
def test_a_refusal_names_its_cause(model, variables, cause, s3, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    message = stoker("pull", model, status=1)
    assert re.search(cause, message) and s3.key["SecretAccessKey"] not in message
