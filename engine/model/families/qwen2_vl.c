/* Qwen2-VL: a tower that takes an image of any size whole, with RoPE over its rows and columns. */
#include <math.h>

#include "engine/model/families/families.h"

void qwen_describe_tower(model_config *section, const model_spec *text, vision_spec *vision)
{
    vision->frame_count = config_size(section, "temporal_patch_size");
    vision->merge_side = config_size(section, "spatial_merge_size");
    vision->tower.norm_epsilon = 1e-6f;
    describe_native_tower(section, text, vision);
}

static void describe(model_config *config, model_spec *text, vision_spec *vision)
{
    model_config section = config_section(config, "vision_config");
    model_spec *tower = &vision->tower;
    tower->hidden_size = config_size(&section, "embed_dim");
    tower->norm = NORM_LAYER;
    tower->norm_bias = true;
    int head_count = config_size(&section, "num_heads");
    int mlp_width =
        (int)fmax(fmin(tower->hidden_size * config_number_or(&section, "mlp_ratio", 4), INT_MAX), 1);
    layer_spec layer = plain_layer(tower, head_count, mlp_width, config_activation(&section, "hidden_act"));
    repeat_layer(&section, tower, "depth", &layer);
    qwen_describe_tower(&section, text, vision);
    config->failed |= section.failed;
    text->tied_head |= config_flag(config, "tie_word_embeddings");
}

const char *const qwen_tower_prefixes[] = {"visual.", "model.visual.", NULL};

const tensor_name qwen_tower_names[] = {
    {ROLE_PATCHES, "patch_embed.proj"},
    {ROLE_ATTENTION_NORM, "blocks.#.norm1"},
    {ROLE_QKV, "blocks.#.attn.qkv"},
    {ROLE_ATTENTION_OUTPUT, "blocks.#.attn.proj"},
    {ROLE_MLP_NORM, "blocks.#.norm2"},
    {ROLE_FINAL_NORM, "merger.ln_q"},
    {ROLE_CONNECTOR_HIDDEN, "merger.mlp.0"},
    {ROLE_CONNECTOR, "merger.mlp.2"},
    {ROLE_NONE, NULL},
};

static const tensor_name tensor_names[] = {
    {ROLE_UP, "blocks.#.mlp.fc1"},
    {ROLE_DOWN, "blocks.#.mlp.fc2"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vision_config",
     "{\"depth\": 32, \"embed_dim\": 1280, \"num_heads\": 16, \"hidden_act\": \"quick_gelu\", "
     "\"patch_size\": 14, \"spatial_merge_size\": 2, \"temporal_patch_size\": 2}"},
    {NULL, NULL},
};

const model_family qwen2_vl_family = {
    .model_type = "qwen2_vl",
    .defaults = defaults,
    .prefixes = qwen_tower_prefixes,
    .tensors = tensor_names,
    .shared_tensors = qwen_tower_names,
    .text = &qwen2_vl_text_family,
    .describe_vision = describe,
};
