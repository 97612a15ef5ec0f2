"""EAGLE, EAGLE-3 and multi-token-prediction heads: their guesses, and that the output stays the same."""

import json
import re
from collections import defaultdict

import pytest
import torch
from checkpoints import byte_tokenizer, edit_config, write_checkpoint
from draft_heads import (
    add_mtp_layer,
    eagle3_reference,
    eagle_reference,
    mtp_reference,
    write_eagle,
    write_eagle3,
)
from expert_families import write_experts
from hybrid_families import write_hybrid, write_with_tower
from loading import describe, refusal
from parity import (
    ON_GPU,
    SMALL_ENGINE,
    assert_agreement,
    assert_close,
    device_flags,
    generate,
    load_reference,
    random_prompts,
    until_preempted,
)
from ranks import needs_mpi, sizes
from safetensors.torch import load_file, save_file
from serving import Server
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

GUESS = re.compile(r"request (\d+)\.0 guesses (\d+) at (\d+)\+(\d+), logprob (\S+)")
REPLY_TOKENS = 20
TOKENIZER = byte_tokenizer("<|image_pad|>")
LETTERS = TOKENIZER.encode("ab").ids
# A random head is right only where there is little to choose from.
SAMPLINGS = {
    "free": {"temperature": 0, "repetition_penalty": 1.2},
    "biased": {
        "temperature": 0,
        "logit_bias": dict.fromkeys(map(str, LETTERS), 100),
        "presence_penalty": 0.3,
    },
    "grammar": {"temperature": 1, "structured_outputs": {"regex": "[ab]{99}"}},
}
SAMPLINGS = {name: fields | {"max_tokens": REPLY_TOKENS} for name, fields in SAMPLINGS.items()}
PROMPTS = random_prompts(256, (45, 1, 32, 46, 47, 44, 45, 30))
REFERENCES = {"eagle": eagle_reference, "eagle3": eagle3_reference, "mtp": mtp_reference}


