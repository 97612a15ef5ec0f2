/* Qwen2.5-VL: Qwen2-VL's tower with RMSNorm and a gated MLP. In all but a few layers, a patch sees only its
 * window of the image. */
#include "engine/model/families/families.h"

static void describe_windows(model_config *section, vision_spec *vision)
{
    vision->window_side = config_size(section, "window_size") / vision->merge_side / vision->patch_size;
    if (vision->window_side < 1)
        config_fail(section, STK_INVALID, "window_size must hold at least one token's patches");
    const json_t *indices = config_value(section, "fullatt_block_indexes");
    if (!json_is_array(indices))
        config_fail(section, STK_INVALID, "fullatt_block_indexes must be a list");
    for (size_t i = 0; i < json_array_size(indices); i++) {
        double index = config_as_number(section, json_array_get(indices, i), "fullatt_block_indexes", 0);
        if (index < vision->tower.layer_count)
            vision->tower.layers[(int)index].attention.local = false;
    }
}

static void describe(model_config *config, model_spec *text, vision_spec *vision)
{
    model_config section = config_section(config, "vision_config");
    model_spec *tower = &vision->tower;
    tower->hidden_size = config_size(&section, "hidden_size");
    tower->norm = NORM_RMS;
    int head_count = config_size(&section, "num_heads");
    int mlp_width = config_size(&section, "intermediate_size");
    layer_spec layer = plain_layer(tower, head_count, mlp_width, config_activation(&section, "hidden_act"));
    layer.mlp.gated = true;
    layer.attention.local = true;
    repeat_layer(&section, tower, "depth", &layer);
    qwen_describe_tower(&section, text, vision);
    describe_windows(&section, vision);
    config->failed |= section.failed;
    text->tied_head |= config_flag(config, "tie_word_embeddings");
}

static const tensor_name tensor_names[] = {
    {ROLE_GATE, "blocks.#.mlp.gate_proj"},
    {ROLE_UP, "blocks.#.mlp.up_proj"},
    {ROLE_DOWN, "blocks.#.mlp.down_proj"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vision_config",
     "{\"depth\": 32, \"hidden_size\": 3584, \"intermediate_size\": 3420, \"num_heads\": 16, "
     "\"hidden_act\": \"silu\", \"patch_size\": 14, \"spatial_merge_size\": 2, "
     "\"temporal_patch_size\": 2, \"window_size\": 112, \"fullatt_block_indexes\": [7, 15, 23, 31]}"},
    {NULL, NULL},
};

const model_family qwen2_5_vl_family = {
    .model_type = "qwen2_5_vl",
    .defaults = defaults,
    .prefixes = qwen_tower_prefixes,
    .tensors = tensor_names,
    .shared_tensors = qwen_tower_names,
    .text = &qwen2_vl_text_family,
    .describe_vision = describe,
};
