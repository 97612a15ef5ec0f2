"""Models with gated delta networks: drafts roll back, and a reply leaves snapshots for the next turn."""

import json

import pytest
from checkpoints import write_checkpoint
from hybrid_families import write_hybrid
from loading import refusal
from parity import ON_GPU, assert_agreement, device_flags, generate, random_prompts, until_preempted

BLOCK = 16
VOCABULARY = 8  # so few tokens that a guess is often right
PROMPTS = random_prompts(VOCABULARY, (21, 30, 31, 29, 28))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("recurrent")
    draft = write_checkpoint(root / "draft", "llama", vocab_size=VOCABULARY, num_hidden_layers=1)
    return write_hybrid(root / "hybrid", "qwen3_5_text", vocab_size=VOCABULARY), draft


def speculating(method, folders, length=4):
    config = {"method": "ngram", "prompt_lookup_min": 1} if method == "ngram" else {"model": str(folders[1])}
    keys = {"num_speculative_tokens": length, "adaptive": False}
    return ("--speculative-config", json.dumps(config | keys)) if method else ()


@pytest.mark.parametrize("method", [None, "ngram", "draft_model"])
def test_the_next_turn_hits_the_cache_past_the_reply(method, folders, serve):
    """The replies end before, at and after a block's end. The last token of each is never computed."""
    server = serve(folders[0], *device_flags(), *speculating(method, folders))
    turns = []
    for seed, length in enumerate(range(4 * BLOCK - 1, 4 * BLOCK + 4)):
        fields = {"seed": seed, "cache_salt": str(seed)}
        (first,), _ = generate(server, PROMPTS[:1], max_tokens=length - len(PROMPTS[0]), **fields)
        (second,), cached_count = generate(server, [first.tokens + PROMPTS[1]], max_tokens=8, **fields)
        assert cached_count >= (length - 1 - ON_GPU) // BLOCK * BLOCK
        edited = [*first.tokens[: 4 * BLOCK - 2], *PROMPTS[2]]
        (third,), cached_count = generate(server, [edited], max_tokens=8, **fields)
        assert cached_count == 3 * BLOCK
        turns += [first, second, third]
    stats = server.wait_until_idle()
    assert not method or stats["drafted_tokens"] > stats["accepted_tokens"] > 20
    assert_agreement(folders[0], {"turns": turns})


def test_a_long_reply_leaves_other_snapshots_alone(folders, serve):
    """Eight states, and a reply that passes twelve block ends."""
    server = serve(folders[0], *device_flags(), "--max-num-seqs", 1)
    generate(server, PROMPTS[:1], max_tokens=2)
    (long,), _ = generate(server, PROMPTS[1:2], max_tokens=12 * BLOCK)
    assert generate(server, PROMPTS[:1], max_tokens=1)[1] == BLOCK
    assert generate(server, PROMPTS[1:2], max_tokens=1)[1] == BLOCK
    assert generate(server, [long.tokens], max_tokens=1)[1] == 13 * BLOCK


@pytest.mark.parametrize("method", ["ngram", "draft_model"])
def test_drafts_are_cut_to_the_states_that_are_free(method, folders, serve):
    flags = (folders[0], *device_flags(), "--kv-cache-tokens", 160, "--max-num-seqs", 4)
    server = serve(*flags, *speculating(method, folders, 32))
    drafted = until_preempted(server, lambda: generate(server, PROMPTS)[0])
    assert server.wait_until_idle()["accepted_tokens"] > 0
    assert_agreement(folders[0], {"crowded": drafted})
    if not ON_GPU:
        assert [one.tokens for one in drafted] == [one.tokens for one in generate(serve(*flags), PROMPTS)[0]]


def test_a_recurrent_draft_model_is_refused(folders):
    config = json.dumps({"model": str(folders[0])})
    assert "cannot be the draft model" in refusal(folders[0], "--speculative-config", config)
