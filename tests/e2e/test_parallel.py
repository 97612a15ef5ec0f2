"""Each mode of parallelism against one rank, on real MPI processes; and what the modes do besides."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from checkpoints import byte_tokenizer, write_checkpoint
from expert_families import write_experts
from loading import refusal
from parity import ON_GPU, SMALL_ENGINE, device_flags, generate, random_prompts, until_preempted
from ranks import needs_mpi, one_rank, sizes, wait_for_ranks
from serving import Server, wait_until

pytestmark = needs_mpi
MODES = {
    "tensor": {"tensor": 2},
    "more ranks than key heads": {"tensor": 4},
    "pipeline": {"pipeline": 3},
    "tensor and pipeline": {"tensor": 2, "pipeline": 2},
    "expert": {"tensor": 2, "experts": True},
    "data": {"data": 2},
    "data and expert": {"data": 3, "experts": True},
    "data, tensor and expert": {"data": 2, "tensor": 2, "experts": True},
    "data, pipeline and expert": {"data": 2, "pipeline": 2, "experts": True},
}
PROMPTS = random_prompts(300, (50, 1, 33, 9))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("parallel")
    shared = {"num_attention_heads": 8, "intermediate_size": 160, "moe_intermediate_size": 64}
    # In 16 bits a rounding may change a token's experts, so there every token takes them all.
    moe = {"num_experts_per_tok": 11} if ON_GPU else {}
    latent = {"num_experts_per_tok": 12, "topk_group": 4} if ON_GPU else {}
    folders = [
        write_checkpoint(root / "dense", "qwen2", head_dim=16, **shared),
        write_experts(
            root / "moe",
            "qwen2_moe",
            head_dim=16,
            shared_expert_intermediate_size=96,
            num_experts=11,
            **shared | moe,
        ),
        write_experts(root / "latent", "deepseek_v3", num_key_value_heads=8, **shared | latent),
    ]
    byte_tokenizer().save(str(folders[0] / "tokenizer.json"))
    return folders


@pytest.fixture(scope="module")
def alone(models):
    with one_rank(*models) as servers:
        yield servers


@pytest.mark.parametrize("mode", MODES)
def test_a_mode_gives_the_log_probabilities_of_one_rank(mode, models, alone, serve):
    server = serve(*models, *device_flags(), *SMALL_ENGINE, *sizes(**MODES[mode]))
    for model in map(str, models):
        chunked, _ = generate(server, PROMPTS, model=model, max_tokens=6, prompt_logprobs=0)
        cached, cached_count = generate(server, [chunked[0].tokens + PROMPTS[3]], model=model, max_tokens=3)
        assert cached_count >= 48
        alone.assert_same_logprobs(model, chunked + cached)
    ranks = wait_for_ranks(
        server, lambda ranks: all(rank["tokens"] for rank in ranks), "every rank to compute"
    )
    places = {(rank["replica"], rank["stage"], rank["tensor_index"]) for rank in ranks}
    assert len(places) == len({rank["process_id"] for rank in ranks}) == len(ranks)
    assert [max(axis) + 1 for axis in zip(*places, strict=True)] == [
        MODES[mode].get(axis, 1) for axis in ("data", "pipeline", "tensor")
    ]


@pytest.mark.parametrize("mode", ["pipeline", "data and expert"])
def test_preemption_grammars_penalties_and_sleep_work_as_on_one_rank(mode, models, alone, serve):
    dense, moe, _ = map(str, models)
    server = serve(moe, dense, *device_flags(), *SMALL_ENGINE, "--kv-cache-tokens", 96, *sizes(**MODES[mode]))
    assert server.get("/stats")["models"][1]["name"] == moe
    crowd = random_prompts(300, (30,) * 9)
    alone.assert_same_logprobs(moe, generate(server, crowd, model=moe, max_tokens=20)[0])
    until_preempted(server, lambda: generate(server, crowd, model=dense, max_tokens=20))
    stats = server.model_stats(1)
    assert stats["generated_tokens"] == 9 * 20
    assert [sum(layer) for layer in stats["expert_loads"]] >= [4 * 9 * 49] * 2 and all(
        map(any, stats["expert_loads"])
    )

    for route in ("/sleep?level=2", "/wake_up"):
        assert server.request("POST", route).status == 200
    request = {
        "model": dense,
        "prompt": PROMPTS[2][:9],
        "max_tokens": 12,
        "seed": 3,
        "n": 2,
        "frequency_penalty": 1.5,
    }
    request |= {"structured_outputs": {"regex": "[a-f]{12}"}}
    texts = [choice["text"] for choice in server.post("/v1/completions", request)["choices"]]
    assert set("".join(texts)) <= set("abcdef")
    if not ON_GPU:
        assert texts == [
            choice["text"] for choice in alone.servers[0].post("/v1/completions", request)["choices"]
        ]


def test_a_pipeline_has_a_batch_in_flight_for_each_stage(models, serve):
    server = serve(models[0], *device_flags(), *sizes(pipeline=3))
    seen = set()

    def is_full():
        seen.add(server.model_stats()["steps_in_flight"])
        return 3 in seen

    def keep_busy():
        while not seen & {3, None}:
            generate(server, PROMPTS[1:], max_tokens=200)

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            wait_until(is_full, "three steps in flight", 30)
        finally:
            seen.add(None)
        busy.result()


def test_a_request_goes_to_the_replica_that_has_its_prefix_and_a_crowd_to_all(models, serve):
    server = serve(models[0], *device_flags(), *sizes(data=2))
    conversations = random_prompts(300, (100, 100, 100))
    for prompt in conversations:
        generate(server, [prompt], max_tokens=1)
    for prompt in reversed(conversations):
        assert generate(server, [prompt + [7]], max_tokens=1)[1] == 96
    before = wait_for_ranks(server, lambda ranks: [rank["tokens"] for rank in ranks] == [210, 105], "turns")

    def both_have_worked(ranks):
        return all(now["tokens"] > then["tokens"] + 100 for now, then in zip(ranks, before, strict=True))

    generate(server, [conversations[0] + [i] for i in range(12)], max_tokens=100)
    wait_for_ranks(server, both_have_worked, "both replicas to take some of a crowd with one prefix")


@pytest.mark.skipif(ON_GPU, reason="only the CPU promises this without --deterministic")
def test_results_do_not_depend_on_the_batch(models):
    with Server(models[1], *device_flags(), "--no-enable-prefix-caching", *sizes(tensor=4)) as server:
        together, _ = generate(server, [PROMPTS[3], PROMPTS[0], PROMPTS[2]], max_tokens=4)
        assert generate(server, [PROMPTS[3]], max_tokens=4)[0] == together[:1]


REFUSALS = {
    "3 ranks cannot share the model's 8 attention heads; the sizes that would do are 1, 2, 4": sizes(
        tensor=3
    ),
    "--pipeline-parallel-size 2 is more than the model's 1 layers": (
        *sizes(pipeline=2),
        "--hf-overrides",
        '{"num_hidden_layers": 1, "layer_types": null}',
    ),
    "speculation does not go with --pipeline-parallel-size": (
        *sizes(pipeline=2),
        "--speculative-config",
        '{"method": "ngram"}',
    ),
    "do not go with several ranks": (*sizes(tensor=2), "--kv-offloading-size", 1),
    "--prefill-replicas 1 must be positive, and leave one of --data-parallel-size 1": sizes(prefill=1),
    "leave one of --data-parallel-size 2 to decode": sizes(data=2, prefill=2),
    "--prefill-replicas does not go with --enable-expert-parallel": sizes(data=2, prefill=1, experts=True),
    "multiply to at most 256": sizes(tensor=64, data=8),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_cannot_be_done_is_refused_by_name(message, models):
    assert message in refusal(models[0], *REFUSALS[message])
