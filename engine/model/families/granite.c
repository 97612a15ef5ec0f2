/* Granite: Llama with four multipliers. */
#include "engine/model/families/families.h"

void granite_describe(model_config *config, model_spec *spec)
{
    llama_describe(config, spec);
    spec->embedding_scale = config_number_or(config, "embedding_multiplier", 1);
    spec->scales_virtual_tokens = true;
    spec->residual_scale = config_number_or(config, "residual_multiplier", 1);
    spec->logit_scale = 1 / config_number_or(config, "logits_scaling", 1);
    for (int i = 0; i < spec->layer_count; i++)
        spec->layers[i].attention.scale = config_number_or(config, "attention_multiplier", 1);
}

static const config_default defaults[] = {
    {"vocab_size", "32000"},        {"hidden_size", "4096"},
    {"intermediate_size", "11008"}, {"num_hidden_layers", "32"},
    {"num_attention_heads", "32"},  {"max_position_embeddings", "2048"},
    {"hidden_act", "\"silu\""},     {NULL, NULL},
};

const model_family granite_family = {
    .model_type = "granite",
    .defaults = defaults,
    .describe = granite_describe,
};
