"""How much of the base's throughput a batch keeps that is spread over eight adapters of rank 16.

Usage: run adapters [SHAPE [FLAG...]], for a dense shape of Llama's kind. The weights are random, and each
adapter changes all seven projections of every layer."""

import json
import random
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from side_by_side import Server, Side, compare, describe_ratios
from stored_models import projections, read_shape, write_tensors

ADAPTERS = 8
RANK = 16
PROMPT_TOKENS = 32
OUTPUT_TOKENS = 96
ROUNDS = 5


def write_adapter(folder: Path, config: dict[str, Any]) -> None:
    shapes = {
        f"base_model.model.model.layers.{layer}.{module}.lora_{half}.weight": shape
        for layer in range(config["num_hidden_layers"])
        for module, (inputs, outputs) in projections(config).items()
        for half, shape in (("A", [RANK, inputs]), ("B", [outputs, RANK]))
    }
    write_tensors(folder / "adapter_model.safetensors", shapes)
    modules = [name.split(".")[1] for name in projections(config)]
    settings = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": modules}
    (folder / "adapter_config.json").write_text(json.dumps(settings))


def generating(server: Server, names: list[str], requests_each: int) -> Side:
    def ask(name: str) -> int:
        prompts = [random.choices(range(100, 10000), k=PROMPT_TOKENS) for _ in range(requests_each)]
        fields = {"model": name, "temperature": 0, "max_tokens": OUTPUT_TOKENS, "ignore_eos": True}
        return int(server.post("/v1/completions", fields, prompt=prompts)["usage"]["completion_tokens"])

    def work(_: int) -> float:
        with ThreadPoolExecutor(len(names)) as pool:
            return sum(pool.map(ask, names))

    return Side(server, work)


def main(shape: str = "llama-3.1-8b", *flags: str) -> None:
    names = [f"adapter{index}" for index in range(ADAPTERS)]
    common = (shape, "--load-format", "dummy", "--kv-cache-tokens", 16384, *flags)
    with tempfile.TemporaryDirectory() as folder:
        write_adapter(Path(folder), read_shape(shape))
        modules = ",".join(f"{name}={folder}" for name in names)
        with Server(*common) as plain, Server(*common, "--lora-modules", modules) as adapted:
            for each in (1, 8):
                sides = generating(plain, [shape] * ADAPTERS, each), generating(adapted, names, each)
                rounds = compare(*sides, ROUNDS)
                rate = 1 / statistics.median(base for base, _ in rounds)
                kept = describe_ratios([base / mixed for base, mixed in rounds])
                print(
                    f"{each * ADAPTERS} requests: {rate:.0f} tokens/s, and {kept} that with adapters",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
