"""A real checkpoint that recites scripts, for tests that need to know what a model will say.

It is a Llama whose layer does nothing, so the next token depends on the last alone: each token of a
script leads to the one after it. Any other token leads to the first tokens of all scripts alike, and `say`
picks one."""

import json
import struct
from array import array
from pathlib import Path
from typing import Any

END = b"<|im_end|>"
SPECIAL = [b"<|im_start|>", END]
ADDED = [b"<think>", b"</think>"]
SCRIPTS = {
    "colours": [b"red", b" green", b" blue", END],
    "bytes": [b"ok ", *(bytes([byte]) for byte in "🦩".encode()), b" \xe9", b"\xac", b"\xb1", END],
    "thought": [b"<think>", b"One", b" two", b" three", b" four", b"</think>", b"\n\nSo", b" five", END],
    "calls": [
        *(b"Let me", b" look.\n<tool", b'_call>\n{"name": "we', b'ather", "arguments": {"ci', b'ty": "Z\xc3'),
        *(b'\xbcrich"}}\n</tool_call>', b'\n<tool_call>\n{"name": "clock", ', b'"arguments": {}}\n</tool_'),
        *(b"call>", END),
    ],
    "endless": [b"tick ", b"tock ", b"tick "],
}
TEMPLATE = """\
{%- if tools %}<|im_start|>system
<tools>{{ tools | tojson }}</tools>
Call one as <tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call><|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{- message.content }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<think></think>
{% elif open_thinking %}<think>{% endif %}
{%- endif %}"""
CONTEXT = 4096
WIDTH = 320
HEAD_SIZE = 64
NEXT_LOGIT = 40
FIRST_LOGIT = 4
CUE_BIAS = 15

PIECES = [piece for script in SCRIPTS.values() for piece in script if piece not in SPECIAL + ADDED]
VOCABULARY = list(dict.fromkeys([*(bytes([byte]) for byte in range(256)), *PIECES, *SPECIAL, *ADDED]))


def token(piece: bytes) -> int:
    return VOCABULARY.index(piece)


def say(script: str) -> dict[str, Any]:
    """The request fields that make the model recite a script."""
    return {"temperature": 0, "logit_bias": {str(token(SCRIPTS[script][0])): CUE_BIAS}}


def spell(piece: bytes) -> str:
    """A token as byte-level BPE writes it: printable bytes as themselves, and the others from U+0100 on."""
    hidden = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 32]
    return "".join(chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in piece)


def tokenizer() -> dict[str, Any]:
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    plain = {spell(piece): token(piece) for piece in VOCABULARY if piece not in SPECIAL + ADDED}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    return {
        "added_tokens": [
            {"id": token(piece), "content": piece.decode(), "special": piece in SPECIAL} | flags
            for piece in SPECIAL + ADDED
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": plain, "merges": []},
    }


def tensors() -> dict[str, tuple[list[int], "array[float]"]]:
    def filled(value: float, *shape: int) -> tuple[list[int], "array[float]"]:
        return list(shape), array("f", [value]) * (shape[0] * (shape[1] if len(shape) > 1 else 1))

    follower = {a: b for script in SCRIPTS.values() for a, b in zip(script, script[1:], strict=False)}
    embedding, head = filled(0, WIDTH, WIDTH), filled(0, WIDTH, WIDTH)
    for index, piece in enumerate(VOCABULARY):
        embedding[1][index * WIDTH + index] = 1
        for after in [follower[piece]] if piece in follower else [script[0] for script in SCRIPTS.values()]:
            head[1][token(after) * WIDTH + index] = NEXT_LOGIT if piece in follower else FIRST_LOGIT
    layer = "model.layers.0."
    inward = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.gate_proj", "mlp.up_proj"]
    return {
        "model.embed_tokens.weight": embedding,
        "lm_head.weight": head,
        "model.norm.weight": filled(WIDTH**-0.5, WIDTH),
        **{f"{layer}{name}_layernorm.weight": filled(1, WIDTH) for name in ["input", "post_attention"]},
        **{f"{layer}{name}.weight": filled(0, HEAD_SIZE, WIDTH) for name in inward},
        **{
            f"{layer}{name}.weight": filled(0, WIDTH, HEAD_SIZE)
            for name in ["self_attn.o_proj", "mlp.down_proj"]
        },
    }


def write_puppet(folder: Path) -> Path:
    header: dict[str, Any] = {}
    data = b""
    for name, (shape, values) in tensors().items():
        header[name] = {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [len(data), len(data) + 4 * len(values)],
        }
        data += values.tobytes()
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "dtype": "float32",
        "vocab_size": WIDTH,
        "hidden_size": WIDTH,
        "intermediate_size": HEAD_SIZE,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "head_dim": HEAD_SIZE,
        "max_position_embeddings": CONTEXT,
        "rms_norm_eps": 1e-9,
        "eos_token_id": token(END),
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder
