"""Replicas that only prefill and hand their blocks to those that decode, on real MPI processes."""

import os
import random
import re
import signal
from contextlib import ExitStack, closing, contextmanager

import pytest
import torch
from checkpoints import write_checkpoint
from expert_families import write_experts
from hybrid_families import write_hybrid
from loading import refusal
from parity import (
    ON_GPU,
    SMALL_ENGINE,
    device_flags,
    generate,
    load_reference,
    random_prompts,
    until_preempted,
)
from peft import LoraConfig, get_peft_model
from pictures import noise
from ranks import needs_mpi, one_rank, sizes, values_of, wait_for_ranks
from serving import TIMEOUT_S, Server, wait_until
from vision_families import FAMILIES, messages

pytestmark = needs_mpi
BLOCK = 16
MODES = {
    "two of each": {"data": 4, "prefill": 2},
    "tensor and pipeline": {"data": 2, "prefill": 1, "tensor": 2, "pipeline": 2},
}
PAIR = sizes(data=2, prefill=1)
LONG, OTHER, SHORT = random_prompts(300, (150, 96, 40))
CONTEXT = 200_000  # so that a reply lasts until something ends it


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("handover")
    even = {"intermediate_size": 144}
    window = {"sliding_window": 20, "sliding_window_pattern": 3, "head_dim": 64}
    # In 16 bits a rounding may change a token's experts, so there every token takes them all.
    moe = {"num_experts": 6} if ON_GPU else {}
    latent = {"num_experts_per_tok": 12, "topk_group": 4} if ON_GPU else {}
    return {
        "dense": write_checkpoint(root / "dense", "llama", max_position_embeddings=CONTEXT, **even),
        "moe": write_experts(root / "moe", "qwen3_moe", **even | moe),
        "latent": write_experts(root / "latent", "deepseek_v3", moe_intermediate_size=48, **even | latent),
        "sliding": write_checkpoint(root / "sliding", "gemma3_text", **window, **even),
        "recurrent": write_hybrid(root / "recurrent", "qwen3_5_text", **even),
    }


@pytest.fixture(scope="module")
def alone(models):
    with one_rank(*models.values()) as servers:
        yield servers


def travelling(prompt):
    return (len(prompt) - 1) // BLOCK * BLOCK


def computed_by(ranks, role):
    """Over the replicas of that role, for each of which one rank speaks."""
    leads = [rank for rank in ranks if rank["stage"] == rank["tensor_index"] == 0]
    return sum(rank["tokens"] for rank in leads if rank["role"] == role)


def assert_computed(server, prefill, decode):
    def are_reached(ranks):
        return computed_by(ranks, "prefill") >= prefill and computed_by(ranks, "decode") >= decode

    ranks = wait_for_ranks(server, are_reached, f"{prefill} and {decode} tokens")
    assert (computed_by(ranks, "prefill"), computed_by(ranks, "decode")) == (prefill, decode)


def decoded(prompts, max_tokens):
    """What a decode replica computes of prompts that were handed over. A last token is never computed."""
    return sum(len(prompt) - travelling(prompt) + max_tokens - 1 for prompt in prompts)


def stats_of(server, model):
    return next(stats for stats in server.get("/stats")["models"] if stats["name"] == str(model))


