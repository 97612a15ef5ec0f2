"""The CUDA kernels under compute-sanitizer, through the engine, on small shapes with dummy weights."""

import json
import shutil
import subprocess

import pytest
from parity import ON_GPU
from serving import STOKER

LIMIT_S = 240
SMALL = {"num_hidden_layers": 1, "vocab_size": 1003, "hidden_size": 328, "intermediate_size": 584}
EXPERTS = {"num_experts": 24, "num_experts_per_tok": 3, "moe_intermediate_size": 136}
HEADS = {"num_attention_heads": 6, "num_key_value_heads": 2}
CASES = {
    "dense": ("llama-3.1-8b", {}, ()),
    "dense on sm80": ("llama-3.2-1b", {}, ("--kernels", "sm80", "--dtype", "float16")),
    "wide heads": ("qwen3-0.6b", {"head_dim": 256}, ("--quantization", "int4", "--top-k", 5)),
    "experts": ("qwen3-30b-a3b", EXPERTS, ("--kv-cache-dtype", "fp8", "--frequency-penalty", 1)),
    "experts in fp8": ("qwen3-30b-a3b", EXPERTS, ("--quantization", "fp8")),
    "experts on sm80": ("qwen3-30b-a3b", EXPERTS, ("--kernels", "sm80", "--quantization", "int8")),
}


@pytest.mark.skipif(not ON_GPU, reason="needs a GPU; run `make test-gpu`")
@pytest.mark.parametrize("tool", ["memcheck", "synccheck"])
@pytest.mark.parametrize("name", CASES)
def test_is_clean(name, tool):
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    shape, overrides, flags = CASES[name]
    # The first prompts decode beside the others' chunks, and the last one decodes alone.
    load = ("--num-prompts", 13, "--max-num-seqs", 12, "--input-len", 300, "--output-len", 9, "--top-p", 0.9)
    # cuBLAS's largest product, which the benchmark times, would take synccheck many minutes.
    only_ours = ("--kernel-name", "kns=_kernel") if tool == "synccheck" else ()
    command = [
        *(sanitizer, "--tool", tool, "--error-exitcode", 9, *only_ours),
        *(STOKER, "bench", "throughput", shape, "--device", "cuda"),
        *("--load-format", "dummy", "--hf-overrides", json.dumps(SMALL | HEADS | overrides)),
        *("--max-num-batched-tokens", 700, "--num-iters", 1, "--num-iters-warmup", 0, *load, *flags),
    ]
    command = ["timeout", "--signal=KILL", LIMIT_S, *command]  # which ends the program under it too
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[:4000] + result.stderr
    assert "ERROR SUMMARY: 0 errors" in result.stdout
