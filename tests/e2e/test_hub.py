"""Downloads, through `stoker pull`, `list` and `rm`, against a hub on loopback."""

import json
import os
import resource
import signal
import subprocess

import pytest
from mock_hub import MockHub
from serving import STOKER, wait_until

WEIGHTS = "model.safetensors"


class Client:
    def __init__(self, hub, home):
        self.hub, self.home = hub, home
        self.repository = home / "hub/models--org--model"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        self.env |= {
            "HF_HOME": str(home),
            "HF_ENDPOINT": hub.url,
            "XDG_CONFIG_HOME": str(home),
            "no_proxy": "*",
        }

    def start(self, *arguments, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([STOKER, *arguments], env=self.env, text=True, **streams, **options)

    def run(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        out, errors = process.communicate()
        assert process.returncode == status, errors
        assert "\x1b" not in errors
        return errors if status else out

    def snapshot(self):
        folder = self.repository / "snapshots" / (self.repository / "refs/main").read_text()
        files = (path for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): path.read_bytes() for path in files}

    def partial_bytes(self):
        digest = self.hub.entry(WEIGHTS)["lfs"]["oid"]
        partial = self.repository / f"blobs/{digest}.incomplete"
        return partial.stat().st_size if partial.exists() else 0

    def leave_a_partial_download(self):
        self.hub.faults = ["stall"]
        wanted = len(self.hub.files[WEIGHTS]) * 6 // 10
        process = self.start("pull", "org/model")
        wait_until(lambda: self.partial_bytes() == wanted, "60% of the weights")
        process.kill()
        process.communicate()
        return wanted


@pytest.fixture
def client(puppet_folder, tmp_path):
    with MockHub({path.name: path.read_bytes() for path in puppet_folder.iterdir()}) as hub:
        yield Client(hub, tmp_path)


def test_a_mirror_may_list_files_only_by_the_revisions_name(client):
    client.hub.listed_as = "v1"
    assert "does not offer org/model (HTTP 404)" in client.run("pull", "org/model", status=1)
    client.hub.listed_as = "main"
    client.run("pull", "org/model")
    assert client.snapshot() == client.hub.files


def test_a_pull_fills_the_standard_cache_with_only_what_is_needed(client):
    from huggingface_hub import scan_cache_dir, try_to_load_from_cache

    needed = dict(client.hub.files)
    client.hub.files |= {"pytorch_model.bin": b"pickle", "stray.safetensors": b"stray", "README.md": b"Hi"}
    client.run("pull", "org/model")
    assert client.snapshot() == needed
    assert try_to_load_from_cache("org/model", WEIGHTS, cache_dir=client.home / "hub")
    assert not scan_cache_dir(client.home / "hub").warnings


def test_a_tiktoken_file_is_pulled_in_place_of_tokenizer_json(client):
    del client.hub.files["tokenizer.json"]
    client.hub.files["tiktoken.model"] = b"IQ== 0\n"
    client.run("pull", "org/model")
    assert client.snapshot() == client.hub.files


def test_modules_are_fetched_with_their_folders_even_if_another_program_left_them_out(client):
    classes = {"": "Transformer", "1_Pooling": "Pooling", "2 Dense": "Dense", "3_Normalize": "Normalize"}
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{name}"} for path, name in classes.items()
    ]
    client.hub.files |= {
        "modules.json": json.dumps(modules).encode(),
        "1_Pooling/config.json": b'{"pooling_mode": "mean"}',
        "2 Dense/config.json": b'{"in_features": 0}',
        "2 Dense/model.safetensors": b"weights",
    }
    needed = dict(client.hub.files)
    client.hub.files |= {"onnx/config.json": b"{}", "2 Dense/pytorch_model.bin": b"pickle"}
    client.run("pull", "org/model")
    assert client.snapshot() == needed
    assert json.loads(client.run("list", "--json"))[0]["task"] == "embed"

    next(client.repository.glob("snapshots/*/1_Pooling/config.json")).unlink()
    client.run("run", "org/model", "Hi", "--runner", "generate", "--max-tokens", "1")
    assert client.snapshot() == needed


def test_a_cached_model_needs_no_network(client):
    assert client.run("run", "org/model", "Hi", "--max-tokens", "1", "--json")
    client.hub.requests.clear()
    assert json.loads(client.run("show", "org/model", "--json"))["fits"]
    assert client.run("run", "org/model", "Hi", "--max-tokens", "1", "--json")
    assert client.hub.requests == []


def test_shards_are_those_of_the_index(client):
    files = client.hub.files
    files |= {"a.safetensors": files.pop(WEIGHTS), "b.safetensors": b"b"}
    files["model.safetensors.index.json"] = b'{"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}}'
    needed = dict(files)
    files["consolidated.safetensors"] = b"a second copy"
    client.run("pull", "org/model")
    assert client.snapshot() == needed


def test_an_index_cannot_lead_out_of_the_snapshot(client):
    del client.hub.files[WEIGHTS]
    client.hub.files["model.safetensors.index.json"] = b'{"weight_map": {"x": "../../escape"}}'
    assert "does not place x in a file beside it" in client.run("pull", "org/model", status=1)


@pytest.mark.parametrize("ignores_range", [False, True])
def test_a_cut_download_goes_on(client, ignores_range):
    client.hub.faults = ["cut"]
    client.hub.ignores_range = ignores_range
    client.run("pull", "org/model")
    assert client.snapshot() == client.hub.files
    ranges = [request.get("Range") for request in client.hub.large_requests()]
    assert ranges == [None, f"bytes={len(client.hub.files[WEIGHTS]) * 6 // 10}-"]


def test_a_killed_download_is_not_a_model_and_resumes(client):
    kept = client.leave_a_partial_download()
    assert "is not on this machine" in client.run("show", "org/model", status=1)
    client.run("pull", "org/model")
    assert client.snapshot() == client.hub.files
    assert client.hub.large_requests()[-1]["Range"] == f"bytes={kept}-"


def test_a_damaged_partial_file_is_fetched_again(client):
    kept = client.leave_a_partial_download()
    (partial,) = client.repository.glob("blobs/*.incomplete")
    partial.write_bytes(b"x" * kept)
    client.run("pull", "org/model")
    assert client.snapshot() == client.hub.files


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
def test_a_wrong_checksum_never_enters_the_cache(client, name):
    def spoil(entry):
        if entry["path"] == name:
            target = entry.get("lfs", entry)
            target["oid"] = "0" * len(target["oid"])

    client.hub.edit_entry = spoil
    assert f"{name} of org/model does not match its checksum" in client.run("pull", "org/model", status=1)
    assert not list(client.repository.glob(f"snapshots/*/{name}")) + list(
        client.repository.glob("blobs/0000000*")
    )


def test_space_is_checked_first(client):
    client.hub.edit_entry = lambda entry: entry.update(size=10**18) if entry["path"] == WEIGHTS else None
    assert "GB free; make room" in client.run("pull", "org/model", status=1)
    assert not any("/resolve/" in request["path"] for request in client.hub.requests)


def test_a_disk_that_fills_keeps_what_has_arrived(client):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert f"cannot write {WEIGHTS}" in client.run("pull", "org/model", status=1, preexec_fn=limit_file_size)
    assert client.partial_bytes() == 100_000
    client.run("pull", "org/model")
    assert client.snapshot() == client.hub.files


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_opens_a_gated_model_and_follows_no_redirect(client, source):
    client.hub.token = "test-token"
    assert "is gated: accept its terms" in client.run("pull", "org/model", status=1)
    if source == "file":
        (client.home / "token").write_text("test-token\n")
    else:
        client.env["HF_TOKEN"] = "test-token"
    client.run("pull", "org/model")
    (stored,) = client.hub.large_requests()
    assert "Authorization" not in stored


def test_two_pulls_at_once_fetch_the_weights_once(client):
    pulls = [client.start("pull", "org/model") for _ in range(2)]
    assert [(pull.communicate(), pull.returncode)[1] for pull in pulls] == [0, 0]
    assert client.snapshot() == client.hub.files
    assert len(client.hub.large_requests()) == 1


def test_a_pull_brings_a_model_up_to_date(client):
    client.run("pull", "org/model")
    client.hub.files["generation_config.json"] = b'{"temperature": 0.25}'
    client.run("pull", "org/model")
    assert client.snapshot() == client.hub.files
    assert len(client.hub.large_requests()) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("org/modle", "check the spelling"),
        ("org/model@v2", 'no revision "v2"'),
        ("smolm2-135m", "did you mean smollm2-135m?"),
        ("org/../model", "is not a folder, an alias, a Hugging Face id"),
        ("org/model@../x", "is not a folder, an alias, a Hugging Face id"),
        ("./nowhere", "there is no folder ./nowhere"),
    ],
)
def test_a_bad_name_is_explained(client, name, message):
    assert message in client.run("pull", name, status=1)
    assert not list(client.home.glob("hub/models--*"))


def test_pickle_weights_are_refused_unseen(client):
    client.hub.files["pytorch_model.bin"] = client.hub.files.pop(WEIGHTS)
    assert "only pickle weights (pytorch_model.bin)" in client.run("pull", "org/model", status=1)
    assert client.hub.large_requests() == []


def test_offline_means_no_request(client):
    client.env["HF_HUB_OFFLINE"] = "1"
    assert "HF_HUB_OFFLINE" in client.run("pull", "org/model", status=1)
    assert client.hub.requests == []


def test_list_and_rm(client, puppet_folder):
    (client.home / "stoker").mkdir()
    (client.home / "stoker/aliases.json").write_text('{"mine": {"id": "org/model"}}')
    client.run("pull", "mine")
    first, *suggested = json.loads(client.run("list", "--json"))
    size = sum(map(len, client.hub.files.values()))
    assert (first["name"], first["alias"], first["task"], first["bytes"]) == (
        "org/model",
        "mine",
        "generate",
        size,
    )
    assert suggested and not any(model["downloaded"] for model in suggested)
    assert client.run("list").splitlines()[1].split()[:2] == ["org/model", "mine"]

    assert "a folder of your own" in client.run("rm", puppet_folder, status=1)
    client.run("rm", "mine")
    assert not client.repository.exists()
    assert "is not on this machine" in client.run("rm", "mine", status=1)


def test_a_pinned_revision_is_listed(client):
    client.run("pull", "org/model@v1")
    assert json.loads(client.run("list", "--json"))[0]["name"] == f"org/model@{client.hub.commit}"
