/* Llama 4's language model: layers that attend within chunks, between global ones without RoPE whose scores
 * grow with the position. An expert's input is weighed by its sigmoid, and a shared expert runs beside it. */
#include "engine/model/families/families.h"

static bool rotates(model_config *config, int layer)
{
    const json_t *listed = config_value(config, "no_rope_layers"); /* despite its name, 1 means RoPE */
    if (json_array_size(listed) == 0)
        return (layer + 1) % config_size(config, "no_rope_layer_interval") != 0;
    const json_t *entry = json_array_get(listed, layer);
    if (!json_is_integer(entry))
        config_fail(config, STK_INVALID, "no_rope_layers needs 0 or 1 for layer %d", layer);
    return json_integer_value(entry) != 0;
}

static void describe_attention(model_config *config, model_spec *spec)
{
    const json_t *tuning = config_value(config, "attn_temperature_tuning"); /* a number in early configs */
    if (json_is_number(tuning) ? json_number_value(tuning) != 0
                               : config_flag(config, "attn_temperature_tuning")) {
        spec->temperature_period = config_size(config, "floor_scale");
        spec->temperature_scale = config_number_or(config, "attn_scale", 0.1);
    }
    bool normed = config_flag(config, "use_qk_norm");
    if (normed) /* The heads are normed after they turn, which undoes any scale. */
        spec->ropes[0].scale = 1;
    if (2 * spec->ropes[0].pair_count != spec->layers[0].attention.head_size)
        config_fail(config, STK_INVALID, "RoPE must turn all of head_dim, in pairs");
    for (int i = 0; i < spec->layer_count; i++) {
        attention_spec *attention = &spec->layers[i].attention;
        bool turns = rotates(config, i);
        attention->chunked = layer_has_type(config, i, "chunked_attention", turns);
        attention->window = attention->chunked ? config_size_or(config, "attention_chunk_size", 0) : 0;
        attention->rope = turns ? attention->rope : NO_INDEX;
        attention->pairs_neighbours = turns;
        attention->bare_head_norms = turns && normed;
        attention->tempered = !turns && spec->temperature_period;
    }
}

static void describe(model_config *config, model_spec *spec)
{
    llama_describe(config, spec);
    describe_attention(config, spec);
    experts_spec experts = describe_experts(config, "intermediate_size", false);
    experts.routing.sigmoid = true;
    experts.weighs_input = true;
    int step = config_size(config, "interleave_moe_layer_step");
    for (int i = 0; i < spec->layer_count; i++) {
        if (config_value(config, "moe_layers") ? layer_is_listed(config, "moe_layers", i)
                                               : (i + 1) % step == 0)
            spec->layers[i].experts = experts;
        else
            spec->layers[i].mlp.width = config_size(config, "intermediate_size_mlp");
    }
}

static const tensor_name tensor_names[] = {
    {ROLE_GATE, "layers.#.feed_forward.gate_proj"},
    {ROLE_UP, "layers.#.feed_forward.up_proj"},
    {ROLE_DOWN, "layers.#.feed_forward.down_proj"},
    {ROLE_ROUTER, "layers.#.feed_forward.router"},
    {ROLE_EXPERT_GATE, "layers.#.feed_forward.experts.*.gate_proj"},
    {ROLE_EXPERT_UP, "layers.#.feed_forward.experts.*.up_proj"},
    {ROLE_EXPERT_GATE_UP, "layers.#.feed_forward.experts.gate_up_proj"},
    {ROLE_EXPERT_DOWN, "layers.#.feed_forward.experts.down_proj"},
    {ROLE_EXPERT_DOWN, "layers.#.feed_forward.experts.*.down_proj"},
    {ROLE_SHARED_GATE, "layers.#.feed_forward.shared_expert.gate_proj"},
    {ROLE_SHARED_UP, "layers.#.feed_forward.shared_expert.up_proj"},
    {ROLE_SHARED_DOWN, "layers.#.feed_forward.shared_expert.down_proj"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "202048"},
    {"hidden_size", "5120"},
    {"intermediate_size", "8192"},
    {"intermediate_size_mlp", "16384"},
    {"num_hidden_layers", "48"},
    {"num_attention_heads", "40"},
    {"num_key_value_heads", "8"},
    {"head_dim", "128"},
    {"max_position_embeddings", "131072"},
    {"hidden_act", "\"silu\""},
    {"rms_norm_eps", "1e-05"},
    {"rope_theta", "500000"},
    {"use_qk_norm", "true"},
    {"no_rope_layer_interval", "4"},
    {"attention_chunk_size", "8192"},
    {"attn_temperature_tuning", "true"},
    {"floor_scale", "8192"},
    {"num_local_experts", "16"},
    {"num_experts_per_tok", "1"},
    {"interleave_moe_layer_step", "1"},
    {NULL, NULL},
};

const model_family llama4_text_family = {
    .model_type = "llama4_text",
    .defaults = defaults,
    .describe = describe,
    .tensors = tensor_names,
    .transposed = ROLE_BIT(ROLE_EXPERT_GATE_UP) | ROLE_BIT(ROLE_EXPERT_DOWN),
};

/* As published, with a tower that is left out. */
const model_family llama4_family = {
    .model_type = "llama4",
    .defaults = defaults,
    .describe = describe,
    .tensors = tensor_names,
    .unused = (const char *const[]){"vision_model.*", "multi_modal_projector.*", NULL},
    .transposed = ROLE_BIT(ROLE_EXPERT_GATE_UP) | ROLE_BIT(ROLE_EXPERT_DOWN),
};
