/* GraniteMoE: Granite with experts in place of each MLP. */
#include "engine/model/families/families.h"

static void describe(model_config *config, model_spec *spec)
{
    granite_describe(config, spec);
    replace_mlps(spec, describe_experts(config, "intermediate_size", true));
}

static const tensor_name tensor_names[] = {
    {ROLE_ROUTER, "layers.#.block_sparse_moe.router.layer"},
    {ROLE_ROUTER, "layers.#.block_sparse_moe.router"},
    {ROLE_EXPERT_GATE_UP, "layers.#.block_sparse_moe.input_linear"},
    {ROLE_EXPERT_GATE_UP, "layers.#.block_sparse_moe.experts.gate_up_proj"},
    {ROLE_EXPERT_DOWN, "layers.#.block_sparse_moe.output_linear"},
    {ROLE_EXPERT_DOWN, "layers.#.block_sparse_moe.experts.down_proj"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "32000"},        {"hidden_size", "4096"},
    {"intermediate_size", "11008"}, {"num_hidden_layers", "32"},
    {"num_attention_heads", "32"},  {"max_position_embeddings", "2048"},
    {"hidden_act", "\"silu\""},     {"num_local_experts", "8"},
    {"num_experts_per_tok", "2"},   {NULL, NULL},
};

const model_family granite_moe_family = {
    .model_type = "granitemoe",
    .defaults = defaults,
    .describe = describe,
    .tensors = tensor_names,
};
