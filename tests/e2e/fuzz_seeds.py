"""The inputs from which each target of tests/fuzz starts. Most come from the tests of the same parser."""

import json
import struct
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import expert_families
import puppet
import seer
import test_families
import test_grammar
import test_jinja
import test_pooling_models
import test_quantized
import test_reply_parser
import tokenizer_samples
import vision_families
from checkpoints import write_checkpoint
from drivers import CORPUS, ROOT
from hybrid_families import HYBRIDS, write_hybrid
from packers import quantize_checkpoint
from pictures import image_part, noise, saved, square
from PIL import Image
from tokenizers import BertWordPieceTokenizer, SentencePieceUnigramTokenizer
from transformers import AutoModelForSequenceClassification

WEIGHTS = "model.safetensors"
ORIENTATION_TAG = 0x0112
MARKDOWN = """\
# A *title* with `code` and 中文

1. one **bold
   - [ ] nested** ~~gone~~ [link](http://127.0.0.1/) &amp; &#27;[0m
> quoted $a_1 * b_2$ and \\(x^2\\)
| left | right |
|:-|-:|
| 🦩 é | 2 * 3 * 4 |
```c
int main(void) { return "text" /* note */; }
```
---
"""


def write_checkpoints(root: Path) -> Iterator[Path]:
    for name, (model_type, settings) in test_families.FAMILIES.items():
        yield write_checkpoint(root / name, model_type, **settings)
    for name, rope in test_families.ROPES.items():
        yield write_checkpoint(root / name, "llama", rope_parameters=rope | {"rope_theta": 300.0})
    for name in expert_families.FAMILIES:
        yield expert_families.write_experts(root / name, name)
    for name in HYBRIDS:
        yield write_hybrid(root / name, name)
    for name, family in vision_families.FAMILIES.items():
        yield family().write(root / f"seeing {name}")
    for name, settings in test_pooling_models.ENCODERS.items():
        yield write_checkpoint(root / name, name, AutoModelForSequenceClassification, **settings)
    plain = write_checkpoint(root / "plain", "qwen2", **test_quantized.WIDE | {"num_hidden_layers": 1})
    for name, (packer, scheme, *_) in test_quantized.FORMATS.items():
        quantize_checkpoint(plain, root / name, {test_quantized.PROJECTIONS: packer}, scheme)
        yield root / name


@cache
def checkpoints() -> list[dict[str, Any]]:
    """Each is its folder's small files, and the header of its weights."""

    def read(path: Path) -> Any:
        data = path.read_bytes()
        if path.name == WEIGHTS:
            return json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])
        return json.loads(data) if path.suffix == ".json" else data.decode()

    with tempfile.TemporaryDirectory() as root:
        return [{path.name: read(path) for path in made.iterdir()} for made in write_checkpoints(Path(root))]


def configs() -> Iterator[Any]:
    for index, files in enumerate(checkpoints()):
        codes = {"quantization": ("fp8", "int8", "int4")[index % 3]} if index % 4 == 0 else {}
        yield {name: content for name, content in files.items() if name != WEIGHTS} | codes
    for shape in sorted(ROOT.glob("configs/shapes/*.json")):
        yield {"config.json": json.loads(shape.read_text())}


def safetensors() -> Iterator[bytes]:
    header = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
        "b": {"dtype": "BF16", "shape": [4], "data_offsets": [24, 32]},
    }
    text = json.dumps(header).encode()
    yield struct.pack("<Q", len(text)) + text + bytes(32)


def tokenizers() -> Iterator[str]:
    with patch.object(tokenizer_samples, "VOCABULARY_SIZE", 420):
        tokenizer_samples.sentencepiece_model.cache_clear()
        made: list[Any] = [make() for make in tokenizer_samples.TRAINED.values()]
        tokenizer_samples.sentencepiece_model.cache_clear()
    for kind in (BertWordPieceTokenizer, SentencePieceUnigramTokenizer):
        made.append(kind())
        made[-1].train_from_iterator(tokenizer_samples.PROSE[:3000].split("\n"), 120, show_progress=False)
    return (tokenizer.to_str() for tokenizer in made)


def templates() -> Iterator[str]:
    yield from (puppet.TEMPLATE, seer.TEMPLATE, *test_jinja.STATEMENTS)
    for group in ("expressions", "filters", "tests"):
        yield from test_jinja.CASES[group][:: 1 if group == "expressions" else 7]
    yield from (path.read_text() for path in sorted(CORPUS.glob("chat_templates/**/*.jinja")))


def schemas() -> Iterator[Any]:
    yield from test_grammar.SCHEMAS
    yield from ({"type": "string", "format": name} for name in test_grammar.FORMATS)


def replies() -> Iterator[Any]:
    for name, reply in test_reply_parser.REPLIES.items():
        yield [name, "think", f"<think>\nWhy <not>?\n</think>\n\nLet me see.\n{reply}\nDone."]
    yield ["gpt_oss", "gpt_oss", "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant to=functions.f"]


