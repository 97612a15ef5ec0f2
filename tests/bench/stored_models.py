"""Writes random weights of a real shape in seconds, for benchmarks that read them from files."""

import itertools
import json
import math
import random
import struct
from pathlib import Path
from typing import Any

SHAPES = Path(__file__).resolve().parents[2] / "configs/shapes"
PERIOD = 1_000_003  # of the numbers, which is prime so that rows differ


def read_shape(name: str) -> dict[str, Any]:
    return dict(json.loads((SHAPES / f"{name}.json").read_text()))


def projections(config: dict[str, Any]) -> dict[str, tuple[int, int]]:
    """The widths of each one's input and output, in a dense model of Llama's kind."""
    width, inner, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    head_size = config.get("head_dim", width // heads)
    keys = config["num_key_value_heads"] * head_size
    return {
        "self_attn.q_proj": (width, heads * head_size),
        "self_attn.k_proj": (width, keys),
        "self_attn.v_proj": (width, keys),
        "self_attn.o_proj": (heads * head_size, width),
        "mlp.gate_proj": (width, inner),
        "mlp.up_proj": (width, inner),
        "mlp.down_proj": (inner, width),
    }


def write_tensors(path: Path, shapes: dict[str, list[int]]) -> None:
    header: dict[str, Any] = {}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    values = b"".join(struct.pack("<f", random.uniform(-0.02, 0.02))[2:] for _ in range(PERIOD))
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start in range(0, end, len(values)):
            file.write(values[: end - start])


def write_tokenizer(path: Path, size: int) -> None:
    """Byte-level BPE with every short word of letters, so that it takes as long to read as a real one."""
    alphabet = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]
    letters = [letter for letter in alphabet if letter.isascii() and letter.isalpha()]
    spellings = (itertools.product(letters, repeat=length) for length in itertools.count(2))
    words = list(
        map("".join, itertools.islice(itertools.chain.from_iterable(spellings), size - len(alphabet)))
    )
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    model = {
        "type": "BPE",
        "vocab": {word: index for index, word in enumerate(alphabet + words)},
        "merges": [[word[:-1], word[-1]] for word in words],
    }
    path.write_text(json.dumps({"pre_tokenizer": bytewise, "decoder": bytewise, "model": model}))


def write_model(folder: Path, shape: str) -> None:
    config = read_shape(shape)
    table, norm = [config["vocab_size"], config["hidden_size"]], [config["hidden_size"]]
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": norm}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = table
    for layer in range(config["num_hidden_layers"]):
        for module in ("input_layernorm", "post_attention_layernorm"):
            shapes[f"model.layers.{layer}.{module}.weight"] = norm
        for module, (inputs, outputs) in projections(config).items():
            shapes[f"model.layers.{layer}.{module}.weight"] = [outputs, inputs]
    (folder / "config.json").write_text(json.dumps(config))
    write_tensors(folder / "model.safetensors", shapes)
    write_tokenizer(folder / "tokenizer.json", config["vocab_size"])
