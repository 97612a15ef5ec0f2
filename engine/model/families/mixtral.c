/* Mixtral: Mistral with experts in place of each MLP. */
#include "engine/model/families/families.h"

static void describe(model_config *config, model_spec *spec)
{
    mistral_describe(config, spec);
    replace_mlps(spec, describe_experts(config, "intermediate_size", true));
}

static const tensor_name tensor_names[] = {
    {ROLE_ROUTER, "layers.#.block_sparse_moe.gate"},
    {ROLE_EXPERT_GATE, "layers.#.block_sparse_moe.experts.*.w1"},
    {ROLE_EXPERT_UP, "layers.#.block_sparse_moe.experts.*.w3"},
    {ROLE_EXPERT_DOWN, "layers.#.block_sparse_moe.experts.*.w2"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "32000"},
    {"hidden_size", "4096"},
    {"intermediate_size", "14336"},
    {"num_hidden_layers", "32"},
    {"num_attention_heads", "32"},
    {"num_key_value_heads", "8"},
    {"max_position_embeddings", "131072"},
    {"hidden_act", "\"silu\""},
    {"rms_norm_eps", "1e-5"},
    {"rope_theta", "1e6"},
    {"num_local_experts", "8"},
    {"num_experts_per_tok", "2"},
    {NULL, NULL},
};

const model_family mixtral_family = {
    .model_type = "mixtral",
    .defaults = defaults,
    .describe = describe,
    .tensors = tensor_names,
};
