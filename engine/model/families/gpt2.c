/* GPT-2: LayerNorm, learned positions, biases everywhere and an MLP without a gate. */
#include "engine/model/families/families.h"

static void describe(model_config *config, model_spec *spec)
{
    config_refuse_flag(config, "add_cross_attention");
    spec->vocabulary_size = config_size(config, "vocab_size");
    spec->hidden_size = config_size(config, "n_embd");
    spec->max_length = config_size(config, "n_positions");
    spec->learned_position_count = spec->max_length;
    spec->tied_head = config_flag(config, "tie_word_embeddings");
    spec->norm = NORM_LAYER;
    spec->norm_bias = true;
    spec->norm_epsilon = config_number_or(config, "layer_norm_epsilon", 1e-5);

    int head_count = config_size(config, "n_head");
    int mlp_width = config_size_or(config, "n_inner", 4 * spec->hidden_size);
    layer_spec layer =
        plain_layer(spec, head_count, mlp_width, config_activation(config, "activation_function"));
    if (!config_flag(config, "scale_attn_weights"))
        layer.attention.scale = 1;
    repeat_layer(config, spec, "n_layer", &layer);
    if (config_flag(config, "scale_attn_by_inverse_layer_idx"))
        for (int i = 0; i < spec->layer_count; i++)
            spec->layers[i].attention.scale /= i + 1;
}

static const tensor_name tensor_names[] = {
    {ROLE_EMBEDDING, "wte"},       {ROLE_POSITIONS, "wpe"},
    {ROLE_FINAL_NORM, "ln_f"},     {ROLE_ATTENTION_NORM, "h.#.ln_1"},
    {ROLE_QKV, "h.#.attn.c_attn"}, {ROLE_ATTENTION_OUTPUT, "h.#.attn.c_proj"},
    {ROLE_MLP_NORM, "h.#.ln_2"},   {ROLE_UP, "h.#.mlp.c_fc"},
    {ROLE_DOWN, "h.#.mlp.c_proj"}, {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "50257"},
    {"n_positions", "1024"},
    {"n_embd", "768"},
    {"n_layer", "12"},
    {"n_head", "12"},
    {"activation_function", "\"gelu_new\""},
    {"scale_attn_weights", "true"},
    {"tie_word_embeddings", "true"},
    {NULL, NULL},
};

const model_family gpt2_family = {
    .model_type = "gpt2",
    .defaults = defaults,
    .describe = describe,
    .tensors = tensor_names,
    .unused = (const char *const[]){"*.attn.bias", "*.attn.masked_bias", NULL}, /* the causal mask */
    .transposed =
        ROLE_BIT(ROLE_QKV) | ROLE_BIT(ROLE_ATTENTION_OUTPUT) | ROLE_BIT(ROLE_UP) | ROLE_BIT(ROLE_DOWN),
};
