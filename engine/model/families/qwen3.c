/* Qwen3: Llama with RMSNorm on each query and key head. The upper layers may slide. */
#include "engine/model/families/families.h"

static void describe(model_config *config, model_spec *spec)
{
    llama_describe(config, spec);
    qwen_describe_windows(config, spec);
    for (int i = 0; i < spec->layer_count; i++)
        spec->layers[i].attention.head_norms = true;
}

static const config_default defaults[] = {
    {"vocab_size", "151936"},
    {"hidden_size", "4096"},
    {"intermediate_size", "22016"},
    {"num_hidden_layers", "32"},
    {"num_attention_heads", "32"},
    {"num_key_value_heads", "32"},
    {"head_dim", "128"},
    {"max_position_embeddings", "32768"},
    {"hidden_act", "\"silu\""},
    {"sliding_window", "4096"},
    {"max_window_layers", "28"},
    {NULL, NULL},
};

const model_family qwen3_family = {
    .model_type = "qwen3",
    .defaults = defaults,
    .describe = describe,
};
