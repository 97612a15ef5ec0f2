"""/lora, and the console's drafts, under tmux."""

import json

import numpy as np
import pytest
from puppet import HEAD_SIZE, spell
from reciter import write_reciter
from safetensors.numpy import save_file


@pytest.fixture
def terse(reciter, tmp_path):
    """An adapter that takes "red" for " green", so that the reply is "red blue"."""
    vocabulary = json.loads((reciter / "tokenizer.json").read_text())["model"]["vocab"]
    tokens = np.eye(json.loads((reciter / "config.json").read_text())["hidden_size"], dtype=np.float32)
    red, green, inner = tokens[vocabulary["red"]], tokens[vocabulary[spell(b" green")]], tokens[0, :HEAD_SIZE]
    maps = {"gate_proj": (red, inner), "up_proj": (red, inner), "down_proj": (inner, green)}
    tensors = {}
    for module, (source, target) in maps.items():
        name = f"base_model.model.model.layers.0.mlp.{module}"
        tensors |= {f"{name}.lora_A.weight": source[None], f"{name}.lora_B.weight": target[:, None]}
    folder = tmp_path / "terse-adapter"
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": list(maps)}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def replies(console):
    return [content for role, content in console.messages() if role == "assistant"]


@pytest.mark.usefixtures("terse")
def test_an_adapter_is_loaded_used_and_unloaded(console):
    console.enter("/lora", "there are no adapters")
    console.enter("/lora load short", "needs a short NAME, and then a FOLDER")
    console.enter("/lora load short nowhere", "the adapter short: ")
    console.enter("/lora use short", "has no adapter named short")
    console.enter("/lora of it", "/lora takes load NAME FOLDER")
    for typed, completed in (("/lora lo", "/lora load"), ("short te", "/lora load short terse-adapter/")):
        console.type(typed)
        console.press("Tab")
        console.wait_draft(completed)
    console.press("Enter")
    console.ask("Hi", "● short")
    console.wait_for("reciter + short")
    console.enter("/lora off", "replies now come from reciter alone")
    console.ask("Hi")
    console.enter("/lora")
    console.wait_match(r"short +loaded")
    console.type("/lora use s")
    console.press("Tab")
    console.wait_draft("/lora use short")
    console.press("Enter")
    console.ask("Hi")
    console.enter("/lora unload short", "unloaded the adapter short")
    console.wait_gone("reciter + short")
    console.ask("Hi")
    assert replies(console) == ["red blue", "red green blue"] * 2


def test_the_flags_adapters_and_draft_model_stay_with_the_first_model(start, reciter, terse, tmp_path):
    write_reciter(tmp_path / "second")
    drafts = json.dumps({"model": str(reciter)})
    console = start("--lora-modules", f"short={terse}", "--speculative-config", drafts)
    console.enter("/lora use short", "replies now come from the adapter short")
    console.ask("Hi")
    console.enter("/model second", "the adapter short is no longer in use")
    console.ask("Hi")
    console.enter("/lora", "there are no adapters")
    assert replies(console) == ["red blue", "red green blue"]
    console.enter("/show")
    console.wait_match(r"drafts +ngram")


@pytest.mark.parametrize("flags", [(), ("--speculative-config", '{"method": "none"}')])
def test_lookup_is_on_unless_it_is_turned_off(flags, start):
    console = start(*flags, "--max-tokens", 40)
    assert ("drafts accepted" in console.ask("endless")) == (not flags)
