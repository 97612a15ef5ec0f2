/* Qwen3.5, dense and with experts: Qwen3-Next with the delta networks' inputs stored apart, under Qwen3-VL's
 * tower without DeepStack. Text has the same position on every axis, so without the tower their M-RoPE is
 * plain RoPE. */
#include "engine/model/families/families.h"

static void describe_sparse(model_config *config, model_spec *spec)
{
    qwen_describe_hybrid(config, spec);
    experts_spec experts = describe_experts(config, "moe_intermediate_size", true);
    experts.weighs_shared = true;
    for (int i = 0; i < spec->layer_count; i++) {
        spec->layers[i].experts = experts;
        spec->layers[i].mlp.width = config_size(config, "shared_expert_intermediate_size");
    }
}

static void describe_dense_with_axes(model_config *config, model_spec *spec)
{
    qwen_describe_hybrid(config, spec);
    qwen_interleave_axes(config, spec);
}

static void describe_sparse_with_axes(model_config *config, model_spec *spec)
{
    describe_sparse(config, spec);
    qwen_interleave_axes(config, spec);
}

static const tensor_name tensor_names[] = {
    {ROLE_DELTA_QKV, "layers.#.linear_attn.in_proj_qkv"},
    {ROLE_DELTA_Z, "layers.#.linear_attn.in_proj_z"},
    {ROLE_DELTA_B, "layers.#.linear_attn.in_proj_b"},
    {ROLE_DELTA_A, "layers.#.linear_attn.in_proj_a"},
    {ROLE_DELTA_CONVOLUTION, "layers.#.linear_attn.conv1d.weight"},
    {ROLE_DELTA_DECAY, "layers.#.linear_attn.A_log"},
    {ROLE_DELTA_STEP, "layers.#.linear_attn.dt_bias"},
    {ROLE_DELTA_NORM, "layers.#.linear_attn.norm.weight"},
    {ROLE_DELTA_OUTPUT, "layers.#.linear_attn.out_proj"},
    {ROLE_NONE, NULL},
};

/* The published checkpoints also have a layer that predicts further tokens. */
static const char *const unused[] = {"mtp.*", NULL};
static const char *const unused_by_text[] = {"mtp.*", "model.visual.*", "visual.*", NULL};

static const config_default dense_defaults[] = {
    {"vocab_size", "248320"},
    {"hidden_size", "4096"},
    {"intermediate_size", "12288"},
    {"num_hidden_layers", "32"},
    {"num_attention_heads", "16"},
    {"num_key_value_heads", "4"},
    {"head_dim", "256"},
    {"max_position_embeddings", "32768"},
    {"hidden_act", "\"silu\""},
    {"partial_rotary_factor", "0.25"},
    {"mrope_section", "[11, 11, 10]"},
    {NULL, NULL},
};

static const config_default sparse_defaults[] = {
    {"vocab_size", "248320"},
    {"hidden_size", "2048"},
    {"intermediate_size", "512"},
    {"num_hidden_layers", "40"},
    {"num_attention_heads", "16"},
    {"num_key_value_heads", "2"},
    {"head_dim", "256"},
    {"max_position_embeddings", "32768"},
    {"hidden_act", "\"silu\""},
    {"partial_rotary_factor", "0.25"},
    {"mrope_section", "[11, 11, 10]"},
    {"moe_intermediate_size", "512"},
    {"shared_expert_intermediate_size", "512"},
    {"num_local_experts", "256"},
    {"num_experts_per_tok", "8"},
    {NULL, NULL},
};

const model_family qwen3_5_text_family = {
    .model_type = "qwen3_5_text",
    .defaults = dense_defaults,
    .describe = qwen_describe_hybrid,
    .tensors = tensor_names,
    .unused = unused_by_text,
};

static const model_family dense_with_axes = {
    .model_type = "qwen3_5_text",
    .defaults = dense_defaults,
    .describe = describe_dense_with_axes,
    .tensors = tensor_names,
    .unused = unused,
};

const model_family qwen3_5_family = {
    .model_type = "qwen3_5",
    .defaults = qwen3_tower_defaults,
    .prefixes = qwen_tower_prefixes,
    .tensors = qwen3_tower_names,
    .shared_tensors = qwen_tower_names,
    .text = &dense_with_axes,
    .without_tower = &qwen3_5_text_family,
    .describe_vision = qwen3_describe_tower,
};

const model_family qwen3_5_moe_text_family = {
    .model_type = "qwen3_5_moe_text",
    .defaults = sparse_defaults,
    .describe = describe_sparse,
    .tensors = tensor_names,
    .unused = unused_by_text,
};

static const model_family sparse_with_axes = {
    .model_type = "qwen3_5_moe_text",
    .defaults = sparse_defaults,
    .describe = describe_sparse_with_axes,
    .tensors = tensor_names,
    .unused = unused,
};

const model_family qwen3_5_moe_family = {
    .model_type = "qwen3_5_moe",
    .defaults = qwen3_tower_defaults,
    .prefixes = qwen_tower_prefixes,
    .tensors = qwen3_tower_names,
    .shared_tensors = qwen_tower_names,
    .text = &sparse_with_axes,
    .without_tower = &qwen3_5_moe_text_family,
    .describe_vision = qwen3_describe_tower,
};
