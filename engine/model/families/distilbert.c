/* DistilBERT: BERT without segments, and with a ReLU before its classifier. */
#include "engine/model/families/families.h"

static void describe(model_config *config, model_spec *spec)
{
    bert_describe_embedding(config, spec, "dim");
    spec->norm_epsilon = 1e-12f;
    spec->pooler_activation = ACTIVATION_RELU;
    int head_count = config_size(config, "n_heads");
    int mlp_width = config_size(config, "hidden_dim");
    layer_spec layer = plain_layer(spec, head_count, mlp_width, config_activation(config, "activation"));
    repeat_layer(config, spec, "n_layers", &layer);
}

static const tensor_name tensor_names[] = {
    {ROLE_EMBEDDING, "embeddings.word_embeddings"},
    {ROLE_POSITIONS, "embeddings.position_embeddings"},
    {ROLE_EMBEDDING_NORM, "embeddings.LayerNorm"},
    {ROLE_QUERY, "transformer.layer.#.attention.q_lin"},
    {ROLE_KEY, "transformer.layer.#.attention.k_lin"},
    {ROLE_VALUE, "transformer.layer.#.attention.v_lin"},
    {ROLE_ATTENTION_OUTPUT, "transformer.layer.#.attention.out_lin"},
    {ROLE_ATTENTION_NORM, "transformer.layer.#.sa_layer_norm"},
    {ROLE_UP, "transformer.layer.#.ffn.lin1"},
    {ROLE_DOWN, "transformer.layer.#.ffn.lin2"},
    {ROLE_MLP_NORM, "transformer.layer.#.output_layer_norm"},
    {ROLE_MODULE, "linear"},
    {ROLE_POOLER, "pre_classifier"},
    {ROLE_CLASSIFIER, "classifier"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "30522"},    {"dim", "768"},    {"hidden_dim", "3072"},
    {"n_layers", "6"},          {"n_heads", "12"}, {"max_position_embeddings", "512"},
    {"activation", "\"gelu\""}, {NULL, NULL},
};

const model_family distilbert_family = {
    .model_type = "distilbert",
    .defaults = defaults,
    .describe = describe,
    .prefixes = (const char *const[]){"", "distilbert.", NULL},
    .tensors = tensor_names,
    .unused = (const char *const[]){"vocab_*", NULL}, /* the head that fills masks */
};
