/* Kimi-VL: MoonViT, which takes an image at its own size with both RoPE and a stretched table of positions,
 * before DeepSeek-V3. */
#include "engine/model/families/families.h"

enum {
    MAX_SIDE = 1 << 10 /* of the table, or of a merged square */
};

static int read_merge_side(model_config *section)
{
    const json_t *sides = config_value(section, "merge_kernel_size");
    json_int_t side = json_integer_value(json_array_get(sides, 0));
    if (json_array_size(sides) == 2 && side >= 1 && side <= MAX_SIDE &&
        json_integer_value(json_array_get(sides, 1)) == side)
        return (int)side;
    config_fail(section, STK_UNSUPPORTED, "merge_kernel_size must be two equal numbers from 1 to %d",
                MAX_SIDE);
    return 1;
}

static void describe_positions(model_config *section, vision_spec *vision)
{
    vision->grid_filter = GRID_BICUBIC;
    vision->grid_side = config_size(section, "init_pos_emb_height");
    if (vision->grid_side > MAX_SIDE || config_size(section, "init_pos_emb_width") != vision->grid_side)
        config_fail(section, STK_UNSUPPORTED,
                    "init_pos_emb_height and init_pos_emb_width must be equal, and at most %d", MAX_SIDE);
    else
        vision->tower.learned_position_count = vision->grid_side * vision->grid_side;
}

static void describe(model_config *config, model_spec *text, vision_spec *vision)
{
    model_config section = config_section(config, "vision_config");
    model_spec *tower = &vision->tower;
    tower->hidden_size = config_size(&section, "hidden_size");
    tower->norm = NORM_LAYER;
    tower->norm_bias = true;
    tower->norm_epsilon = 1e-5f;
    int head_count = config_size(&section, "num_attention_heads");
    int mlp_width = config_size(&section, "intermediate_size");
    layer_spec layer = plain_layer(tower, head_count, mlp_width, ACTIVATION_GELU_TANH);
    layer.attention.pairs_neighbours = true;
    repeat_layer(&section, tower, "num_hidden_layers", &layer);
    vision->patch_bias = true;
    vision->second_norm = true;
    vision->merge_side = read_merge_side(&section);
    describe_positions(&section, vision);
    describe_native_tower(&section, text, vision);
    config->failed |= section.failed;
}

static const tensor_name tensor_names[] = {
    {ROLE_PATCHES, "patch_embed.proj"},
    {ROLE_POSITIONS, "patch_embed.pos_emb"},
    {ROLE_ATTENTION_NORM, "encoder.blocks.#.norm0"},
    {ROLE_QKV, "encoder.blocks.#.wqkv"},
    {ROLE_ATTENTION_OUTPUT, "encoder.blocks.#.wo"},
    {ROLE_MLP_NORM, "encoder.blocks.#.norm1"},
    {ROLE_UP, "encoder.blocks.#.mlp.fc0"},
    {ROLE_DOWN, "encoder.blocks.#.mlp.fc1"},
    {ROLE_FINAL_NORM, "encoder.final_layernorm"},
    {ROLE_CONNECTOR_NORM, "pre_norm"},
    {ROLE_CONNECTOR_HIDDEN, "linear_1"},
    {ROLE_CONNECTOR, "linear_2"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vision_config", "{\"hidden_size\": 1152, \"intermediate_size\": 4304, \"num_hidden_layers\": 27, "
                      "\"num_attention_heads\": 16, \"patch_size\": 14, \"merge_kernel_size\": [2, 2], "
                      "\"init_pos_emb_height\": 64, \"init_pos_emb_width\": 64}"},
    {NULL, NULL},
};

const model_family kimi_vl_family = {
    .model_type = "kimi_vl",
    .defaults = defaults,
    .prefixes = (const char *const[]){"vision_tower.", "multi_modal_projector.", NULL},
    .tensors = tensor_names,
    .text = &deepseek_v3_family,
    .describe_vision = describe,
};
