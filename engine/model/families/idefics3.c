/* Idefics3 and SmolVLM: SigLIP, whose patches are shuffled into fewer and wider rows, before a Llama. */
#include "engine/model/families/families.h"

static void describe(model_config *config, model_spec *text, vision_spec *vision)
{
    model_config section = config_section(config, "vision_config");
    siglip_describe(&section, vision);
    config->failed |= section.failed;
    vision->merge_side = config_size(config, "scale_factor");
    vision->connector = (dense_chain){1, {{.role = ROLE_CONNECTOR, .width = text->hidden_size}}};
    text->tied_head = config_flag(config, "tie_word_embeddings");
}

static const char *const prefixes[] = {"model.vision_model.", "vision_model.", "model.connector.",
                                       "connector.", NULL};

static const tensor_name tensor_names[] = {
    {ROLE_CONNECTOR, "modality_projection.proj"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"scale_factor", "2"},
    {"vision_config", "{\"hidden_size\": 1152, \"intermediate_size\": 3072, \"num_hidden_layers\": 12, "
                      "\"num_attention_heads\": 16, \"image_size\": 224, \"patch_size\": 32, "
                      "\"hidden_act\": \"gelu_pytorch_tanh\"}"},
    {NULL, NULL},
};

const model_family idefics3_family = {
    .model_type = "idefics3",
    .defaults = defaults,
    .prefixes = prefixes,
    .tensors = tensor_names,
    .shared_tensors = siglip_tensor_names,
    .text = &llama_family,
    .text_varies = true,
    .describe_vision = describe,
};

const model_family smolvlm_family = {
    .model_type = "smolvlm",
    .defaults = defaults,
    .prefixes = prefixes,
    .tensors = tensor_names,
    .shared_tensors = siglip_tensor_names,
    .text = &llama_family,
    .text_varies = true,
    .describe_vision = describe,
};
