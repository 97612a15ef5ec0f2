/* Mistral: Llama with one sliding window for all layers. */
#include "engine/model/families/families.h"

void mistral_describe(model_config *config, model_spec *spec)
{
    llama_describe(config, spec);
    for (int i = 0; i < spec->layer_count; i++)
        spec->layers[i].attention.window = layer_window(config, i, true);
}

static const config_default defaults[] = {
    {"vocab_size", "32000"},
    {"hidden_size", "4096"},
    {"intermediate_size", "14336"},
    {"num_hidden_layers", "32"},
    {"num_attention_heads", "32"},
    {"num_key_value_heads", "8"},
    {"max_position_embeddings", "131072"},
    {"hidden_act", "\"silu\""},
    {"sliding_window", "4096"},
    {NULL, NULL},
};

const model_family mistral_family = {
    .model_type = "mistral",
    .defaults = defaults,
    .describe = mistral_describe,
};
