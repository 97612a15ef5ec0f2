"""A tiny Idefics3 with the puppet's tokenizer and no weights, for `--load-format dummy`."""

import json
from pathlib import Path
from unittest.mock import patch

import puppet

SPECIAL = [*puppet.SPECIAL, b"<image>", b"<fake_token_around_image>", b"<global-img>"]
TEMPLATE = """\
{%- for message in messages %}<|im_start|>{{ message.role }}
{% for part in message.content %}{{ "<image>" if part.type == "image" else part.text }}{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
TILE_SIDE = 32
TILE_TOKENS = 4
FLAGS = ("--load-format", "dummy", "--device", "cpu", "--dtype", "float32", "--threads", "1")


def write_seer(folder: Path) -> Path:
    vocabulary = [*(bytes([byte]) for byte in range(256)), *SPECIAL]
    with patch.multiple(puppet, SPECIAL=SPECIAL, ADDED=[], VOCABULARY=vocabulary):
        tokenizer = puppet.tokenizer()
    layers = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 1}
    text = {"vocab_size": len(vocabulary), "max_position_embeddings": 4096, "num_key_value_heads": 1}
    config = {
        "model_type": "idefics3",
        "architectures": ["Idefics3ForConditionalGeneration"],
        "image_token_id": vocabulary.index(b"<image>"),
        "scale_factor": 2,
        "text_config": {"model_type": "llama"} | layers | text,
        "vision_config": layers | {"image_size": TILE_SIDE, "patch_size": 8},
    }
    processor = {"size": {"longest_edge": TILE_SIDE}, "max_image_size": {"longest_edge": TILE_SIDE}}
    folder.mkdir(exist_ok=True)
    for name, value in {"config": config, "tokenizer": tokenizer, "preprocessor_config": processor}.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder
