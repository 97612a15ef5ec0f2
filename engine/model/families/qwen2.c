/* Qwen2 and Qwen2.5: Llama with biases on queries, keys and values. The upper layers may slide. */
#include "engine/model/families/families.h"

void qwen_describe_windows(model_config *config, model_spec *spec)
{
    if (!config_flag(config, "use_sliding_window"))
        return;
    int first_sliding = config_count_or(config, "max_window_layers", 0);
    for (int i = 0; i < spec->layer_count; i++)
        spec->layers[i].attention.window = layer_window(config, i, i >= first_sliding);
}

void qwen2_describe(model_config *config, model_spec *spec)
{
    llama_describe(config, spec);
    qwen_describe_windows(config, spec);
    for (int i = 0; i < spec->layer_count; i++) {
        spec->layers[i].attention.qkv_bias = true;
        spec->layers[i].attention.output_bias = false;
    }
}

static const config_default defaults[] = {
    {"vocab_size", "151936"},
    {"hidden_size", "4096"},
    {"intermediate_size", "22016"},
    {"num_hidden_layers", "32"},
    {"num_attention_heads", "32"},
    {"num_key_value_heads", "32"},
    {"max_position_embeddings", "32768"},
    {"hidden_act", "\"silu\""},
    {"sliding_window", "4096"},
    {"max_window_layers", "28"},
    {NULL, NULL},
};

const model_family qwen2_family = {
    .model_type = "qwen2",
    .defaults = defaults,
    .describe = qwen2_describe,
};
