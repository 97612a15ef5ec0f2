/* DeepSeek-V2: latent attention, and after the first layers, experts beside shared ones. */
#include <math.h>

#include "engine/model/families/families.h"
#include "engine/model/rope.h"

static void describe_attention(model_config *config, model_spec *spec)
{
    latent_spec latent = {
        .query_rank = config_size_or(config, "q_lora_rank", 0),
        .latent_size = config_size(config, "kv_lora_rank"),
        .plain_size = config_size(config, "qk_nope_head_dim"),
        .value_size = config_size(config, "v_head_dim"),
        .norm_epsilon = 1e-6f,
    };
    int rotated_size = config_size(config, "qk_rope_head_dim");
    const json_t *parameters = rope_parameters(config);
    attention_spec attention = spec->layers[0].attention;
    attention.kv_head_count = 1;
    attention.head_size = latent.latent_size + rotated_size;
    attention.rope =
        rope_add(config, spec, parameters, config_number_or(config, "rope_theta", 1e4), rotated_size);
    attention.pairs_neighbours = config_flag(config, "rope_interleave");
    attention.scale = rope_score_factor(config, parameters) / sqrt(latent.plain_size + rotated_size);
    if (2 * spec->ropes[0].pair_count != rotated_size)
        config_fail(config, STK_INVALID, "RoPE must turn all of qk_rope_head_dim, in pairs");
    for (int i = 0; i < spec->layer_count; i++) {
        spec->layers[i].mixer = MIXER_LATENT;
        spec->layers[i].attention = attention;
        spec->layers[i].latent = latent;
    }
}

void deepseek_describe(model_config *config, model_spec *spec, routing_rule routing)
{
    llama_describe_layers(config, spec, "hidden_act");
    describe_attention(config, spec);
    if (config_size_or(config, "moe_layer_freq", 1) != 1)
        config_fail(config, STK_UNSUPPORTED, "moe_layer_freq must be 1");
    routing.chosen_count = config_size(config, "num_experts_per_tok");
    routing.scale = config_number_or(config, "routed_scaling_factor", 1);
    experts_spec experts = {
        .count = config_size(config, "n_routed_experts"),
        .width = config_size(config, "moe_intermediate_size"),
        .activation = config_activation(config, "hidden_act"),
        .routing = routing,
        .choice_bias = routing.sigmoid,
    };
    double shared_width = (double)experts.width * config_count_or(config, "n_shared_experts", 0);
    for (int i = config_count_or(config, "first_k_dense_replace", 0); i < spec->layer_count; i++) {
        spec->layers[i].experts = experts;
        spec->layers[i].mlp.width = (int)fmin(shared_width, INT_MAX);
    }
}

static void describe(model_config *config, model_spec *spec)
{
    config_refuse_flag(config, "norm_topk_prob");
    if (!config_is(config, "scoring_func", "softmax"))
        config_fail(config, STK_UNSUPPORTED, "scoring_func must be softmax");
    routing_rule routing = {.group_terms = 1};
    if (config_is(config, "topk_method", "group_limited_greedy")) {
        routing.group_count = config_size(config, "n_group");
        routing.chosen_groups = config_size(config, "topk_group");
    } else if (!config_is(config, "topk_method", "greedy")) {
        config_fail(config, STK_UNSUPPORTED, "topk_method must be greedy or group_limited_greedy");
    }
    deepseek_describe(config, spec, routing);
}

const tensor_name deepseek_tensor_names[] = {
    {ROLE_QUERY_DOWN, "layers.#.self_attn.q_a_proj"},
    {ROLE_QUERY_DOWN_NORM, "layers.#.self_attn.q_a_layernorm"},
    {ROLE_QUERY_UP, "layers.#.self_attn.q_b_proj"},
    {ROLE_LATENTS, "layers.#.self_attn.kv_a_proj_with_mqa"},
    {ROLE_LATENT_NORM, "layers.#.self_attn.kv_a_layernorm"},
    {ROLE_LATENT_UP, "layers.#.self_attn.kv_b_proj"},
    {ROLE_CHOICE_BIAS, "layers.#.mlp.gate.e_score_correction_bias"},
    {ROLE_SHARED_GATE, "layers.#.mlp.shared_experts.gate_proj"},
    {ROLE_SHARED_UP, "layers.#.mlp.shared_experts.up_proj"},
    {ROLE_SHARED_DOWN, "layers.#.mlp.shared_experts.down_proj"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "102400"},
    {"hidden_size", "4096"},
    {"intermediate_size", "11008"},
    {"num_hidden_layers", "32"},
    {"num_attention_heads", "32"},
    {"max_position_embeddings", "2048"},
    {"hidden_act", "\"silu\""},
    {"kv_lora_rank", "512"},
    {"q_lora_rank", "1536"},
    {"qk_nope_head_dim", "128"},
    {"qk_rope_head_dim", "64"},
    {"v_head_dim", "128"},
    {"rope_interleave", "true"},
    {"moe_intermediate_size", "1407"},
    {"n_routed_experts", "64"},
    {"n_shared_experts", "2"},
    {"scoring_func", "\"softmax\""},
    {"topk_method", "\"greedy\""},
    {NULL, NULL},
};

const model_family deepseek_v2_family = {
    .model_type = "deepseek_v2",
    .defaults = defaults,
    .describe = describe,
    .tensors = deepseek_tensor_names,
};
