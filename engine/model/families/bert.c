/* BERT: an encoder with learned positions and segments, and a LayerNorm after each block. */
#include <string.h>

#include "engine/model/families/families.h"

void bert_describe_embedding(model_config *config, model_spec *spec, const char *width_key)
{
    spec->vocabulary_size = config_size(config, "vocab_size");
    spec->hidden_size = config_size(config, width_key);
    spec->max_length = config_size(config, "max_position_embeddings");
    spec->learned_position_count = spec->max_length;
    spec->bidirectional = true;
    spec->leads_with_class = true;
    spec->classifier_bias = true;
    spec->embedding_norm = true;
    spec->post_norms = true;
    spec->final_norm = false;
    spec->norm = NORM_LAYER;
    spec->norm_bias = true;
    spec->norm_epsilon = config_number_or(config, "layer_norm_eps", 1e-12);
}

void bert_describe(model_config *config, model_spec *spec)
{
    config_refuse_flag(config, "is_decoder");
    config_refuse_flag(config, "add_cross_attention");
    const char *positions = json_string_value(config_value(config, "position_embedding_type"));
    if (positions && strcmp(positions, "absolute") != 0)
        config_fail(config, STK_UNSUPPORTED, "the position_embedding_type \"%s\" is not supported",
                    positions);
    bert_describe_embedding(config, spec, "hidden_size");
    spec->segment_count = config_size(config, "type_vocab_size");
    spec->pooler_activation = ACTIVATION_TANH;
    int head_count = config_size(config, "num_attention_heads");
    int mlp_width = config_size(config, "intermediate_size");
    layer_spec layer = plain_layer(spec, head_count, mlp_width, config_activation(config, "hidden_act"));
    repeat_layer(config, spec, "num_hidden_layers", &layer);
}

const tensor_name bert_tensor_names[] = {
    {ROLE_EMBEDDING, "embeddings.word_embeddings"},
    {ROLE_POSITIONS, "embeddings.position_embeddings"},
    {ROLE_SEGMENTS, "embeddings.token_type_embeddings"},
    {ROLE_EMBEDDING_NORM, "embeddings.LayerNorm"},
    {ROLE_QUERY, "encoder.layer.#.attention.self.query"},
    {ROLE_KEY, "encoder.layer.#.attention.self.key"},
    {ROLE_VALUE, "encoder.layer.#.attention.self.value"},
    {ROLE_ATTENTION_OUTPUT, "encoder.layer.#.attention.output.dense"},
    {ROLE_ATTENTION_NORM, "encoder.layer.#.attention.output.LayerNorm"},
    {ROLE_UP, "encoder.layer.#.intermediate.dense"},
    {ROLE_DOWN, "encoder.layer.#.output.dense"},
    {ROLE_MLP_NORM, "encoder.layer.#.output.LayerNorm"},
    {ROLE_MODULE, "linear"},
    /* RoBERTa's head comes first, since its checkpoints may hold BERT's pooler too. */
    {ROLE_POOLER, "classifier.dense"},
    {ROLE_POOLER, "pooler.dense"},
    {ROLE_CLASSIFIER, "classifier"},
    {ROLE_CLASSIFIER, "classifier.out_proj"},
    {ROLE_NONE, NULL},
};

const char *const bert_unused[] = {"*pooler.dense.*", "cls.*", "*embeddings.token_type_ids", NULL};

static const config_default defaults[] = {
    {"vocab_size", "30522"},     {"hidden_size", "768"},        {"intermediate_size", "3072"},
    {"num_hidden_layers", "12"}, {"num_attention_heads", "12"}, {"max_position_embeddings", "512"},
    {"type_vocab_size", "2"},    {"hidden_act", "\"gelu\""},    {NULL, NULL},
};

const model_family bert_family = {
    .model_type = "bert",
    .defaults = defaults,
    .describe = bert_describe,
    .prefixes = (const char *const[]){"", "bert.", NULL},
    .tensors = bert_tensor_names,
    .unused = bert_unused,
};
