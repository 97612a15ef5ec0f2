/* SigLIP, the tower of several families: patches with learned positions, and LayerNorm before each block. */
#include "engine/model/families/families.h"

enum {
    MAX_IMAGE_SIDE = 1 << 14,
    MAX_GRID_SIDE = 1 << 10
};

void siglip_describe(model_config *section, vision_spec *vision)
{
    model_spec *tower = &vision->tower;
    vision->patch_size = config_size(section, "patch_size");
    vision->patch_bias = true;
    int side = config_size(section, "image_size");
    vision->grid_side = side / vision->patch_size;
    if (side > MAX_IMAGE_SIDE || vision->grid_side < 1 || vision->grid_side > MAX_GRID_SIDE) {
        config_fail(section, STK_INVALID, "image_size must be at most %d, and hold from 1 to %d patches",
                    MAX_IMAGE_SIDE, MAX_GRID_SIDE);
        vision->grid_side = 1;
    }
    tower->hidden_size = config_size(section, "hidden_size");
    tower->learned_position_count = vision->grid_side * vision->grid_side;
    tower->norm = NORM_LAYER;
    tower->norm_bias = true;
    tower->norm_epsilon = config_number_or(section, "layer_norm_eps", 1e-6);
    int head_count = config_size(section, "num_attention_heads");
    int mlp_width = config_size(section, "intermediate_size");
    layer_spec layer = plain_layer(tower, head_count, mlp_width, config_activation(section, "hidden_act"));
    repeat_layer(section, tower, "num_hidden_layers", &layer);
}

const tensor_name siglip_tensor_names[] = {
    {ROLE_PATCHES, "embeddings.patch_embedding"},
    {ROLE_POSITIONS, "embeddings.position_embedding"},
    {ROLE_ATTENTION_NORM, "encoder.layers.#.layer_norm1"},
    {ROLE_QUERY, "encoder.layers.#.self_attn.q_proj"},
    {ROLE_KEY, "encoder.layers.#.self_attn.k_proj"},
    {ROLE_VALUE, "encoder.layers.#.self_attn.v_proj"},
    {ROLE_ATTENTION_OUTPUT, "encoder.layers.#.self_attn.out_proj"},
    {ROLE_MLP_NORM, "encoder.layers.#.layer_norm2"},
    {ROLE_UP, "encoder.layers.#.mlp.fc1"},
    {ROLE_DOWN, "encoder.layers.#.mlp.fc2"},
    {ROLE_FINAL_NORM, "post_layernorm"},
    {ROLE_NONE, NULL},
};
