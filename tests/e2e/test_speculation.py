"""Speculation changes no output: tiny checkpoints for the mixes of features, and SmolLM2 for real text."""

import json
from collections import Counter

import pytest
import torch
from checkpoints import write_checkpoint
from draft_heads import write_eagle3
from loading import describe, refusal
from parity import ON_GPU, SMALL_ENGINE, assert_agreement, device_flags, generate, load_reference
from puppet import say
from serving import Server

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NGRAM = {"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_min": 1}
# So few tokens that the model repeats itself, and a window that drafts cross.
TINY = {"vocab_size": 12, "head_dim": 32, "sliding_window": 19, "tie_word_embeddings": False}
PROMPTS = [[3 + (index * step) % 7 for index in range(9 + 20 * step)] for step in range(1, 4)]
SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 0.3, "top_k": 3, "seed": 5},
    {"temperature": 0, "repetition_penalty": 1.1, "frequency_penalty": 0.02, "logit_bias": {"4": 3}},
]
exact = pytest.mark.skipif(ON_GPU, reason="compares float32, which runs on the CPU")


def speculating(config):
    return ("--speculative-config", json.dumps(config))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("speculation")
    other = write_checkpoint(root / "other", "llama", vocab_size=TINY["vocab_size"], num_hidden_layers=1)
    same = write_checkpoint(root / "same", "gemma2", **TINY)
    return {"same": same, "other": other, "eagle3": write_eagle3(root / "eagle3", same, [0, 1, 2])}


def config_of(method, folders):
    if method == "ngram":
        return NGRAM
    return {"model": str(folders[method]), "num_speculative_tokens": 3, "adaptive": method != "eagle3"}


def generate_all(server):
    """Alone, cached, and together in a cache that is too small."""
    batches = [[prompt] for prompt in PROMPTS] + [PROMPTS]
    return [
        sequence
        for sampling in SAMPLINGS
        for batch in batches
        for sequence in generate(server, batch, **sampling, max_tokens=70)[0]
    ]


@pytest.mark.parametrize("method", ["ngram", "same", "other"])
def test_the_output_is_that_of_plain_decoding(method, folders, serve):
    flags = (folders["same"], *device_flags(), *SMALL_ENGINE)
    server = serve(*flags, *speculating(config_of(method, folders)))
    drafted = generate_all(server)
    stats = server.wait_until_idle()
    assert stats["accepted_tokens"] > 0 and stats["preemptions"] > 0 and stats["prefix_hit_tokens"] > 0
    assert_agreement(folders["same"], {method: drafted})
    if not ON_GPU:
        assert [one.tokens for one in drafted] == [one.tokens for one in generate_all(serve(*flags))]
        assert (stats["accepted_tokens"] == stats["drafted_tokens"]) == (method == "same")


@pytest.mark.parametrize("method", ["ngram", "same", "eagle3"])
def test_samples_follow_the_distribution_of_transformers(method, folders, serve):
    """Pearson's test on the fifth token, whose distribution sums over every way to it."""
    kept, length, draws = 2, 5, 600
    server = serve(folders["same"], *device_flags(), *speculating(config_of(method, folders)))
    model = load_reference(folders["same"])
    prompt = generate(server, PROMPTS[:1], top_k=kept, max_tokens=60)[0][0].tokens
    ways = {(): 1.0}
    for _ in range(length):
        with torch.no_grad():
            inputs = torch.tensor([[*prompt, *way] for way in ways], device=model.device)
            top = model(inputs).logits[:, -1].topk(kept)
        ways = {
            (*way, token): chance * share
            for (way, chance), tokens, shares in zip(
                ways.items(), top.indices.tolist(), top.values.softmax(-1).tolist(), strict=True
            )
            for token, share in zip(tokens, shares, strict=True)
        }
    expected = Counter()
    for way, chance in ways.items():
        expected[way[-1]] += chance * draws
    before = server.wait_until_idle()["drafted_tokens"]
    fields = {"temperature": 1, "top_k": kept, "max_tokens": length + 1}
    seen = Counter(generate(server, [prompt], **fields, seed=seed)[0][0].tokens[-2] for seed in range(draws))
    assert server.wait_until_idle()["drafted_tokens"] - before > draws / 4
    common = [token for token, count in expected.items() if count >= 5]
    statistic = sum((seen[token] - expected[token]) ** 2 / expected[token] for token in common)
    assert len(common) > 1
    assert torch.special.gammaincc(torch.tensor((len(common) - 1) / 2), torch.tensor(statistic / 2)) > 0.001


def test_stops_and_reasoning_budgets_cut_inside_a_draft(puppet, puppet_folder, serve):
    server = serve(puppet_folder, "--device", "cpu", *speculating({"model": str(puppet_folder)}))
    messages = [{"role": "user", "content": "Hi"}]
    for fields in (
        say("colours") | {"stop": "een bl"},
        say("endless") | {"max_tokens": 9},
        say("calls") | {"max_tokens": 7},
        *(say("thought") | {"thinking_token_budget": budget} for budget in range(6)),
    ):
        replies = [one.post("/v1/chat/completions", fields, messages=messages) for one in (server, puppet)]
        assert replies[0]["choices"] == replies[1]["choices"]
        assert replies[0]["usage"]["completion_tokens"] == replies[1]["usage"]["completion_tokens"]
    assert server.wait_until_idle()["accepted_tokens"] > 10


@exact
@pytest.mark.parametrize("config", [NGRAM, {"model": SMOL}])
def test_a_real_model_copies_under_a_grammar(config, serve):
    record = '{"name": "Ada Lovelace", "city": "Saint Petersburg", "age": 36}'
    properties = {"name": {"type": "string"}, "town": {"type": "string"}, "age": {"type": "integer"}}
    schema = {"properties": properties, "required": list(properties), "additionalProperties": False}
    request = {
        "messages": [{"role": "user", "content": f"Repeat this record exactly: {record}"}],
        "structured_outputs": {"json": schema | {"type": "object"}},
        "temperature": 0,
        "max_tokens": 60,
    }
    with Server(SMOL, *device_flags()) as plain:
        expected = plain.post("/v1/chat/completions", request)["choices"]
    server = serve(SMOL, *device_flags(), *speculating(config))
    assert server.post("/v1/chat/completions", request)["choices"] == expected
    stats = server.wait_until_idle()
    assert stats["accepted_tokens"] > 3
    assert (stats["accepted_tokens"] == stats["drafted_tokens"]) == ("model" in config)


def test_a_draft_model_with_other_tokens_is_refused(folders, tmp_path):
    wide = write_checkpoint(tmp_path, "llama")
    assert "same tokenizer" in refusal(wide, *speculating({"model": str(folders["other"])}))
    assert describe(wide, *speculating(NGRAM))["speculation"] == "ngram"