def images() -> Iterator[bytes]:
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 6
    yield exif.tobytes()
    for kind, modes in {"PNG": "RGBA P L 1", "JPEG": "RGB L CMYK", "WEBP": "RGB RGBA"}.items():
        yield from (saved(noise(9, 5).convert(mode), kind, exif=exif) for mode in modes.split())


def conversations() -> Iterator[Any]:
    pictured = {"role": "user", "content": [image_part(square("red", 2)), {"type": "text", "text": "This?"}]}
    reply = {"role": "assistant", "content": "Red.", "reasoning_content": "Hm.", "finish_reason": "stop"}
    lines = [
        {"format": "stoker-conversation", "version": 1, "created": 1},
        {"role": "system", "content": "Be brief."},
        pictured | {"at": 0, "image_names": ["red.png"], "files": "a.txt", "typed_start": 2},
        reply | {"at": 1, "model": "m", "prompt_tokens": 7},
        {"at": 1, "delta": {"content": " Very."}},
        {"title": "Colours"},
        {"keep": 2},
    ]
    yield "".join(json.dumps(line) + "\n" for line in lines)
    yield {"messages": [lines[1], pictured, reply]}
    yield [pictured, reply]


def requests() -> Iterator[Any]:
    function = {"name": "weather", "parameters": {"properties": {"city": {"type": "string"}}}}
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    user = {"role": "user", "content": "Hi"}
    history = [user, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "7"}]
    sampling = {"temperature": 0.5, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "seed": 1, "n": 2, "stop": ["o"]}
    limits = {"min_tokens": 1, "truncate_prompt_tokens": 9, "stop_token_ids": [5], "logit_bias": {"7": 3}}
    penalties = {"repetition_penalty": 1.1, "frequency_penalty": 0.5, "presence_penalty": 0.5, "priority": 1}
    streamed = {"stream": True, "stream_options": {"include_usage": True}, "return_token_ids": True}
    schema = {"type": "json_schema", "json_schema": {"name": "s", "schema": function["parameters"]}}
    chats: list[dict[str, Any]] = [
        sampling | {"logprobs": True, "top_logprobs": 2, "prompt_logprobs": 1},
        streamed | limits | {"chat_template_kwargs": {"open_thinking": True}, "thinking_token_budget": 2},
        {
            "messages": history,
            "tools": [{"type": "function", "function": function}],
            "tool_choice": "required",
        },
        {"response_format": schema, "cache_salt": "a"},
        {"model": "seer", "messages": [user | {"content": [image_part(square("red", 2))]}]},
    ]
    for fields in chats:
        yield {"/v1/chat/completions": {"messages": [user], "max_tokens": 6} | fields}
    completions: list[dict[str, Any]] = [
        sampling | penalties | {"prompt": ["a", "bc"], "echo": True, "logprobs": 2},
        streamed | limits | {"prompt": [[1, 2]], "structured_outputs": {"choice": ["a", "b"]}},
        {"prompt": "a", "use_beam_search": True, "n": 2, "length_penalty": 0.5},
    ]
    yield from ({"/v1/completions": {"max_tokens": 6} | fields} for fields in completions)
    items = [user, {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"}]
    tools = [{"type": "function"} | function]
    yield {"/v1/responses": {"input": items, "tools": tools, "max_output_tokens": 6, "stream": True}}
    blocks = [{"type": "text", "text": "a"}, {"type": "tool_use", "id": "c", "name": "weather", "input": {}}]
    turns = [user, {"role": "assistant", "content": blocks}, user]
    tools = [{"name": "weather", "input_schema": function["parameters"]}]
    yield {
        "/v1/messages": {"system": "s", "messages": turns, "tools": tools, "max_tokens": 6, "stream": True}
    }
    embedder = {"model": "embedder", "truncate_prompt_tokens": 5}
    yield {"/v1/embeddings": embedder | {"input": ["a", "b"], "dimensions": 8, "encoding_format": "base64"}}
    yield {"/pooling": embedder | {"messages": [user], "task": "embed", "use_activation": False}}
    yield {"/score": embedder | {"text_1": "a", "text_2": ["b", "c"]}}
    yield {"/rerank": embedder | {"query": "a", "documents": ["b", {"text": "c"}], "top_n": 1}}
    yield {"/classify": {"input": ["a"], "labels": ["red", "red wine"], "instruction": "Which?"}}
    yield {"/tokenize": {"messages": history}, "/detokenize": {"tokens": [1, 255]}}


SEEDS: dict[str, Callable[[], Any]] = {
    "checkpoint": checkpoints,
    "config": configs,
    "conversation": conversations,
    "image": images,
    "jinja": templates,
    "markdown": lambda: [MARKDOWN],
    "regex": lambda: [
        r"a|bc|",
        r"(a*)*b+?",
        r"(?:ab){1,2}c{2,}",
        r"^(?P<x>[^a-b]\w?.|é)$",
        r"\p{Lu}\x62[\d-]",
    ],
    "reply": replies,
    "request": requests,
    "safetensors": safetensors,
    "schema": schemas,
    "tokenizer": tokenizers,
}
