/* LLaVA: one layer's output of CLIP or SigLIP, through a small MLP, before any language model. */
#include <string.h>

#include "engine/model/families/families.h"

static bool is_text(const model_config *config, const char *key, const char *text)
{
    const char *value = json_string_value(config_value(config, key));
    return value && strcmp(value, text) == 0;
}

/* CLIP is SigLIP with a class token, and a norm after the embedding. */
static void describe_tower(model_config *config, vision_spec *vision)
{
    model_config section = config_section(config, "vision_config");
    bool is_clip = is_text(&section, "model_type", "clip_vision_model");
    bool keeps_all = is_text(config, "vision_feature_select_strategy", "full");
    if (!is_clip && !is_text(&section, "model_type", "siglip_vision_model"))
        config_fail(&section, STK_UNSUPPORTED,
                    "the vision tower must be a clip_vision_model or a siglip_vision_model");
    if (!keeps_all && !(is_clip && is_text(config, "vision_feature_select_strategy", "default")))
        config_fail(&section, STK_UNSUPPORTED,
                    "vision_feature_select_strategy must be full, or for CLIP default");
    if (!is_clip)
        section.defaults = json_member(config->defaults, "siglip_vision_model");
    siglip_describe(&section, vision);
    config->failed |= section.failed;
    if (is_clip) {
        vision->tower.vocabulary_size = 1;
        vision->tower.learned_position_count++;
        vision->tower.embedding_norm = true;
        vision->patch_bias = false;
        vision->keeps_class_token = keeps_all;
    }
}

static void describe(model_config *config, model_spec *text, vision_spec *vision)
{
    describe_tower(config, vision);
    model_spec *tower = &vision->tower;
    json_int_t layer = json_integer_value(config_value(config, "vision_feature_layer"));
    json_int_t used_count = layer < 0 ? tower->layer_count + 1 + layer : layer;
    if (used_count >= 1 && used_count <= tower->layer_count)
        tower->layer_count = (int)used_count;
    else
        config_fail(config, STK_UNSUPPORTED,
                    "vision_feature_layer must be the index of one of the tower's layers");
    tower->final_norm = false;

    dense_spec dense = {.width = text->hidden_size, .bias = config_flag(config, "multimodal_projector_bias")};
    vision->connector = (dense_chain){2, {dense, dense}};
    vision->connector.layers[0].role = ROLE_CONNECTOR_HIDDEN;
    vision->connector.layers[0].activation = config_activation(config, "projector_hidden_act");
    vision->connector.layers[1].role = ROLE_CONNECTOR;
    text->tied_head |= config_flag(config, "tie_word_embeddings");
}

const char *const llava_prefixes[] = {
    "vision_tower.vision_model.",
    "vision_tower.",
    "multi_modal_projector.",
    "model.vision_tower.vision_model.",
    "model.vision_tower.",
    "model.multi_modal_projector.",
    NULL,
};

static const tensor_name tensor_names[] = {
    {ROLE_EMBEDDING, "embeddings.class_embedding"},
    {ROLE_EMBEDDING_NORM, "pre_layrnorm"},
    {ROLE_CONNECTOR_HIDDEN, "linear_1"},
    {ROLE_CONNECTOR, "linear_2"},
    {ROLE_NONE, NULL},
};

/* All that comes after the layer whose output is taken. */
static const char *const unused[] = {"*vision_tower.*encoder.layers.*", "*vision_tower.*post_layernorm.*",
                                     "*vision_tower.*head.*", NULL};

static const config_default defaults[] = {
    {"vision_feature_layer", "-2"},
    {"vision_feature_select_strategy", "\"default\""},
    {"projector_hidden_act", "\"gelu\""},
    {"multimodal_projector_bias", "true"},
    {"vision_config",
     "{\"model_type\": \"clip_vision_model\", \"hidden_size\": 768, \"intermediate_size\": 3072, "
     "\"num_hidden_layers\": 12, \"num_attention_heads\": 12, \"image_size\": 224, "
     "\"patch_size\": 32, \"hidden_act\": \"quick_gelu\", \"layer_norm_eps\": 1e-5}"},
    {"siglip_vision_model", SIGLIP_DEFAULTS},
    {NULL, NULL},
};

const model_family llava_family = {
    .model_type = "llava",
    .defaults = defaults,
    .prefixes = llava_prefixes,
    .tensors = tensor_names,
    .shared_tensors = siglip_tensor_names,
    .unused = unused,
    .text = &llama_family,
    .text_varies = true,
    .describe_vision = describe,
};
