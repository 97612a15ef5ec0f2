"""Tiny checkpoints of the families with experts."""

from pathlib import Path
from typing import Any

from checkpoints import SMALL, randomize
from transformers import AutoConfig, AutoModelForCausalLM

LATENT = {
    "num_key_value_heads": 6,
    "kv_lora_rank": 48,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16,
    "v_head_dim": 40,
    "moe_intermediate_size": 40,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "first_k_dense_replace": 1,
    "rms_norm_eps": 0.05,
    "rope_parameters": {
        "rope_type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 64,
        "mscale": 1.5,
        "mscale_all_dim": 0.7,
    },
}
FAMILIES: dict[str, dict[str, Any]] = {
    "mixtral": {"num_local_experts": 5, "sliding_window": 23},
    "qwen2_moe": {
        "num_experts": 12,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 40,
        "shared_expert_intermediate_size": 72,
        "mlp_only_layers": [1],
        "use_sliding_window": True,
        "sliding_window": 21,
    },
    "qwen3_moe": {
        "num_experts": 20,
        "num_experts_per_tok": 6,
        "moe_intermediate_size": 48,
        "norm_topk_prob": True,
        "num_hidden_layers": 4,
        "decoder_sparse_step": 2,
        "head_dim": 32,
    },
    "granitemoe": {
        "num_local_experts": 9,
        "num_experts_per_tok": 3,
        "embedding_multiplier": 6.0,
        "residual_multiplier": 0.4,
        "attention_multiplier": 0.3,
        "logits_scaling": 0.7,
        "tie_word_embeddings": True,
    },
    "dbrx": {
        "d_model": 96,
        "n_heads": 6,
        "n_layers": 3,
        "max_seq_len": 256,
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 1.5, "rope_theta": 500.0},
        "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
        "ffn_config": {"ffn_hidden_size": 56, "moe_num_experts": 6, "moe_top_k": 2},
    },
    "gpt_oss": {
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
        "intermediate_size": 160,
        "head_dim": 64,
        "sliding_window": 19,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 4.0,
            "truncate": False,
            "original_max_position_embeddings": 64,
        },
    },
    "deepseek_v2": LATENT | {"q_lora_rank": None, "routed_scaling_factor": 1.5},
    "deepseek_v3": LATENT | {"q_lora_rank": 56, "n_group": 4, "topk_group": 2},
    "llama4_text": {
        "num_hidden_layers": 4,
        "head_dim": 32,
        "num_local_experts": 5,
        "intermediate_size": 56,
        "intermediate_size_mlp": 136,
        "interleave_moe_layer_step": 2,
        "no_rope_layer_interval": 3,
        "attention_chunk_size": 28,
        "floor_scale": 12,
        "attn_scale": 0.4,
    },
}


def write_experts(folder: Path, model_type: str, as_on_the_hub: bool = True, **settings: Any) -> Path:
    """Otherwise the tensors have the names and shapes that transformers 5 gives them in memory."""
    base = {"vocab_size": SMALL["vocab_size"]} if model_type == "dbrx" else SMALL
    config = AutoConfig.for_model(model_type, **(base | FAMILIES[model_type] | settings))
    model = AutoModelForCausalLM.from_config(config)
    randomize(model)
    for name, parameter in model.named_parameters():
        if name.endswith(("sinks", "gate_up_proj_bias")):  # so that sinks matter, and clamps are reached
            parameter.data *= 16
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(0, 0.2)
    model.save_pretrained(folder, save_original_format=as_on_the_hub)
    return folder
