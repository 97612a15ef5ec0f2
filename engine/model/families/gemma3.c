/* Gemma 3: SigLIP, whose patches are averaged in squares. An image's tokens all see each other. */
#include <math.h>

#include "engine/model/families/families.h"

static void describe(model_config *config, model_spec *text, vision_spec *vision)
{
    model_config section = config_section(config, "vision_config");
    siglip_describe(&section, vision);
    config->failed |= section.failed;
    int token_count = config_size(config, "mm_tokens_per_image");
    int token_side = (int)sqrt(token_count);
    if (token_side * token_side == token_count && vision->grid_side % token_side == 0)
        vision->merge_side = vision->grid_side / token_side;
    else
        config_fail(config, STK_INVALID, "mm_tokens_per_image must be a square whose side divides %d",
                    vision->grid_side);
    vision->averages = true;
    vision->connector_norm = true;
    vision->connector = (dense_chain){1, {{.role = ROLE_CONNECTOR, .width = text->hidden_size}}};
    vision->attends_both_ways = true;
    text->tied_head &= config_flag(config, "tie_word_embeddings");
}

static const tensor_name tensor_names[] = {
    {ROLE_CONNECTOR_NORM, "mm_soft_emb_norm"},
    {ROLE_CONNECTOR, "mm_input_projection_weight"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"mm_tokens_per_image", "256"},
    {"tie_word_embeddings", "true"},
    {"vision_config", SIGLIP_DEFAULTS},
    {NULL, NULL},
};

const model_family gemma3_family = {
    .model_type = "gemma3",
    .defaults = defaults,
    .prefixes = llava_prefixes,
    .tensors = tensor_names,
    .shared_tensors = siglip_tensor_names,
    .unused = (const char *const[]){"*vision_tower.*head.*", NULL}, /* SigLIP's own pooler */
    .transposed = ROLE_BIT(ROLE_CONNECTOR),
    .text = &gemma3_text_family,
    .describe_vision = describe,
};
