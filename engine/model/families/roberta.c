/* RoBERTa and XLM-RoBERTa: BERT with positions that count on from the padding token's id. */
#include "engine/model/families/families.h"

static void describe(model_config *config, model_spec *spec)
{
    bert_describe(config, spec);
    spec->uncounted_token = config_count_or(config, "pad_token_id", 1);
    spec->first_position = spec->uncounted_token + 1;
    spec->max_length -= spec->first_position;
    if (spec->max_length < 1)
        config_fail(config, STK_INVALID, "max_position_embeddings leaves no positions after pad_token_id");
}

static const config_default defaults[] = {
    {"vocab_size", "50265"},     {"hidden_size", "768"},        {"intermediate_size", "3072"},
    {"num_hidden_layers", "12"}, {"num_attention_heads", "12"}, {"max_position_embeddings", "512"},
    {"type_vocab_size", "2"},    {"hidden_act", "\"gelu\""},    {NULL, NULL},
};

static const char *const prefixes[] = {"", "roberta.", NULL};

const model_family roberta_family = {
    .model_type = "roberta",
    .defaults = defaults,
    .describe = describe,
    .prefixes = prefixes,
    .tensors = bert_tensor_names,
    .unused = bert_unused,
};

const model_family xlm_roberta_family = {
    .model_type = "xlm-roberta",
    .defaults = defaults,
    .describe = describe,
    .prefixes = prefixes,
    .tensors = bert_tensor_names,
    .unused = bert_unused,
};
