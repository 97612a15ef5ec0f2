"""Adapters on each kind of base, against transformers with their changes merged in; and those refused."""

import json
import re
import shutil

import pytest
import torch
from checkpoints import write_checkpoint
from expert_families import write_experts
from hybrid_families import write_hybrid
from loading import refusal
from packers import WHOLE, edit_tensors, fp8, quantize_checkpoint
from parity import (
    ON_GPU,
    SMALL_ENGINE,
    Scored,
    assert_agreement,
    assert_rows_agree,
    device_flags,
    generate,
    load_reference,
    random_prompts,
    run_reference,
)
from safetensors.torch import load_file, save_file
from transformers import AutoModel

PROMPTS = random_prompts(300, (50, 9))
RANK = 5
ALPHA = 4
PROJECTIONS = r"^(?!.*(\.experts\.|kv_b_proj|pooler)).*(_proj\w*|c_attn|c_fc|query|key|value|dense)\.weight$"
WRITERS = {
    "phi3": write_checkpoint,
    "gpt2": write_checkpoint,
    "deepseek_v3": write_experts,
    "llama4_text": write_experts,
    "qwen3_next": write_hybrid,
    "qwen3_5_text": write_hybrid,
}
# In 16 bits a few tokens would change experts, and with them their whole results.
WITHOUT_EXPERTS = {
    "deepseek_v3": {"first_k_dense_replace": 3},
    "llama4_text": {"moe_layers": []},
    "qwen3_next": {"mlp_only_layers": [0, 1, 2, 3]},
}


def write_folder(folder, tensors, **config):
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps(config))


def write_lora(folder, base, transposed=False):
    """Adapts every projection that can be. Gives the change to each weight."""
    torch.manual_seed(1)
    factors, changes = {}, {}
    for name, weight in load_file(base / "model.safetensors").items():
        if re.search(PROJECTIONS, name):
            rows, columns = (weight.T if transposed else weight).shape
            shrink, expand = torch.randn(RANK, columns) / 10, torch.randn(rows, RANK) / 3
            stem = f"base_model.model.{name.removesuffix('.weight')}"
            factors |= {f"{stem}.lora_A.weight": shrink, f"{stem}.lora_B.weight": expand}
            change = ALPHA / RANK * expand @ shrink
            changes[name] = change.T if transposed else change
    targets = sorted({name.split(".")[-2] for name in changes})
    write_folder(folder, factors, peft_type="LORA", r=RANK, lora_alpha=ALPHA, target_modules=targets)
    return changes


def write_merge(root, base, transposed=False):
    """Writes a LoRA for `serve_tuned`, and gives a copy of the base with that merged into it."""
    changes = write_lora(root / "adapter", base, transposed)
    merged = shutil.copytree(base, root / "merged")
    edit_tensors(
        merged, lambda tensors: tensors.update({name: tensors[name] + changes[name] for name in changes})
    )
    return merged


@pytest.fixture
def serve_tuned(serve, tmp_path):
    return lambda base: serve(
        base, *device_flags(), *SMALL_ENGINE, "--lora-modules", f"tuned={tmp_path / 'adapter'}"
    )


@pytest.mark.parametrize("model_type", WRITERS)
def test_a_lora_equals_its_merge(model_type, serve_tuned, tmp_path):
    settings = WITHOUT_EXPERTS.get(model_type, {}) if ON_GPU else {}
    base = WRITERS[model_type](tmp_path / "base", model_type, **settings)
    merged = write_merge(tmp_path, base, transposed=model_type == "gpt2")
    assert_agreement(merged, {"adapted": generate(serve_tuned(base), PROMPTS, model="tuned")[0]})


def test_a_quantised_base(serve_tuned, tmp_path):
    plain = write_checkpoint(tmp_path / "plain", "llama")
    groups = {"all": {"weights": {"type": "float", "num_bits": 8}}}
    scheme = {"quant_method": "compressed-tensors", "config_groups": groups}
    quantize_checkpoint(plain, tmp_path / "packed", {"_proj": fp8(1, WHOLE)}, scheme)
    merged = write_merge(tmp_path, plain)
    assert_agreement(
        merged, {"adapted": generate(serve_tuned(tmp_path / "packed"), PROMPTS, model="tuned")[0]}
    )


