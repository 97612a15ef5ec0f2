/* gpt-oss: attention with sinks, in which every other layer slides, and experts with biases and a clamped
 * gate. */
#include "engine/model/families/families.h"

static void describe(model_config *config, model_spec *spec)
{
    llama_describe(config, spec);
    if (config_number_or(config, "swiglu_limit", CLAMPED_LIMIT) != CLAMPED_LIMIT)
        config_fail(config, STK_UNSUPPORTED, "swiglu_limit must be %g", CLAMPED_LIMIT);
    experts_spec experts = describe_experts(config, "intermediate_size", true);
    experts.activation = ACTIVATION_CLAMPED;
    experts.bias = true;
    replace_mlps(spec, experts);
    for (int i = 0; i < spec->layer_count; i++) {
        spec->layers[i].attention.window = layer_window(config, i, i % 2 == 0);
        spec->layers[i].attention.sinks = true;
    }
}

static const tensor_name tensor_names[] = {
    {ROLE_SINKS, "layers.#.self_attn.sinks"},
    {ROLE_ROUTER, "layers.#.mlp.router"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "201088"},
    {"hidden_size", "2880"},
    {"intermediate_size", "2880"},
    {"num_hidden_layers", "36"},
    {"num_attention_heads", "64"},
    {"num_key_value_heads", "8"},
    {"head_dim", "64"},
    {"max_position_embeddings", "131072"},
    {"hidden_act", "\"silu\""},
    {"rms_norm_eps", "1e-5"},
    {"sliding_window", "128"},
    {"attention_bias", "true"},
    {"rope_theta", "150000"},
    {"rope_parameters", "{\"rope_type\": \"yarn\", \"factor\": 32, \"truncate\": false, "
                        "\"original_max_position_embeddings\": 4096}"},
    {"num_local_experts", "128"},
    {"num_experts_per_tok", "4"},
    {NULL, NULL},
};

const model_family gpt_oss_family = {
    .model_type = "gpt_oss",
    .defaults = defaults,
    .describe = describe,
    .tensors = tensor_names,
    .transposed = ROLE_BIT(ROLE_EXPERT_GATE_UP) | ROLE_BIT(ROLE_EXPERT_DOWN),
    .interleaved = true,
};
