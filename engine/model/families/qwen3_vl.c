/* Qwen3-VL: Qwen2-VL's tower with a table of positions that is stretched over the image, and DeepStack, by
 * which some of the tower's inner layers feed the first layers of the language model. */
#include <math.h>

#include "engine/model/families/families.h"

void qwen3_describe_tower(model_config *config, model_spec *text, vision_spec *vision)
{
    model_config section = config_section(config, "vision_config");
    model_spec *tower = &vision->tower;
    tower->hidden_size = config_size(&section, "hidden_size");
    tower->norm = NORM_LAYER;
    tower->norm_bias = true;
    int head_count = config_size(&section, "num_heads");
    int mlp_width = config_size(&section, "intermediate_size");
    layer_spec layer = plain_layer(tower, head_count, mlp_width, config_activation(&section, "hidden_act"));
    repeat_layer(&section, tower, "depth", &layer);
    qwen_describe_tower(&section, text, vision);
    vision->patch_bias = true;
    tower->learned_position_count = config_size(&section, "num_position_embeddings");
    vision->grid_side = (int)sqrt(tower->learned_position_count);
    vision->grid_filter = GRID_BILINEAR;
    config->failed |= section.failed;
    if (config_value(config, "tie_word_embeddings"))
        text->tied_head = config_flag(config, "tie_word_embeddings");
}

static const tensor_name tap_tensor_names[] = {
    {ROLE_CONNECTOR_NORM, "deepstack_merger_list.#.norm"},
    {ROLE_CONNECTOR_HIDDEN, "deepstack_merger_list.#.linear_fc1"},
    {ROLE_CONNECTOR, "deepstack_merger_list.#.linear_fc2"},
    {ROLE_NONE, NULL},
};

static const model_family tap_names = {
    .model_type = "qwen3_vl",
    .prefixes = qwen_tower_prefixes,
    .tensors = tap_tensor_names,
};

static void describe(model_config *config, model_spec *text, vision_spec *vision)
{
    qwen3_describe_tower(config, text, vision);
    model_config section = config_section(config, "vision_config");
    const json_t *listed = config_value(&section, "deepstack_visual_indexes");
    bool valid = json_is_array(listed) && json_array_size(listed) <= MAX_TAPS &&
                 (int)json_array_size(listed) < text->layer_count;
    for (size_t i = 0; valid && i < json_array_size(listed); i++) {
        json_int_t layer = json_integer_value(json_array_get(listed, i));
        valid = json_is_integer(json_array_get(listed, i)) && layer >= (i ? vision->taps.layers[i - 1] : 0) &&
                layer < vision->tower.layer_count;
        if (valid)
            vision->taps.layers[vision->taps.count++] = (int)layer + 1;
    }
    if (!valid)
        config_fail(config, STK_UNSUPPORTED,
                    "deepstack_visual_indexes must list up to %d of the tower's layers in rising order, and "
                    "fewer than the language model has",
                    MAX_TAPS);
    vision->tap_names = &tap_names;
    text->fed_layer_count = vision->taps.count;
}

const tensor_name qwen3_tower_names[] = {
    {ROLE_POSITIONS, "pos_embed"},
    {ROLE_UP, "blocks.#.mlp.linear_fc1"},
    {ROLE_DOWN, "blocks.#.mlp.linear_fc2"},
    {ROLE_FINAL_NORM, "merger.norm"},
    {ROLE_CONNECTOR_HIDDEN, "merger.linear_fc1"},
    {ROLE_CONNECTOR, "merger.linear_fc2"},
    {ROLE_NONE, NULL},
};

const config_default qwen3_tower_defaults[] = {
    {"vision_config",
     "{\"depth\": 27, \"hidden_size\": 1152, \"intermediate_size\": 4304, \"num_heads\": 16, "
     "\"hidden_act\": \"gelu_pytorch_tanh\", \"patch_size\": 16, \"spatial_merge_size\": 2, "
     "\"temporal_patch_size\": 2, \"num_position_embeddings\": 2304, "
     "\"deepstack_visual_indexes\": [8, 16, 24]}"},
    {NULL, NULL},
};

const model_family qwen3_vl_family = {
    .model_type = "qwen3_vl",
    .defaults = qwen3_tower_defaults,
    .prefixes = qwen_tower_prefixes,
    .tensors = qwen3_tower_names,
    .shared_tensors = qwen_tower_names,
    .text = &qwen3_vl_text_family,
    .describe_vision = describe,
};

const model_family qwen3_vl_moe_family = {
    .model_type = "qwen3_vl_moe",
    .defaults = qwen3_tower_defaults,
    .prefixes = qwen_tower_prefixes,
    .tensors = qwen3_tower_names,
    .shared_tensors = qwen_tower_names,
    .text = &qwen3_vl_moe_text_family,
    .describe_vision = describe,
};
