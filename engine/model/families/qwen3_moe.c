/* Qwen3-MoE: Qwen3 with experts in some or all of its layers. Either every layer slides or none does. */
#include "engine/model/families/families.h"

static void describe(model_config *config, model_spec *spec)
{
    llama_describe(config, spec);
    qwen_describe_experts(config, spec, 0);
    int window = config_flag(config, "use_sliding_window") ? config_size_or(config, "sliding_window", 0) : 0;
    for (int i = 0; i < spec->layer_count; i++) {
        spec->layers[i].attention.head_norms = true;
        spec->layers[i].attention.window = window;
    }
}

static const config_default defaults[] = {
    {"vocab_size", "151936"},
    {"hidden_size", "2048"},
    {"intermediate_size", "6144"},
    {"num_hidden_layers", "24"},
    {"num_attention_heads", "32"},
    {"num_key_value_heads", "4"},
    {"max_position_embeddings", "32768"},
    {"hidden_act", "\"silu\""},
    {"sliding_window", "4096"},
    {"moe_intermediate_size", "768"},
    {"num_local_experts", "128"},
    {"num_experts_per_tok", "8"},
    {NULL, NULL},
};

const model_family qwen3_moe_family = {
    .model_type = "qwen3_moe",
    .defaults = defaults,
    .describe = describe,
};
