"""Tiny checkpoints with every parameter random, built by transformers."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM

SMALL = {
    "vocab_size": 331,
    "hidden_size": 96,
    "intermediate_size": 136,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}


def randomize(model: Any, seed: int = 0) -> None:
    """Large enough that a wrong mask, norm or rotation shows, and exact in bfloat16 and float16."""
    torch.manual_seed(seed)
    hidden_size = model.config.get_text_config().hidden_size
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() == 1 or name.endswith("bias"):
                is_one = name.endswith("weight") and bool((parameter == 1).all())
                parameter.normal_(1 if is_one else 0, 0.2)
            elif parameter.dim() > 3:
                parameter.normal_(0, parameter[0].numel() ** -0.5)
            else:
                parameter.normal_(0, 1.3 * hidden_size**-0.5)
            parameter.copy_(parameter.half().bfloat16())


def byte_tokenizer(*special: str) -> Any:
    """A token for each byte, and then the special ones."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special))
    return tokenizer


def write_checkpoint(
    folder: Path, model_type: str, kind: Any = AutoModelForCausalLM, **settings: Any
) -> Path:
    """`kind` is one of transformers' auto classes, and `settings` override SMALL."""
    model = kind.from_config(AutoConfig.for_model(model_type, **(SMALL | settings)))
    randomize(model)
    model.save_pretrained(folder)
    return folder


def edit_config(folder: Path, edit: Callable[[dict[str, Any]], object]) -> None:
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))
