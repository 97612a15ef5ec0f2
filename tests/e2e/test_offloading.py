"""Prefixes that come back from host memory and from disk, and what must keep them from coming back."""

import json
import re
import resource
import shutil
import stat
import subprocess

import pytest
import seer
import torch
from checkpoints import write_checkpoint
from draft_heads import write_eagle
from hybrid_families import write_hybrid
from parity import ON_GPU, assert_agreement, device_flags, generate, load_reference, random_prompts
from peft import LoraConfig, get_peft_model
from pictures import image_part, square
from serving import Server, wait_until

PROMPT, OTHER = random_prompts(300, (150, 200))
CACHED = 144
ENGINE = (*device_flags(), "--max-num-batched-tokens", 37, "--max-num-seqs", 2, "--kv-cache-tokens", 224)
MEMORY = ("--kv-offloading-size", 0.05)
HEAD = {"head_dim": 64}
KINDS = {
    "full": lambda folder: write_checkpoint(folder, "llama", **HEAD),
    "sliding": lambda folder: write_checkpoint(
        folder, "gemma3_text", sliding_window=20, sliding_window_pattern=2, **HEAD
    ),
    "recurrent": lambda folder: write_hybrid(folder, "qwen3_5_text"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return KINDS["full"](tmp_path_factory.mktemp("llama"))


def on_disk(folder):
    return (*ENGINE, *MEMORY, "--kv-offloading-path", folder)


def block_files(folder):
    return sorted((folder / "kv-blocks").iterdir(), key=lambda file: file.stat().st_mtime_ns)


def ask(server, prompt=PROMPT, **fields):
    (scored,), cached = generate(server, [prompt], max_tokens=6, **fields)
    return scored, cached


def ask_afresh(*arguments, **fields):
    with Server(*arguments) as server:
        return ask(server, **fields)


@pytest.mark.parametrize("kind", KINDS)
def test_an_evicted_and_a_resumed_conversation_skip_their_prefill(kind, tmp_path, serve):
    folder = KINDS[kind](tmp_path / "model")
    with Server(folder, *on_disk(tmp_path)) as server:
        cold, _ = ask(server)
        for shift in range(4):
            ask(server, OTHER[shift:])
        evicted, cached = ask(server)
        stats = server.wait_until_idle()
        assert cached == CACHED and stats["offloaded_blocks"] > stats["restored_blocks"] > 0
    resumed, cached = ask_afresh(folder, *on_disk(tmp_path), prompt=cold.tokens + OTHER[:30])
    assert cached == CACHED
    assert ON_GPU or evicted == cold
    assert_agreement(folder, {"restored": [evicted, resumed]})


def test_memory_alone_serves_preempted_requests_and_outlasts_sleep(model, serve):
    server = serve(model, *ENGINE, *MEMORY)
    prompts = [PROMPT[:80], OTHER[:80]]
    crowded, _ = generate(server, prompts, max_tokens=120)
    server.post("/sleep?level=2")
    server.post("/wake_up")
    woken, cached = ask(server, crowded[1].tokens)
    assert cached == 192
    assert_agreement(model, {"restored": [*crowded, woken]})
    server.post("/reset_prefix_cache")
    assert ask(server, crowded[0].tokens)[1] == 0


def test_a_prefix_larger_than_the_memory_streams_from_disk_to_a_model_with_a_draft(model, tmp_path):
    cold, _ = ask_afresh(model, *on_disk(tmp_path), temperature=0)
    two_blocks = 2.1 * block_files(tmp_path)[0].stat().st_size / 2**30
    draft = json.dumps({"model": str(model), "num_speculative_tokens": 2})
    flags = ("--kv-offloading-size", f"{two_blocks:.12f}", "--speculative-config", draft)
    resumed, cached = ask_afresh(model, *on_disk(tmp_path), *flags, temperature=0)
    assert cached == CACHED and (ON_GPU or resumed == cold)


def test_a_draft_head_guesses_as_it_did_before_the_restart(model, tmp_path):
    def guesses():
        with Server(*flags, "--speculative-config", json.dumps(head)) as server:
            _, cached = ask(server, temperature=0)
        return cached, dict(re.findall(r"guesses \d+ at (\S+) logprob (\S+)", server.log))

    folder = write_eagle(tmp_path / "head", model)
    head = {"method": "eagle", "model": str(folder), "adaptive": False, "log_guesses": True}
    flags = (model, *on_disk(tmp_path), "--deterministic")
    ask_afresh(*flags)
    (cold, first), (resumed, second) = guesses(), guesses()
    assert (cold, resumed) == (0, CACHED)
    places = first.keys() & second.keys()  # the first draft waits a step if the prompt's is still under way
    assert len(places) >= 3 and all(second[place] == first[place] for place in places)


def test_other_weights_settings_and_salts_miss(model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    flags = (folder, *on_disk(tmp_path))
    with Server(*flags) as server:
        assert [ask(server, cache_salt=salt)[1] for salt in (None, "a")] == [0, 0]
    with Server(*flags) as server:
        assert [ask(server, cache_salt=salt)[1] for salt in ("b", "a", None)] == [0, CACHED, CACHED]
    for change in [
        ("--dtype", "float16"),
        ("--kv-cache-dtype", "fp8"),
        ("--quantization", "fp8" if ON_GPU else "int8"),
        ("--kernels", "sm80" if ON_GPU else "portable"),
        ("--hf-overrides", '{"rms_norm_eps": 0.1}'),
        ("--load-format", "dummy"),
        ("--no-enable-prefix-caching",),
    ]:
        assert ask_afresh(*flags, *change)[1] == 0, change
    # Other weights of the same size and date, in the same inode.
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    shutil.copystat(model / weights.name, weights)
    assert ask_afresh(*flags)[1] == 0


def test_an_adapter_has_its_own_blocks_until_its_files_change(model, tmp_path):
    def write_adapter(seed):
        torch.manual_seed(seed)
        config = LoraConfig(r=16, target_modules=["k_proj"], init_lora_weights=False)
        get_peft_model(load_reference(model).cpu(), config).save_pretrained(tmp_path / "adapter")

    flags = (model, *on_disk(tmp_path), "--lora-modules", f"tuned={tmp_path / 'adapter'}")
    write_adapter(0)
    assert ask_afresh(*flags)[1] == 0
    assert [ask_afresh(*flags, model="tuned")[1] for _ in range(2)] == [0, CACHED]
    write_adapter(1)
    assert ask_afresh(*flags, model="tuned")[1] == 0


def test_another_picture_misses_from_the_picture_on(seer_folder, tmp_path):
    def cached_tokens(colour):
        text = {"type": "text", "text": "w" * 40}
        messages = [{"role": "user", "content": [text, image_part(square(colour)), text]}]
        with Server(seer_folder, *seer.FLAGS, "--kv-offloading-path", tmp_path) as server:
            usage = server.post("/v1/chat/completions", messages=messages, max_tokens=1)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached_tokens(colour) for colour in ("red", "blue", "red")] == [0, 48, 96]


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 2]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda data, _: flip(data, len(data) // 2), "does not match its checksum"),
        (lambda _, other: other, "does not match its checksum"),
        (lambda data, _: data[:-1], "cut short"),
        (lambda data, _: flip(data, 12), "format version 3, and this program reads 1"),
    ],
)
def test_a_damaged_file_is_computed_again_and_replaced(damage, complaint, model, tmp_path):
    cold, _ = ask_afresh(model, *on_disk(tmp_path))
    file, other = block_files(tmp_path)[4:6]
    file.write_bytes(damage(file.read_bytes(), other.read_bytes()))
    with Server(model, *on_disk(tmp_path)) as server:
        mended, cached = ask(server)
    assert re.search(f"{file.name}: it .*{complaint}", server.log)
    assert cached < CACHED and (ON_GPU or mended == cold)
    assert ask_afresh(model, *on_disk(tmp_path))[1] == CACHED


def test_files_are_private_versioned_bounded_and_reset(model, tmp_path, serve):
    (tmp_path / "kv-blocks").mkdir(0o777)
    (tmp_path / "kv-blocks/notes").write_text("mine")
    limit = 2**19
    with Server(model, *on_disk(tmp_path), "--kv-offloading-disk-size", limit / 2**30) as server:
        for shift in range(3):
            ask(server, OTHER[shift:])
    files = [file for file in block_files(tmp_path) if file.name != "notes"]
    assert limit / 2 < sum(file.stat().st_size for file in files) <= limit
    assert stat.S_IMODE((tmp_path / "kv-blocks").stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert {file.read_bytes()[:16] for file in files} == {b"stoker-kv\0\0\0\1\0\0\0"}
    with Server(model, *on_disk(tmp_path)) as server:
        server.post("/reset_prefix_cache")
    assert [file.name for file in block_files(tmp_path)] == ["notes"]


def test_files_that_cannot_be_written_leave_memory_working(model, tmp_path):
    with Server(model, *on_disk(tmp_path)) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
        ask(server)
        ask(server, OTHER)
        assert ask(server)[1] == CACHED
        wait_until(lambda: "kept only in memory" in server.log, "a warning")
    assert server.log.count("cannot write a block") == 1 and not block_files(tmp_path)


def test_a_full_disk_makes_room_for_newer_blocks(model, tmp_path):
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1M", "tmpfs", tmp_path], check=False)
    if mounted.returncode != 0:
        pytest.skip("this user cannot mount a small file system")
    try:
        with Server(model, *on_disk(tmp_path)) as server:
            for shift in range(8):
                ask(server, OTHER[shift:])

            def is_stored():
                ask(server)
                return ask_afresh(model, *on_disk(tmp_path))[1] == CACHED

            wait_until(is_stored, "the newest prompt to reach the disk", 60)
        assert "the disk is nearly full" in server.log and shutil.disk_usage(tmp_path).free > 0
    finally:
        subprocess.run(["umount", tmp_path], check=True)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--kv-offloading-disk-size", "1"], "with --kv-offloading-path"),
        (["--kv-offloading-size", "1000000"], "--kv-offloading-size is in GiB"),
        (["--kv-offloading-path", "/dev/null/x"], "--kv-offloading-path: cannot create the folder /dev/null"),
    ],
)
def test_bad_flags_are_refused(flags, complaint, stoker, model):
    result = subprocess.run([stoker, "serve", model, *flags], capture_output=True, text=True, check=False)
    assert result.returncode == 1 and complaint in result.stderr