@pytest.mark.parametrize("mode", MODES)
def test_decode_ranks_give_the_log_probabilities_of_one_rank_without_computing_the_prompt(
    mode, models, alone, serve
):
    server = serve(*models.values(), *device_flags(), *SMALL_ENGINE, *sizes(**MODES[mode]))
    for model in map(str, models.values()):
        plain, cached_count = generate(server, [LONG], model=model, max_tokens=5)
        scored, _ = generate(server, [OTHER], model=model, max_tokens=5, prompt_logprobs=0)
        assert cached_count == 0 and len(scored[0].logprobs) == len(OTHER) - 1 + 5
        alone.assert_same_logprobs(model, plain + scored)
    count = len(models)
    assert_computed(server, count * (travelling(LONG) + travelling(OTHER)), count * decoded([LONG, OTHER], 5))

    server.wait_until_idle()
    stats = {name: stats_of(server, folder) for name, folder in models.items()}
    assert all(one["handed_prompts"] == 2 for one in stats.values())
    whole, window, state = (travelling(LONG) + travelling(OTHER)) // BLOCK, 2 * 2, 2
    assert [one["handed_blocks"] for one in stats.values()] == [whole] * 3 + [whole + window, whole + state]
    metrics = server.request("GET", "/metrics").body.decode()
    assert re.search(rf'vllm:kv_handed_blocks_total{{.*/dense"}} {whole}\n', metrics)
    assert re.search(r'vllm:kv_handed_prompts_total{.*/dense"} 2\n', metrics)

    def all_has_arrived(ranks):
        sent, received = (
            sum(rank["handed_bytes"] for rank in ranks if rank["role"] == role)
            for role in ("prefill", "decode")
        )
        return sent == received and all(rank["handed_bytes"] for rank in ranks)

    wait_for_ranks(server, all_has_arrived, "every rank to send or receive")


def test_only_what_a_decode_replica_lacks_travels(models, alone, serve):
    model = models["dense"]
    server = serve(model, *device_flags(), *PAIR)
    short, _ = generate(server, [SHORT], max_tokens=2)
    assert_computed(server, 0, 41)
    single, _ = generate(server, [OTHER], max_tokens=1)
    assert_computed(server, 96, 41)
    assert server.wait_until_idle()["handed_prompts"] == 0

    first, _ = generate(server, [LONG], max_tokens=2)
    again, cached_count = generate(server, [LONG], max_tokens=2)
    assert cached_count == 144 and server.wait_until_idle()["handed_blocks"] == 9
    assert_computed(server, 96 + 144, 41 + 7 + 7)
    longer, cached_count = generate(server, [LONG + OTHER], max_tokens=2)
    assert cached_count == 144 and server.wait_until_idle()["handed_blocks"] == 15
    assert_computed(server, 96 + 240, 41 + 7 + 7 + 7)
    # The prefill replica has all of this one, and computes its last block again.
    known, cached_count = generate(server, [OTHER], max_tokens=2)
    assert cached_count == 64 and server.wait_until_idle()["handed_blocks"] == 20
    alone.assert_same_logprobs(model, short + single + first + again + longer + known)


def test_choices_beams_adapters_and_images_without_prefix_caching(models, tmp_path):
    adapted = get_peft_model(load_reference(models["dense"]).cpu(), LoraConfig(target_modules="all-linear"))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data = 0.1 * torch.randn_like(parameter)
    adapted.save_pretrained(tmp_path / "lora")
    seers = [FAMILIES[name]().write(tmp_path / name) for name in ("gemma3", "qwen2_5_vl")]
    # Each reply is forced, and each value is still the model's own.
    forced = {"max_tokens": 3, "logit_bias": {"9": 100}}

    def complete(**fields):
        def ask(server):
            request = {"model": str(models["dense"]), "prompt": LONG, "logprobs": 0, "ignore_eos": True}
            choices = server.post("/v1/completions", request | fields)["choices"]
            return torch.tensor([choice["logprobs"]["token_logprobs"] for choice in choices])

        return ask

    def look(seer, before, after):
        def ask(server):
            conversation = messages([["x" * before, noise(120, 85), "y" * after]])
            request = {"model": str(seer), "messages": conversation, "logprobs": True}
            (choice,) = server.post("/v1/chat/completions", request | forced)["choices"]
            return torch.tensor([entry["logprob"] for entry in choice["logprobs"]["content"]])

        return ask

    asks = {
        "adapter": lambda server: values_of(generate(server, [LONG], model="lora", **forced)[0]),
        "choices": complete(n=3, prompt_logprobs=0, **forced),
        "image": look(seers[0], 60, 40),
        "other image": look(seers[1], 60, 40),
        # Of these two lengths, one or both put the prompt's last block end within the image.
        **{f"cut {seer.name} {count}": look(seer, count, 0) for seer in seers for count in (66, 74)},
        **({} if ON_GPU else {"beams": complete(n=3, use_beam_search=True, max_tokens=4)}),
    }
    arguments = (models["dense"], *seers, "--lora-modules", f"lora={tmp_path / 'lora'}")
    with (
        one_rank(*arguments) as single,
        Server(*arguments, *device_flags(), *SMALL_ENGINE, *PAIR, "--no-enable-prefix-caching") as server,
    ):
        single.assert_all_same(server, asks)
        stats = [stats_of(server, model) for model in (models["dense"], *seers)]
    assert sum(one["handed_prompts"] for one in stats) == len(asks)
    assert stats[0]["handed_blocks"] == 9 * stats[0]["handed_prompts"]
    # The decode replica encodes only an image that reaches into the tokens that it computes.
    assert all(3 < one["encoded_tiles"] < 6 for one in stats[1:])