def test_an_encoder(serve_tuned, tmp_path):
    base = write_checkpoint(tmp_path / "base", "bert", AutoModel)
    merged = write_merge(tmp_path, base)
    reply = serve_tuned(base).post("/v1/embeddings", input=PROMPTS, model="tuned")

    def embed(model):
        rows = [run_reference(model, prompt).last_hidden_state[0, 0].float() for prompt in PROMPTS]
        return [row / row.norm() for row in rows]

    assert_rows_agree(merged, AutoModel, [item["embedding"] for item in reply["data"]], embed)


@pytest.mark.parametrize(
    ("model_type", "settings"), [("granite", {"embedding_multiplier": 6.0}), ("gemma2", {"head_dim": 32})]
)
def test_a_tuned_prompt_is_scaled_as_given_embeddings_are(model_type, settings, serve_tuned, tmp_path):
    """The prompt is what the model's embedding module makes of some tokens, and spans two steps."""
    base = write_checkpoint(tmp_path / "base", model_type, **settings)
    prefix = list(range(10, 50))
    rows = load_reference(base).cpu().get_input_embeddings()(torch.tensor(prefix)).detach()
    write_folder(
        tmp_path / "adapter",
        {"prompt_embeddings": rows},
        peft_type="PROMPT_TUNING",
        num_virtual_tokens=len(prefix),
    )
    sequences = [
        Scored(
            prefix + tuned.tokens, [(len(prefix) + at, token, value) for at, token, value in tuned.logprobs]
        )
        for tuned in generate(serve_tuned(base), PROMPTS, model="tuned")[0]
    ]
    assert_agreement(base, {"tuned": sequences})


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("base"), "llama")


def edit_json(folder, changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_factors(folder, changes):
    """None takes a tensor away."""
    path = folder / "adapter_model.safetensors"
    tensors = load_file(path) | {f"base_model.model.{name}": value for name, value in changes.items()}
    save_file({name: value.clone() for name, value in tensors.items() if value is not None}, path)


UP = "model.layers.1.mlp.up_proj"
FAULTS = {
    "sets use_dora, and DoRA is not supported": (edit_json, {"use_dora": True}),
    "sets modules_to_save": (edit_json, {"modules_to_save": ["lm_head"]}),
    'sets bias to "all"': (edit_json, {"bias": "all"}),
    "changes the base's weights": (edit_json, {"init_lora_weights": "pissa_niter_4"}),
    'peft_type "IA3" are not supported': (edit_json, {"peft_type": "IA3"}),
    "lacks the tensor prompt_embeddings": (edit_json, {"peft_type": "PROMPT_TUNING"}),
    f"gives {UP} the rank 9, and its tensors have 5": (edit_json, {"rank_pattern": {r"1\.mlp\.up_proj": 9}}),
    "alpha_pattern: missing closing parenthesis": (edit_json, {"alpha_pattern": {"(up": 2}}),
    f"lacks lora_B for {UP}": (edit_factors, {f"{UP}.lora_B.weight": None}),
    "infinite or not a number": (edit_factors, {f"{UP}.lora_A.weight": torch.full((RANK, 96), torch.nan)}),
    "adapting embeddings is not": (
        edit_factors,
        {"model.embed_tokens.lora_embedding_A": torch.ones(RANK, 331)},
    ),
    "adapting experts is not": (
        edit_factors,
        {"model.layers.0.mlp.experts.lora_A.weight": torch.ones(RANK, 96)},
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_explained(message, base, tmp_path):
    write_lora(tmp_path / "lora", base)
    edit, changes = FAULTS[message]
    edit(tmp_path / "lora", changes)
    assert message in refusal(base, "--lora-modules", f"tuned={tmp_path / 'lora'}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"intermediate_size": 64}, "is 64 x 96, and this model's is 136 x 96"),
        ({"num_hidden_layers": 2}, "it has 2 layers, and this model 3"),
        ({"num_hidden_layers": 4}, "has the tensor base_model.model.model.layers.3."),
    ],
)
def test_an_adapter_for_another_base_is_refused(settings, message, base, tmp_path):
    write_lora(tmp_path / "lora", write_checkpoint(tmp_path / "other", "llama", **settings))
    text = refusal(base, "--lora-modules", f"tuned={tmp_path / 'lora'}")
    assert "an adapter for another base model" in text
    assert message in text
