/* Gemma 3's language model: Gemma 2 with norms on the heads, and a rope of their own for the sliding layers.
 */
#include "engine/model/families/families.h"
#include "engine/model/rope.h"

static void describe(model_config *config, model_spec *spec)
{
    gemma_describe_layers(config, spec, config_size(config, "sliding_window_pattern"));
    const json_t *by_type = config_value(config, "rope_parameters");
    const json_t *scaling = config_value(config, "rope_scaling");
    if (by_type && !json_member(by_type, "full_attention") && !json_member(by_type, "sliding_attention"))
        config_fail(config, STK_INVALID, "rope_parameters must be given for each type of layer");
    int head_size = spec->layers[0].attention.head_size;
    int global =
        rope_add(config, spec, scaling ? scaling : json_member(by_type, "full_attention"),
                 config_as_number(config, json_member(json_member(by_type, "full_attention"), "rope_theta"),
                                  "rope_theta", config_number_or(config, "rope_theta", 1e6)),
                 head_size);
    int local = rope_add(config, spec, json_member(by_type, "sliding_attention"),
                         config_number_or(config, "rope_local_base_freq", 1e4), head_size);
    for (int i = 0; i < spec->layer_count; i++) {
        attention_spec *attention = &spec->layers[i].attention;
        attention->head_norms = true;
        attention->rope = attention->window ? local : global;
    }
}

static const config_default defaults[] = {
    {"vocab_size", "262208"},
    {"hidden_size", "2304"},
    {"intermediate_size", "9216"},
    {"num_hidden_layers", "26"},
    {"num_attention_heads", "8"},
    {"num_key_value_heads", "4"},
    {"head_dim", "256"},
    {"max_position_embeddings", "131072"},
    {"hidden_activation", "\"gelu_pytorch_tanh\""},
    {"tie_word_embeddings", "true"},
    {"query_pre_attn_scalar", "256"},
    {"sliding_window", "4096"},
    {"sliding_window_pattern", "6"},
    {NULL, NULL},
};

const model_family gemma3_text_family = {
    .model_type = "gemma3_text",
    .defaults = defaults,
    .describe = describe,
    .tensors = gemma_tensor_names,
};
