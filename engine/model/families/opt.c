/* OPT: LayerNorm before or after each block, learned positions that start at 2, and an MLP without a gate. */
#include "engine/model/families/families.h"

static void describe(model_config *config, model_spec *spec)
{
    spec->vocabulary_size = config_size(config, "vocab_size");
    spec->hidden_size = config_size(config, "hidden_size");
    if (config_size_or(config, "word_embed_proj_dim", spec->hidden_size) != spec->hidden_size)
        config_fail(config, STK_UNSUPPORTED, "word_embed_proj_dim must equal hidden_size");
    if (!config_flag(config, "layer_norm_elementwise_affine"))
        config_fail(config, STK_UNSUPPORTED, "layer_norm_elementwise_affine must be true");
    spec->max_length = config_size(config, "max_position_embeddings");
    spec->first_position = 2;
    spec->learned_position_count = spec->first_position + spec->max_length;
    spec->tied_head = config_flag(config, "tie_word_embeddings");
    spec->post_norms = !config_flag(config, "do_layer_norm_before");
    spec->final_norm = !spec->post_norms && !config_flag(config, "_remove_final_layer_norm");
    spec->norm = NORM_LAYER;
    spec->norm_bias = true;
    spec->norm_epsilon = 1e-5f;

    int head_count = config_size(config, "num_attention_heads");
    int mlp_width = config_size(config, "ffn_dim");
    layer_spec layer =
        plain_layer(spec, head_count, mlp_width, config_activation(config, "activation_function"));
    layer.mlp.bias = config_flag(config, "enable_bias");
    layer.attention.qkv_bias = layer.mlp.bias;
    layer.attention.output_bias = layer.mlp.bias;
    repeat_layer(config, spec, "num_hidden_layers", &layer);
}

static const tensor_name tensor_names[] = {
    {ROLE_EMBEDDING, "decoder.embed_tokens"},
    {ROLE_POSITIONS, "decoder.embed_positions"},
    {ROLE_FINAL_NORM, "decoder.final_layer_norm"},
    {ROLE_ATTENTION_NORM, "decoder.layers.#.self_attn_layer_norm"},
    {ROLE_QUERY, "decoder.layers.#.self_attn.q_proj"},
    {ROLE_KEY, "decoder.layers.#.self_attn.k_proj"},
    {ROLE_VALUE, "decoder.layers.#.self_attn.v_proj"},
    {ROLE_ATTENTION_OUTPUT, "decoder.layers.#.self_attn.out_proj"},
    {ROLE_MLP_NORM, "decoder.layers.#.final_layer_norm"},
    {ROLE_UP, "decoder.layers.#.fc1"},
    {ROLE_DOWN, "decoder.layers.#.fc2"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "50272"},
    {"hidden_size", "768"},
    {"ffn_dim", "3072"},
    {"num_hidden_layers", "12"},
    {"num_attention_heads", "12"},
    {"max_position_embeddings", "2048"},
    {"activation_function", "\"relu\""},
    {"do_layer_norm_before", "true"},
    {"enable_bias", "true"},
    {"layer_norm_elementwise_affine", "true"},
    {"tie_word_embeddings", "true"},
    {NULL, NULL},
};

const model_family opt_family = {
    .model_type = "opt",
    .defaults = defaults,
    .describe = describe,
    .tensors = tensor_names,
};
