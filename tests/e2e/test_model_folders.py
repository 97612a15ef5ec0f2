"""Model folders as people have them: equal meanings give equal logits, and faults are explained."""

import json
import shutil
import subprocess

import pytest
import torch
from checkpoints import SMALL, edit_config, randomize, write_checkpoint
from parity import check_parity, device_flags, generate, load_reference, random_prompts
from safetensors.torch import load_file, save_file
from serving import STOKER, Server
from transformers import Gemma3Config, Gemma3ForConditionalGeneration

ROPE = {"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0}
WEIGHTS = "model.safetensors"


def sample(folder, *flags):
    with Server(folder, *device_flags(), *flags) as server:
        return generate(server, random_prompts(300, (30,)), max_tokens=4)[0], server.log


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = write_checkpoint(
        tmp_path_factory.mktemp("llama"), "llama", rope_parameters=ROPE, tie_word_embeddings=True
    )
    return folder, sample(folder)[0]


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "un modèle")


def edit_tensors(folder, edit):
    save_file(edit(load_file(folder / WEIGHTS)), folder / WEIGHTS)


def set_config(folder, *dropped, **values):
    def edit(config):
        for key in dropped:
            del config[key]
        config.update(values)

    edit_config(folder, edit)


def shard(folder):
    model = load_reference(folder)
    (folder / WEIGHTS).unlink()
    model.save_pretrained(folder, max_shard_size="200KB")


def add_to_config_text(folder, text):
    path = folder / "config.json"
    path.write_text(path.read_text().replace("{", "{" + text + ",", 1))


def rename(folder, old, new):
    edit_tensors(folder, lambda tensors: {name.replace(old, new): tensor for name, tensor in tensors.items()})


def convert(folder, dtype):
    edit_tensors(folder, lambda tensors: {name: tensor.to(dtype) for name, tensor in tensors.items()})


def add_tensor(folder, name, like="model.embed_tokens.weight"):
    edit_tensors(folder, lambda tensors: tensors | {name: tensors[like].clone()})


EQUIVALENTS = {
    "rope_scaling by type": lambda f: set_config(
        f, "rope_parameters", rope_theta=500, rope_scaling={"type": "linear", "factor": 2}
    ),
    "rope_scaling by rope_type": lambda f: set_config(
        f, "rope_parameters", rope_theta=500, rope_scaling={"rope_type": "linear", "factor": 2}
    ),
    "null rope_scaling": lambda f: set_config(f, rope_scaling=None),
    "defaults left out": lambda f: set_config(
        f, "rms_norm_eps", "hidden_act", "head_dim", "mlp_bias", "dtype"
    ),
    "numbers that are not JSON's": lambda f: add_to_config_text(
        f, '"a": 1000000000000000019884624838656, "b": Infinity'
    ),
    "bfloat16 weights": lambda f: convert(f, torch.bfloat16),
    "float16 weights": lambda f: convert(f, torch.float16),
    "shards": shard,
    "tied, stored twice": lambda f: add_tensor(f, "lm_head.weight"),
    "tied, stored as the head": lambda f: rename(f, "model.embed_tokens", "lm_head"),
    "names without a prefix": lambda f: rename(f, "model.", ""),
    "stored frequencies": lambda f: add_tensor(f, "model.layers.0.self_attn.rotary_emb.inv_freq"),
    "a stray file": lambda f: (f / "consolidated.safetensors").write_bytes(b"stray"),
}


@pytest.mark.parametrize("name", EQUIVALENTS)
def test_equal_meanings_give_equal_logits(name, folder, original):
    EQUIVALENTS[name](folder)
    assert sample(folder)[0] == original[1]


def test_a_stale_index_is_ignored_with_a_warning(folder, original):
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": {"model.norm.weight": "gone"}}))
    scored, log = sample(folder)
    assert scored == original[1]
    assert "ignoring" in log


def test_overrides_replace_the_config(folder, original):
    set_config(folder, rms_norm_eps=0.5)
    assert sample(folder)[0] != original[1]
    assert sample(folder, "--hf-overrides", '{"rms_norm_eps": 1e-6}')[0] == original[1]


def test_gemma3_with_a_vision_tower_serves_text(tmp_path):
    text = SMALL | {
        "head_dim": 16,
        "sliding_window": 19,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    }
    vision = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 28,
        "patch_size": 14,
    }
    model = Gemma3ForConditionalGeneration(
        Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    )
    randomize(model)
    model.save_pretrained(tmp_path)
    check_parity(tmp_path)


def drop_shard(folder):
    shard(folder)
    next(folder.glob("model-00002-*")).unlink()


def cut_file(folder, size):
    (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:size])


FAULTS = {
    "git-lfs pointer": lambda f: (f / WEIGHTS).write_text(
        "version https://git-lfs.github.com/spec/v1\nsize 9\n"
    ),
    "cut short at": lambda f: cut_file(f, -1000),
    "cut short; download": lambda f: cut_file(f, 100),
    "not a safetensors file": lambda f: (f / WEIGHTS).write_text("<html>Not found</html>"),
    "model-00002-of": drop_shard,
    "pickle": lambda f: (f / WEIGHTS).rename(f / "pytorch_model.bin"),
    "lm_head.weight": lambda f: set_config(f, tie_word_embeddings=False),
    "layers.3.input_layernorm.weight": lambda f: set_config(f, num_hidden_layers=4),
    "model.layers.2.": lambda f: set_config(f, num_hidden_layers=2),
    "[136, 96]": lambda f: set_config(f, intermediate_size=144),
    "I32": lambda f: convert(f, torch.int32),
    '"spiral"': lambda f: set_config(f, rope_scaling={"rope_type": "spiral"}),
    '"mamba"': lambda f: set_config(f, model_type="mamba"),
    '"mish"': lambda f: set_config(f, hidden_act="mish"),
    "hidden_size must be": lambda f: set_config(f, hidden_size="96"),
    "cannot share 4": lambda f: set_config(f, num_key_value_heads=4),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_broken_folder_is_refused_with_the_cause(cause, folder):
    FAULTS[cause](folder)
    command = [STOKER, "serve", folder, *device_flags(), "--port", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 1
    assert cause in result.stderr