@pytest.mark.parametrize("kind", ["dense", "sliding", "recurrent"])
def test_a_crowd_passes_through_full_caches_with_preemptions_cancels_and_sleep(kind, models, alone, serve):
    server = serve(models[kind], *device_flags(), *SMALL_ENGINE, *sizes(data=2, prefill=1, pipeline=2))
    crowd = random_prompts(300, (100, 70, 180, 90, 30, 81, 97, 65))
    handed = [prompt for prompt in crowd if len(prompt) > 64]
    brief, _ = generate(server, handed, max_tokens=2, cache_salt="brief")
    ranks = wait_for_ranks(
        server, lambda ranks: computed_by(ranks, "decode") >= decoded(handed, 2), "the replies"
    )
    assert computed_by(ranks, "decode") == decoded(handed, 2)
    preempted = until_preempted(server, lambda: generate(server, crowd)[0])
    alone.assert_same_logprobs(models[kind], brief + preempted)

    chance = random.Random(1)
    for round_index in range(8):
        prompts = [[3 + round_index, *prompt] for prompt in chance.sample(crowd, 5)]
        request = {"prompt": prompts, "max_tokens": 40, "ignore_eos": True, "n": 2}
        with closing(server.stream("/v1/completions", request | {"priority": round_index % 3})) as events:
            for _ in range(chance.randrange(1, 60)):
                next(events)
            if round_index == 5:
                server.post("/sleep?level=2")
                server.post("/wake_up")
    assert server.wait_until_idle()["finished"]["abort"] > 0
    alone.assert_same_logprobs(models[kind], generate(server, [LONG, OTHER], max_tokens=3)[0])


def test_a_prompt_waits_for_room_for_its_window_though_a_first_chunk_would_fit(tmp_path, serve):
    """The cache has 9 blocks, and a window takes 5 or 6."""
    model = write_checkpoint(tmp_path, "mistral", sliding_window=70)
    server = serve(model, *device_flags(), "--max-num-batched-tokens", 16, "--kv-cache-tokens", 144, *PAIR)
    prompts = [LONG[:81], OTHER[:81]]
    generate(server, prompts, max_tokens=60)
    assert_computed(server, 2 * 80, decoded(prompts, 60))


@contextmanager
def stopped(server, role):
    """Holds that replica's work where it is. It must not be the first, which has the port."""
    process_id = [rank for rank in server.get("/stats")["ranks"] if rank["role"] == role][-1]["process_id"]
    os.kill(process_id, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process_id, signal.SIGCONT)


def held_blocks(stats):
    return stats["blocks"]["in_use"] + stats["blocks"]["shared"]


