"""Under --deterministic, a request's tokens and log-probabilities depend on nothing but the request."""

import pytest
from checkpoints import write_checkpoint
from expert_families import write_experts
from hybrid_families import write_hybrid
from parity import DEVICE, ON_GPU, SMALL_ENGINE, generate, random_prompts, until_preempted

WINDOWED = {"head_dim": 32, "sliding_window": 40}
CASES = {
    "dense": (write_checkpoint, "llama", {}, ()),
    "windows": (write_checkpoint, "gemma2", WINDOWED, ("--kv-cache-dtype", "fp8")),
    "experts": (write_experts, "qwen3_moe", {}, ()),
    "quantised experts with sinks": (write_experts, "gpt_oss", {}, ("--quantization", "fp8")),
    "dense in FP8": (write_checkpoint, "llama", {}, ("--quantization", "fp8")),
    "latent": (write_experts, "deepseek_v2", {}, ()),
    "recurrent": (write_hybrid, "qwen3_5_text", {}, ()),
    "the other kernels": (write_experts, "mixtral", {}, ("--kernels", "sm80" if ON_GPU else "portable")),
}


@pytest.mark.parametrize("name", CASES)
def test_results_are_the_same_to_the_bit(name, serve, tmp_path):
    write, model_type, settings, flags = CASES[name]
    folder = write(tmp_path, model_type, **settings)
    flags = ("--device", DEVICE, "--dtype", "bfloat16", "--deterministic", *flags)
    prompts = random_prompts(300, (150, 1, 47, 64, 17, 120, 30, 9, 24))
    roomy = serve(folder, *flags, "--no-enable-prefix-caching")
    alone = [generate(roomy, [prompt])[0][0] for prompt in prompts]
    assert generate(roomy, prompts)[0] == alone

    small = serve(folder, *flags, *SMALL_ENGINE)
    assert generate(small, prompts[:1])[0] == alone[:1]
    cached, cached_count = generate(small, prompts[:1])
    assert cached_count > 0
    assert cached == alone[:1]
    assert until_preempted(small, lambda: generate(small, prompts)[0]) == alone

    # A generated token has the score that it gets as part of a prompt.
    scored = generate(roomy, [alone[0].tokens], prompt_logprobs=0, max_tokens=1)[0][0]
    assert set(alone[0].logprobs) <= set(scored.logprobs)
