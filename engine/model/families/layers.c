/* The stack of layers, as any family's config gives it. */
#include <math.h>
#include <string.h>

#include "engine/model/families/families.h"

void repeat_layer(model_config *config, model_spec *spec, const char *count_key, const layer_spec *layer)
{
    spec->layer_count = config_size(config, count_key);
    if (spec->layer_count > MAX_LAYERS) {
        config_fail(config, STK_UNSUPPORTED, "%s is over the limit of %d", count_key, MAX_LAYERS);
        spec->layer_count = 1;
    }
    for (int i = 0; i < spec->layer_count; i++)
        spec->layers[i] = *layer;
}

bool layer_has_type(model_config *config, int layer, const char *special, bool usual)
{
    const json_t *types = config_value(config, "layer_types");
    if (!types)
        return usual;
    const char *type = json_string_value(json_array_get(types, layer));
    bool is_special = type && strcmp(type, special) == 0;
    if (!type)
        config_fail(config, STK_INVALID, "layer_types has no entry for layer %d", layer);
    else if (!is_special && strcmp(type, "full_attention") != 0)
        config_fail(config, STK_UNSUPPORTED, "the layer type \"%s\" is not supported", type);
    return is_special;
}

bool layer_is_listed(const model_config *config, const char *key, int layer)
{
    const json_t *list = config_value(config, key);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_is_integer(json_array_get(list, i)) && json_integer_value(json_array_get(list, i)) == layer)
            return true;
    return false;
}

int layer_window(model_config *config, int layer, bool slides)
{
    return layer_has_type(config, layer, "sliding_attention", slides)
               ? config_size_or(config, "sliding_window", 0)
               : 0;
}

layer_spec plain_layer(const model_spec *spec, int head_count, int mlp_width, activation_kind activation)
{
    int head_size = spec->hidden_size / head_count;
    layer_spec layer = {.mlp = {.width = mlp_width, .activation = activation, .bias = true}};
    layer.attention = (attention_spec){
        .head_count = head_count,
        .kv_head_count = head_count,
        .head_size = head_size,
        .rope = NO_INDEX,
        .scale = 1 / sqrt(head_size),
        .qkv_bias = true,
        .output_bias = true,
    };
    return layer;
}

experts_spec describe_experts(model_config *config, const char *width_key, bool renormalize)
{
    /* transformers takes either name, and saves one or the other. */
    const char *count_key = config_value(config, "num_experts") ? "num_experts" : "num_local_experts";
    return (experts_spec){
        .count = config_size(config, count_key),
        .width = config_size(config, width_key),
        .activation = config_activation(config, "hidden_act"),
        .routing = {.chosen_count = config_size(config, "num_experts_per_tok"),
                    .renormalize = renormalize,
                    .scale = 1},
    };
}

void replace_mlps(model_spec *spec, experts_spec experts)
{
    for (int i = 0; i < spec->layer_count; i++) {
        spec->layers[i].mlp = (mlp_spec){0};
        spec->layers[i].experts = experts;
    }
}
