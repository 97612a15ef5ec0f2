/* Qwen3-Next: gated delta networks, with gated attention in every few layers, and Qwen2-MoE's experts. */
#include "engine/model/families/families.h"

enum {
    SIZE_UNIT = 8,
    MAX_HEADS = 1024
};

static delta_shape describe_delta(model_config *config)
{
    delta_shape shape = {
        .key_head_count = config_size_or(config, "linear_num_key_heads", 16),
        .value_head_count = config_size_or(config, "linear_num_value_heads", 32),
        .key_size = config_size_or(config, "linear_key_head_dim", 128),
        .value_size = config_size_or(config, "linear_value_head_dim", 128),
        .convolution_width = config_size_or(config, "linear_conv_kernel_dim", 4),
    };
    if (shape.value_head_count % shape.key_head_count != 0 || shape.value_head_count > MAX_HEADS)
        config_fail(config, STK_INVALID,
                    "linear_num_value_heads must be a multiple of linear_num_key_heads, up to %d", MAX_HEADS);
    if (shape.key_size % SIZE_UNIT != 0 || shape.value_size % SIZE_UNIT != 0 ||
        shape.key_size > MAX_DELTA_HEAD_SIZE || shape.value_size > MAX_DELTA_HEAD_SIZE)
        config_fail(config, STK_UNSUPPORTED,
                    "linear_key_head_dim and linear_value_head_dim must be multiples of %d, up to %d",
                    SIZE_UNIT, MAX_DELTA_HEAD_SIZE);
    if (shape.convolution_width < 2 || shape.convolution_width > MAX_CONVOLUTION_WIDTH)
        config_fail(config, STK_UNSUPPORTED, "linear_conv_kernel_dim must be from 2 to %d",
                    MAX_CONVOLUTION_WIDTH);
    if (config_activation(config, "hidden_act") != ACTIVATION_SILU)
        config_fail(config, STK_UNSUPPORTED, "hidden_act must be silu");
    return shape;
}

static const tensor_name next_token_names[] = {
    {ROLE_EMBEDDING_NORM, "pre_fc_norm_embedding"},
    {ROLE_CONNECTOR_NORM, "pre_fc_norm_hidden"},
    {ROLE_CONNECTOR, "fc"},
    {ROLE_NONE, NULL},
};

static const model_family next_token_layer = {
    .model_type = "qwen3_next_mtp",
    .prefixes = (const char *const[]){"mtp.", NULL},
    .tensors = next_token_names,
};

void qwen_describe_hybrid(model_config *config, model_spec *spec)
{
    llama_describe(config, spec);
    spec->norm_weight_offset = 1;
    spec->next_token_layer = &next_token_layer;
    if (spec->layers[0].attention.head_size % SIZE_UNIT != 0)
        config_fail(config, STK_UNSUPPORTED, "head_dim must be a multiple of %d", SIZE_UNIT);
    delta_shape delta = describe_delta(config);
    int interval = config_size_or(config, "full_attention_interval", 4);
    bool attends = false;
    for (int i = 0; i < spec->layer_count; i++) {
        layer_spec *layer = &spec->layers[i];
        if (layer_has_type(config, i, "linear_attention", (i + 1) % interval != 0)) {
            layer->mixer = MIXER_DELTA;
            layer->delta = delta;
        } else {
            layer->attention.head_norms = true;
            layer->attention.gated = true;
            attends = true;
        }
    }
    if (!attends)
        config_fail(config, STK_UNSUPPORTED, "at least one layer must have full attention");
}

static void describe(model_config *config, model_spec *spec)
{
    qwen_describe_hybrid(config, spec);
    qwen_describe_experts(config, spec, config_size(config, "shared_expert_intermediate_size"));
}

static const tensor_name tensor_names[] = {
    {ROLE_DELTA_QKVZ, "layers.#.linear_attn.in_proj_qkvz"},
    {ROLE_DELTA_BA, "layers.#.linear_attn.in_proj_ba"},
    {ROLE_DELTA_CONVOLUTION, "layers.#.linear_attn.conv1d.weight"},
    {ROLE_DELTA_DECAY, "layers.#.linear_attn.A_log"},
    {ROLE_DELTA_STEP, "layers.#.linear_attn.dt_bias"},
    {ROLE_DELTA_NORM, "layers.#.linear_attn.norm.weight"},
    {ROLE_DELTA_OUTPUT, "layers.#.linear_attn.out_proj"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "151936"},
    {"hidden_size", "2048"},
    {"intermediate_size", "5632"},
    {"num_hidden_layers", "48"},
    {"num_attention_heads", "16"},
    {"num_key_value_heads", "2"},
    {"head_dim", "256"},
    {"max_position_embeddings", "32768"},
    {"hidden_act", "\"silu\""},
    {"partial_rotary_factor", "0.25"},
    {"moe_intermediate_size", "512"},
    {"shared_expert_intermediate_size", "512"},
    {"num_local_experts", "512"},
    {"num_experts_per_tok", "10"},
    {"norm_topk_prob", "true"},
    {NULL, NULL},
};

const model_family qwen3_next_family = {
    .model_type = "qwen3_next",
    .defaults = defaults,
    .describe = describe,
    .tensors = tensor_names,
    .unused = (const char *const[]){"mtp.*", NULL},
};
