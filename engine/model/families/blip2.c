/* BLIP-2: a tower with a class token, read by a Q-Former: BERT's layers over learned queries, with cross
 * attention in every few. */
#include "engine/model/families/families.h"

static const tensor_name qformer_tensor_names[] = {
    {ROLE_EMBEDDING, "query_tokens"},
    {ROLE_EMBEDDING_NORM, "layernorm"},
    {ROLE_QUERY, "encoder.layer.#.attention.attention.query"},
    {ROLE_KEY, "encoder.layer.#.attention.attention.key"},
    {ROLE_VALUE, "encoder.layer.#.attention.attention.value"},
    {ROLE_ATTENTION_OUTPUT, "encoder.layer.#.attention.output.dense"},
    {ROLE_ATTENTION_NORM, "encoder.layer.#.attention.output.LayerNorm"},
    {ROLE_CROSS_QUERY, "encoder.layer.#.crossattention.attention.query"},
    {ROLE_CROSS_KEY, "encoder.layer.#.crossattention.attention.key"},
    {ROLE_CROSS_VALUE, "encoder.layer.#.crossattention.attention.value"},
    {ROLE_CROSS_OUTPUT, "encoder.layer.#.crossattention.output.dense"},
    {ROLE_CROSS_NORM, "encoder.layer.#.crossattention.output.LayerNorm"},
    {ROLE_UP, "encoder.layer.#.intermediate_query.dense"},
    {ROLE_DOWN, "encoder.layer.#.output_query.dense"},
    {ROLE_MLP_NORM, "encoder.layer.#.output_query.LayerNorm"},
    {ROLE_NONE, NULL},
};

static const model_family qformer_names = {
    .model_type = "blip_2_qformer",
    .prefixes = (const char *const[]){"qformer.", "", NULL},
    .tensors = qformer_tensor_names,
};

static void describe_qformer(model_config *config, vision_spec *vision)
{
    model_spec *spec = &vision->resampler;
    spec->vocabulary_size = config_size(config, "num_query_tokens");
    if (spec->vocabulary_size > vision->tower.learned_position_count)
        config_fail(config, STK_UNSUPPORTED, "num_query_tokens must be at most the tower's %d positions",
                    vision->tower.learned_position_count);
    model_config section = config_section(config, "qformer_config");
    spec->hidden_size = config_size(&section, "hidden_size");
    spec->embedding_norm = true;
    spec->post_norms = true;
    spec->final_norm = false;
    spec->norm = NORM_LAYER;
    spec->norm_bias = true;
    spec->norm_epsilon = config_number_or(&section, "layer_norm_eps", 1e-12);
    int head_count = config_size(&section, "num_attention_heads");
    int mlp_width = config_size(&section, "intermediate_size");
    layer_spec layer = plain_layer(spec, head_count, mlp_width, config_activation(&section, "hidden_act"));
    repeat_layer(&section, spec, "num_hidden_layers", &layer);
    int period = config_size(&section, "cross_attention_frequency");
    for (int i = 0; i < spec->layer_count; i += period)
        spec->layers[i].cross_width = vision->tower.hidden_size;
    vision->resampler_names = &qformer_names;
    config->failed |= section.failed;
}

static void describe(model_config *config, model_spec *text, vision_spec *vision)
{
    model_config section = config_section(config, "vision_config");
    siglip_describe(&section, vision);
    vision->tower.vocabulary_size = 1;
    vision->tower.learned_position_count++;
    for (int i = 0; i < vision->tower.layer_count; i++)
        vision->tower.layers[i].attention.qkv_bias = config_flag(&section, "qkv_bias");
    config->failed |= section.failed;
    describe_qformer(config, vision);
    vision->connector =
        (dense_chain){1, {{.role = ROLE_CONNECTOR, .width = text->hidden_size, .bias = true}}};
}

static const tensor_name tensor_names[] = {
    {ROLE_EMBEDDING, "embeddings.class_embedding"},
    {ROLE_QKV, "encoder.layers.#.self_attn.qkv"},
    {ROLE_ATTENTION_OUTPUT, "encoder.layers.#.self_attn.projection"},
    {ROLE_CONNECTOR, "language_projection"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"num_query_tokens", "32"},
    {"vision_config",
     "{\"hidden_size\": 1408, \"intermediate_size\": 6144, \"num_hidden_layers\": 39, "
     "\"num_attention_heads\": 16, \"image_size\": 224, \"patch_size\": 14, \"hidden_act\": \"gelu\", "
     "\"qkv_bias\": true}"},
    {"qformer_config",
     "{\"hidden_size\": 768, \"intermediate_size\": 3072, \"num_hidden_layers\": 12, "
     "\"num_attention_heads\": 12, \"hidden_act\": \"gelu\", \"cross_attention_frequency\": 2}"},
    {NULL, NULL},
};

const model_family blip2_family = {
    .model_type = "blip-2",
    .defaults = defaults,
    .prefixes = (const char *const[]){"vision_model.", "", NULL},
    .tensors = tensor_names,
    .shared_tensors = siglip_tensor_names,
    .text = &opt_family,
    .text_varies = true,
    .describe_vision = describe,
};