@pytest.fixture(autouse=True)
def one_thread():
    """The references make thousands of tiny calls, in which threads only wait for each other."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)


def write_base(folder):
    return write_checkpoint(
        folder, "mistral", num_hidden_layers=8, head_dim=32, sliding_window=19, intermediate_size=144
    )


CASES = {
    "eagle": ("eagle", write_base, write_eagle),
    "eagle3": ("eagle3", write_base, write_eagle3),
    "speculators": ("eagle3", write_base, lambda folder, base: write_eagle3(folder, base, [0, 3, 7])),
    "deepseek_v3": ("mtp", lambda folder: write_experts(folder, "deepseek_v3"), add_mtp_layer),
    "qwen3_next": ("mtp", lambda folder: write_hybrid(folder, "qwen3_next"), add_mtp_layer),
    "qwen3_5": ("mtp", lambda folder: write_with_tower(folder, "qwen3_5", True), add_mtp_layer),
}


def speculating(method, head=None, **keys):
    return ("--speculative-config", json.dumps({"method": method, "model": head and str(head)} | keys))


def generate_all(server):
    """In the order of their requests: chunked, then cached, then together in a cache that is too small."""

    def ask(prompts, sampling):
        sequences, cached_count = generate(server, prompts, **SAMPLINGS[sampling])
        runs.extend((sampling, sequence) for sequence in sequences)
        return cached_count

    runs = []
    for prompt, sampling in zip(PROMPTS, SAMPLINGS, strict=False):
        ask([prompt], sampling)
    assert ask([runs[2][1].tokens + PROMPTS[1]], "biased") >= 32
    until_preempted(server, lambda: ask(PROMPTS[3:], "grammar"))
    return runs


def generate_stopping(server):
    request = SAMPLINGS["grammar"] | {"stop": ["abb", "aaaa"], "n": 4, "seed": 2, "prompt": PROMPTS[0]}
    return server.post("/v1/completions", request)["choices"]


def read_drafts(log):
    """For each request, in order: its guesses and their logprobs, by the number of tokens before them."""
    requests = defaultdict(lambda: defaultdict(list))
    for request, token, count, depth, logprob in GUESS.findall(log):
        requests[int(request)][int(count)][int(depth) :] = [(int(token), float(logprob))]
    return [requests[request] for request in range(min(requests), max(requests) + 1)]


@torch.no_grad()
def expect_logprobs(base, reference, tokens, drafts):
    states = base(torch.tensor([tokens]), output_hidden_states=True, use_cache=False).hidden_states
    hidden = reference.read(tuple(state[0] for state in states))
    for count, guesses in drafts.items():
        rows, following = hidden[: count - 1], tokens[1:count]
        for token, _ in guesses:
            results, logits = reference.run(rows, following)
            yield logits[-1].float().log_softmax(-1)[token]
            rows, following = torch.cat([rows, results[-1:]]), [*following, token]


@pytest.mark.parametrize(
    ("case", "rank_count"),
    [*((case, 1) for case in CASES), pytest.param("eagle3", 2, marks=needs_mpi)],
)
def test_a_head_guesses_as_its_reference_and_changes_no_output(case, rank_count, tmp_path):
    method, write, write_head = CASES[case]
    kind = AutoModelForImageTextToText if case == "qwen3_5" else AutoModelForCausalLM
    folder = write(tmp_path / "base")
    TOKENIZER.save(str(folder / "tokenizer.json"))
    head = write_head(tmp_path / "head", folder)
    flags = (folder, *device_flags(), *SMALL_ENGINE)
    keys = {"num_speculative_tokens": 3, "adaptive": False, "log_guesses": True}
    drafting = speculating(method, None if method == "mtp" else head, **keys)
    with Server(*flags, *drafting, *sizes(tensor=rank_count)) as server:
        runs = generate_all(server)
        stats = server.wait_until_idle()
        stopped = generate_stopping(server)
    assert stats["drafted_tokens"] > stats["accepted_tokens"] > 10
    assert_agreement(folder, {case: [sequence for _, sequence in runs]}, kind=kind)

    checked = list(zip(runs, read_drafts(server.log), strict=False))
    ours = []
    for (sampling, _), drafts in checked:
        guesses = [guess for draft in drafts.values() for guess in draft]
        assert sampling == "free" or {token for token, _ in guesses} <= set(LETTERS)
        ours += [logprob for _, logprob in guesses]
    assert len(ours) > 100

    def expect(dtype):
        base = load_reference(folder, dtype, kind).cpu()
        reference = REFERENCES[method](head, base)
        parts = (expect_logprobs(base, reference, one.tokens, drafts) for (_, one), drafts in checked)
        return torch.stack([value for part in parts for value in part])

    assert_close(case, torch.tensor(ours), expect(torch.float32), expect(torch.bfloat16) if ON_GPU else None)
    if not ON_GPU:
        with Server(*flags) as plain:
            for sampling, drafted in runs:
                prompt = drafted.tokens[:-REPLY_TOKENS]
                assert generate(plain, [prompt], **SAMPLINGS[sampling])[0][0].tokens == drafted.tokens
            assert generate_stopping(plain) == stopped


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_base(tmp_path_factory.mktemp("base"))


def test_a_head_comes_back_with_its_model_and_rests_while_it_is_wrong(base, tmp_path, serve):
    flags = ("--speculative-config", json.dumps({"model": str(write_eagle3(tmp_path / "my-EAGLE3", base))}))
    assert describe(base, *flags)["speculation"] == "eagle3"
    server = serve(base, *device_flags(), *flags)
    assert server.request("POST", "/sleep?level=2").status == 200
    assert server.request("POST", "/wake_up").status == 200
    generate(server, PROMPTS[:1], temperature=0, max_tokens=200)
    assert 0 < server.wait_until_idle()["drafts"] < 40


def test_a_head_that_does_not_fit_is_refused(base, tmp_path):
    def refuse(head, method="eagle3", model=base, **settings):
        edit_config(head, lambda config: config.update(settings))
        return refusal(model, *speculating(method, head))

    head = write_eagle3(tmp_path / "head", base)
    assert "no multi-token-prediction layer" in refusal(base, *speculating("mtp"))
    hybrid = write_hybrid(tmp_path / "hybrid", "qwen3_5_text")
    assert "lacks the tensor mtp.pre_fc_norm_embedding.weight" in refusal(hybrid, *speculating("mtp"))
    assert "set the method to eagle3" in refuse(head, "eagle")
    assert "3 of the model's 4 layers" in refuse(head, model=hybrid)
    weights = load_file(head / "model.safetensors")
    save_file(weights | {"d2t": weights["d2t"] + 2}, head / "model.safetensors")
    assert "among the model's 331" in refuse(head)
    layers = {"eagle_aux_hidden_state_layer_ids": [1, 4, 8]}
    assert "3 of the model's 8 layers" in refuse(head, eagle_config=layers)
    assert "a width of 128, and this one has 331 and 96" in refuse(head, target_hidden_size=128)
