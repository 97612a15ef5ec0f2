/* Phi-3: Mistral with its projections stored fused. */
#include "engine/model/families/families.h"

static const tensor_name tensor_names[] = {
    {ROLE_QKV, "layers.#.self_attn.qkv_proj"},
    {ROLE_GATE_UP, "layers.#.mlp.gate_up_proj"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "32064"},
    {"hidden_size", "3072"},
    {"intermediate_size", "8192"},
    {"num_hidden_layers", "32"},
    {"num_attention_heads", "32"},
    {"max_position_embeddings", "4096"},
    {"original_max_position_embeddings", "4096"},
    {"hidden_act", "\"silu\""},
    {"rms_norm_eps", "1e-5"},
    {NULL, NULL},
};

const model_family phi3_family = {
    .model_type = "phi3",
    .defaults = defaults,
    .describe = mistral_describe,
    .tensors = tensor_names,
};
