/* Gemma 2: norms before and after each block, soft caps, and a window on every other layer. */
#include <math.h>

#include "engine/model/families/families.h"

void gemma_describe_layers(model_config *config, model_spec *spec, int period)
{
    llama_describe_layers(config, spec, "hidden_activation");
    config_refuse_flag(config, "use_bidirectional_attention");
    spec->norm_weight_offset = 1;
    spec->embedding_scale = sqrt(spec->hidden_size);
    spec->logit_soft_cap = config_number_or(config, "final_logit_softcapping", 0);
    for (int i = 0; i < spec->layer_count; i++) {
        layer_spec *layer = &spec->layers[i];
        layer->output_norms = true;
        layer->attention.scale = 1 / sqrt(config_size(config, "query_pre_attn_scalar"));
        layer->attention.window = layer_window(config, i, (i + 1) % period != 0);
    }
}

static void describe(model_config *config, model_spec *spec)
{
    gemma_describe_layers(config, spec, 2);
    llama_describe_rope(config, spec);
    for (int i = 0; i < spec->layer_count; i++)
        spec->layers[i].attention.soft_cap = config_number_or(config, "attn_logit_softcapping", 0);
}

const tensor_name gemma_tensor_names[] = {
    {ROLE_ATTENTION_OUTPUT_NORM, "layers.#.post_attention_layernorm"},
    {ROLE_MLP_NORM, "layers.#.pre_feedforward_layernorm"},
    {ROLE_MLP_OUTPUT_NORM, "layers.#.post_feedforward_layernorm"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "256000"},
    {"hidden_size", "2304"},
    {"intermediate_size", "9216"},
    {"num_hidden_layers", "26"},
    {"num_attention_heads", "8"},
    {"num_key_value_heads", "4"},
    {"head_dim", "256"},
    {"max_position_embeddings", "8192"},
    {"hidden_activation", "\"gelu_pytorch_tanh\""},
    {"tie_word_embeddings", "true"},
    {"query_pre_attn_scalar", "256"},
    {"sliding_window", "4096"},
    {"final_logit_softcapping", "30"},
    {"attn_logit_softcapping", "50"},
    {NULL, NULL},
};

const model_family gemma2_family = {
    .model_type = "gemma2",
    .defaults = defaults,
    .describe = describe,
    .tensors = gemma_tensor_names,
};
