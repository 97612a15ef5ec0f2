"""Each dense family, each with gated delta networks, and each kind of RoPE, against transformers."""

import pytest
import torch
from checkpoints import edit_config, write_checkpoint
from hybrid_families import HYBRIDS, write_hybrid, write_with_tower
from loading import refusal
from packers import edit_tensors
from parity import ON_GPU, PROMPT_LENGTHS, check_parity
from rounded_parity import check_rounded_parity

WINDOWS = {"use_sliding_window": True, "sliding_window": 21, "max_window_layers": 1}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 24, "sliding_window": 19}
FAMILIES = {
    "llama": ("llama", {}),
    "llama with biases, tied": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    ),
    "llama with wide heads": ("llama", {"head_dim": 128, "num_key_value_heads": 1}),
    "mistral": ("mistral", {"sliding_window": 23}),
    "qwen2": ("qwen2", WINDOWS),
    "qwen3": ("qwen3", WINDOWS | {"head_dim": 48}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": (
        "gemma3_text",
        GEMMA
        | {
            "head_dim": 256,
            "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
            "rope_parameters": {
                "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 5000.0},
                "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
            },
        },
    ),
    "granite": (
        "granite",
        {
            "embedding_multiplier": 6.0,
            "residual_multiplier": 0.4,
            "attention_multiplier": 0.3,
            "logits_scaling": 0.7,
        },
    ),
    "phi3": (
        "phi3",
        {"sliding_window": 50, "partial_rotary_factor": 0.75, "original_max_position_embeddings": 256},
    ),
    "gpt2": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "opt": ("opt", {"ffn_dim": 136}),
    "opt with norms after, no biases": (
        "opt",
        {"ffn_dim": 136, "do_layer_norm_before": False, "enable_bias": False},
    ),
}
ORIGINAL = {"original_max_position_embeddings": 64}
ROPES = {
    "linear": {"rope_type": "linear", "factor": 4.0},
    "llama3": ORIGINAL
    | {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "yarn": ORIGINAL | {"rope_type": "yarn", "factor": 4.0},
    "yarn in full": ORIGINAL
    | {
        "rope_type": "yarn",
        "factor": 4.0,
        "beta_fast": 4.0,
        "beta_slow": 0.5,
        "truncate": False,
        "mscale": 2.0,
        "mscale_all_dim": 0.5,
    },
}
# A state's snapshot is taken at the end of the prompt's last whole block.
SNAPSHOT_POSITION = PROMPT_LENGTHS[0] // 16 * 16


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name, tmp_path):
    model_type, settings = FAMILIES[name]
    check_parity(write_checkpoint(tmp_path, model_type, **settings))


def check_hybrid(folder):
    (check_rounded_parity if ON_GPU else check_parity)(folder, least_cached=SNAPSHOT_POSITION)


@pytest.mark.parametrize("model_type", HYBRIDS)
def test_hybrid(model_type, tmp_path):
    check_hybrid(write_hybrid(tmp_path, model_type))


@pytest.mark.parametrize(
    ("model_type", "tied", "sees"), [("qwen3_5", True, True), ("qwen3_5_moe", False, False)]
)
def test_a_hybrid_leaves_out_its_predicting_layer_and_may_its_tower(model_type, tied, sees, tmp_path):
    write_with_tower(tmp_path, model_type, tied)
    edit_tensors(tmp_path, lambda tensors: tensors.update({"mtp.norm.weight": torch.ones(96)}))
    if not sees:
        edit_config(tmp_path, lambda config: config.update(vision_config=None))
    check_hybrid(tmp_path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ('{"num_hidden_layers": 3}', "at least one layer must have full attention"),
        ('{"linear_num_key_heads": 5}', "must be a multiple of linear_num_key_heads"),
        ('{"linear_key_head_dim": 256}', "multiples of 8, up to 128"),
        ('{"linear_conv_kernel_dim": 5}', "linear_conv_kernel_dim must be from 2 to 4"),
    ],
)
def test_a_hybrids_wrong_config_is_explained(overrides, message):
    assert message in refusal("qwen3-next-80b-a3b", "--load-format", "dummy", "--hf-overrides", overrides)


@pytest.mark.parametrize("name", ROPES)
def test_rope(name, tmp_path):
    check_parity(write_checkpoint(tmp_path, "llama", rope_parameters=ROPES[name] | {"rope_theta": 300.0}))


@pytest.mark.parametrize("side", ["short", "long"])
def test_longrope_chooses_its_factors_by_the_limit_on_the_context(side, tmp_path):
    factors = {"short_factor": [1 + i / 10 for i in range(8)], "long_factor": [1.0 + i for i in range(8)]}
    settings = {"original_max_position_embeddings": 200, "max_position_embeddings": 800}
    for name in ("ours", "theirs"):
        write_checkpoint(
            tmp_path / name, "phi3", rope_parameters=factors | {"rope_type": "longrope"}, **settings
        )
    # transformers goes by each call's length, and every sequence here is short.
    edit_config(
        tmp_path / "theirs",
        lambda config: config["rope_parameters"].update(short_factor=factors[f"{side}_factor"]),
    )
    check_parity(
        tmp_path / "ours", "--max-model-len", 200 if side == "short" else 201, reference=tmp_path / "theirs"
    )


@pytest.mark.skipif(not ON_GPU, reason="these variants exist on the GPU; run `make test-gpu`")
@pytest.mark.parametrize("name", ["qwen3", "gemma2", "gpt2"])
@pytest.mark.parametrize(
    ("dtype", "flags"),
    [("float16", ()), ("bfloat16", ("--kernels", "sm80")), ("bfloat16", ("--enforce-eager",))],
)
def test_gpu_variant(name, dtype, flags, tmp_path):
    model_type, settings = FAMILIES[name]
    check_parity(write_checkpoint(tmp_path, model_type, **settings), *flags, dtype=dtype)