def test_pins_hold_prompts_for_a_full_decode_replica_and_end_with_their_requests(models, alone, serve):
    """The decode replica has one place, where a beam waits for its token. Each cache holds two prompts."""
    model = models["dense"]
    flags = ("--max-num-seqs", 1, "--kv-cache-tokens", 224, "--distributed-timeout-seconds", TIMEOUT_S)
    server = serve(model, *device_flags(), *flags, *PAIR)
    prompts = random_prompts(300, (100,) * 4)
    generate(server, [SHORT], max_tokens=2)

    def wait_for(handed_count, waiting_count, held_count):
        def holds():
            stats = server.model_stats()
            figures = stats["handed_prompts"], stats["waiting"], held_blocks(stats)
            return figures == (handed_count, waiting_count, held_count)

        wait_until(holds, f"{handed_count}, {waiting_count} and {held_count}", 60)

    with ExitStack() as connections:

        def send(prompt, **fields):
            request = {"prompt": prompt, "max_tokens": 3, "ignore_eos": True} | fields
            return connections.enter_context(closing(server.send("POST", "/v1/completions", request)))

        with stopped(server, "decode"):
            blocker = send([5, 6, 7], use_beam_search=True, priority=-2)
            wait_for(0, 0, 1)
            sent = []
            for index, figures in enumerate([(1, 1, 7), (2, 2, 13), (2, 3, 13)]):
                sent.append(send(prompts[index]))
                wait_for(*figures)
            sent[0].close()
            wait_for(3, 2, 13)
            urgent = send(prompts[3], priority=-1)
            wait_for(4, 3, 7)
            sent[1].close()
            wait_for(4, 2, 7)
        assert [one.getresponse().status for one in (blocker, urgent, sent[2])] == [200] * 3
    server.wait_until_idle()
    alone.assert_same_logprobs(model, generate(server, prompts, max_tokens=3)[0])


def test_decoding_goes_on_while_blocks_are_due_from_a_replica_that_is_in_a_step(models, serve):
    flags = ("--max-num-seqs", 2, "--distributed-timeout-seconds", TIMEOUT_S)
    server = serve(models["dense"], *device_flags(), *flags, *sizes(data=2, prefill=1, pipeline=2))

    def wait_for(name, least):
        wait_until(lambda: server.model_stats()[name] >= least, f"{name} to be {least}", 60)

    with ExitStack() as connections:

        def send(prompt, max_tokens):
            request = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True}
            return connections.enter_context(closing(server.send("POST", "/v1/completions", request)))

        endless = [send([token], CONTEXT - 1) for token in (5, 6)]
        wait_for("running", 2)
        due = send(OTHER, 2)
        wait_for("handed_prompts", 1)
        with stopped(server, "prefill"):
            later = send(LONG, 2)
            wait_for("running", 3)
            endless[0].close()
            wait_until(lambda: server.model_stats()["finished"]["abort"], "a place to be free", 60)
            wait_for("generated_tokens", server.model_stats()["generated_tokens"] + 50)
            assert server.model_stats()["handed_blocks"] == 0
        assert [one.getresponse().status for one in (due, later)] == [200, 200]
    assert server.wait_until_idle()["handed_blocks"] == 5 + 9


def test_prompts_avoid_the_prefill_replica_that_has_more_tokens_to_go(models, serve):
    flags = ("--max-num-batched-tokens", 16, "--distributed-timeout-seconds", TIMEOUT_S)
    server = serve(models["dense"], *device_flags(), *flags, *sizes(data=3, prefill=2))
    for token in (5, 6, 7):  # so that both have their caches, and it is the second's turn
        generate(server, [[token]], max_tokens=1)
    with stopped(server, "prefill"):
        waiting = server.send("POST", "/v1/completions", {"prompt": LONG + OTHER, "max_tokens": 1})
        wait_until(lambda: server.model_stats()["steps_in_flight"], "the prefill to start", 60)
        generate(server, [[token] * 20 for token in range(10, 18)], max_tokens=1)
    with closing(waiting):
        assert waiting.getresponse().status == 200
    wait_for_ranks(server, lambda ranks: [rank["tokens"] for rank in ranks] == [162, 247, 0], "the tokens")


@pytest.mark.skipif(ON_GPU, reason="a GPU takes no such heads")
def test_blocks_that_are_no_whole_floats_are_refused(tmp_path):
    model = write_checkpoint(tmp_path, "gpt2", hidden_size=45, num_attention_heads=3)
    flags = ("--block-size", 1, "--kv-cache-dtype", "fp8", *PAIR)
    assert "--prefill-replicas needs cache blocks of a multiple of 4 bytes" in refusal(model, *flags)
