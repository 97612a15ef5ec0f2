/* DBRX: LayerNorm without a bias, clipped queries, keys and values, and experts. */
#include <math.h>

#include "engine/model/families/families.h"
#include "engine/model/rope.h"

static experts_spec describe_ffn(model_config *config)
{
    const char *key = "moe_normalize_expert_weights";
    model_config ffn = config_section(config, "ffn_config");
    model_config function = config_section(&ffn, "ffn_act_fn");
    if (config_number_or(&ffn, key, 1) != 1)
        config_fail(&ffn, STK_UNSUPPORTED, "%s must be 1 or null", key);
    experts_spec experts = {
        .count = config_size(&ffn, "moe_num_experts"),
        .width = config_size(&ffn, "ffn_hidden_size"),
        .activation = config_activation(&function, "name"),
        .routing = {.chosen_count = config_size(&ffn, "moe_top_k"),
                    .renormalize = config_value(&ffn, key) != NULL,
                    .scale = 1},
    };
    config->failed |= ffn.failed || function.failed;
    return experts;
}

static void describe(model_config *config, model_spec *spec)
{
    spec->vocabulary_size = config_size(config, "vocab_size");
    spec->hidden_size = config_size(config, "d_model");
    spec->max_length = config_size(config, "max_seq_len");
    spec->norm = NORM_LAYER;
    spec->norm_epsilon = 1e-5f;

    int head_count = config_size(config, "n_heads");
    int head_size = spec->hidden_size / head_count;
    layer_spec layer = {.experts = describe_ffn(config)};
    model_config attention = config_section(config, "attn_config");
    layer.attention = (attention_spec){
        .head_count = head_count,
        .kv_head_count = config_size_or(&attention, "kv_n_heads", 1),
        .head_size = head_size,
        .scale = 1 / sqrt(head_size),
        .clip = config_number_or(&attention, "clip_qkv", 0),
    };
    double theta = config_number_or(&attention, "rope_theta", 1e4);
    config->failed |= attention.failed;
    layer.attention.rope = rope_add(config, spec, rope_parameters(config), theta, head_size);
    repeat_layer(config, spec, "n_layers", &layer);
}

static const tensor_name tensor_names[] = {
    {ROLE_EMBEDDING, "wte"},
    {ROLE_FINAL_NORM, "norm_f"},
    {ROLE_ATTENTION_NORM, "blocks.#.norm_attn_norm.norm_1"},
    {ROLE_QKV, "blocks.#.norm_attn_norm.attn.Wqkv"},
    {ROLE_ATTENTION_OUTPUT, "blocks.#.norm_attn_norm.attn.out_proj"},
    {ROLE_MLP_NORM, "blocks.#.norm_attn_norm.norm_2"},
    {ROLE_ROUTER, "blocks.#.ffn.router.layer"},
    {ROLE_EXPERT_GATE, "blocks.#.ffn.experts.mlp.w1"},
    {ROLE_EXPERT_UP, "blocks.#.ffn.experts.mlp.v1"},
    {ROLE_EXPERT_DOWN, "blocks.#.ffn.experts.mlp.w2"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "32000"},
    {"d_model", "2048"},
    {"n_heads", "16"},
    {"n_layers", "24"},
    {"max_seq_len", "2048"},
    {"ffn_config", "{\"ffn_hidden_size\": 3584, \"moe_num_experts\": 4, \"moe_top_k\": 1, "
                   "\"moe_normalize_expert_weights\": 1, \"ffn_act_fn\": {\"name\": \"silu\"}}"},
    {NULL, NULL},
};

const model_family dbrx_family = {
    .model_type = "dbrx",
    .defaults = defaults,
    .describe = describe,
    .tensors = tensor_names,
    .transposed = ROLE_BIT(ROLE_EXPERT_DOWN),
};
