/* The language models of Qwen3-VL: Qwen3 and Qwen3-MoE, with interleaved M-RoPE and no windows. */
#include "engine/model/families/families.h"
#include "engine/model/rope.h"

enum {
    AXIS_COUNT = 3
};

/* Rows and columns each have every third pair, until their sections are used up. Time has the rest. */
void qwen_interleave_axes(model_config *config, model_spec *spec)
{
    const json_t *sections = json_member(rope_parameters(config), "mrope_section");
    sections = sections ? sections : json_member(config->defaults, "mrope_section");
    if (json_array_size(sections) != AXIS_COUNT)
        config_fail(config, STK_INVALID, "mrope_section must be a list of %d numbers", AXIS_COUNT);
    if (json_is_false(json_member(rope_parameters(config), "mrope_interleaved")))
        config_fail(config, STK_UNSUPPORTED, "mrope_interleaved must be true");
    spec->axis_count = AXIS_COUNT;
    rope_spec *rope = &spec->ropes[0];
    for (int pair = 0; pair < rope->pair_count && !config->failed; pair++) {
        int axis = pair % AXIS_COUNT;
        int turn = pair / AXIS_COUNT;
        double count = config_as_number(config, json_array_get(sections, axis), "mrope_section", 0);
        rope->axes[pair] = turn < count ? axis : 0;
    }
}

static void describe_dense(model_config *config, model_spec *spec)
{
    llama_describe(config, spec);
    qwen_interleave_axes(config, spec);
    for (int i = 0; i < spec->layer_count; i++)
        spec->layers[i].attention.head_norms = true;
}

static void describe_sparse(model_config *config, model_spec *spec)
{
    describe_dense(config, spec);
    qwen_describe_experts(config, spec, 0);
    for (int i = 0; i < spec->layer_count; i++)
        spec->layers[i].experts.routing.renormalize = true;
}

static const config_default dense_defaults[] = {
    {"vocab_size", "151936"},
    {"hidden_size", "4096"},
    {"intermediate_size", "22016"},
    {"num_hidden_layers", "32"},
    {"num_attention_heads", "32"},
    {"num_key_value_heads", "32"},
    {"head_dim", "128"},
    {"max_position_embeddings", "128000"},
    {"hidden_act", "\"silu\""},
    {"rope_theta", "5e5"},
    {"mrope_section", "[24, 20, 20]"},
    {NULL, NULL},
};

static const config_default sparse_defaults[] = {
    {"vocab_size", "151936"},
    {"hidden_size", "2048"},
    {"intermediate_size", "5632"},
    {"num_hidden_layers", "24"},
    {"num_attention_heads", "16"},
    {"num_key_value_heads", "16"},
    {"max_position_embeddings", "128000"},
    {"hidden_act", "\"silu\""},
    {"rope_theta", "5e5"},
    {"mrope_section", "[24, 20, 20]"},
    {"moe_intermediate_size", "1408"},
    {"num_local_experts", "60"},
    {"num_experts_per_tok", "4"},
    {NULL, NULL},
};

const model_family qwen3_vl_text_family = {
    .model_type = "qwen3_vl_text",
    .defaults = dense_defaults,
    .describe = describe_dense,
};

/* The published checkpoints have their stacked experts transposed, and transformers reads them either way. */
const model_family qwen3_vl_moe_text_family = {
    .model_type = "qwen3_vl_moe_text",
    .defaults = sparse_defaults,
    .describe = describe_sparse,
    .transposed = ROLE_BIT(ROLE_EXPERT_GATE_UP) | ROLE_BIT(ROLE_EXPERT_DOWN),
    .turns_to_fit = true,
};
