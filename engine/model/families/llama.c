/* Llama, and SmolLM2: RMSNorm, grouped-query attention with RoPE, and a gated MLP. */
#include <math.h>

#include "engine/model/families/families.h"
#include "engine/model/rope.h"

void llama_describe_layers(model_config *config, model_spec *spec, const char *activation_key)
{
    spec->vocabulary_size = config_size(config, "vocab_size");
    spec->hidden_size = config_size(config, "hidden_size");
    spec->max_length = config_size(config, "max_position_embeddings");
    spec->tied_head = config_flag(config, "tie_word_embeddings");
    spec->norm = NORM_RMS;
    spec->norm_epsilon = config_number_or(config, "rms_norm_eps", 1e-6);

    int head_count = config_size(config, "num_attention_heads");
    int head_size = config_size_or(config, "head_dim", spec->hidden_size / head_count);
    layer_spec layer = {0};
    layer.attention = (attention_spec){
        .head_count = head_count,
        .kv_head_count = config_size_or(config, "num_key_value_heads", head_count),
        .head_size = head_size,
        .rope = NO_INDEX,
        .scale = 1 / sqrt(head_size),
        .qkv_bias = config_flag(config, "attention_bias"),
        .output_bias = config_flag(config, "attention_bias"),
    };
    layer.mlp = (mlp_spec){
        .width = config_size(config, "intermediate_size"),
        .activation = config_activation(config, activation_key),
        .gated = true,
        .bias = config_flag(config, "mlp_bias"),
    };
    repeat_layer(config, spec, "num_hidden_layers", &layer);
}

void llama_describe_rope(model_config *config, model_spec *spec)
{
    double theta = config_number_or(config, "rope_theta", 1e4);
    int rope = rope_add(config, spec, rope_parameters(config), theta, spec->layers[0].attention.head_size);
    for (int i = 0; i < spec->layer_count; i++)
        spec->layers[i].attention.rope = rope;
}

void llama_describe(model_config *config, model_spec *spec)
{
    llama_describe_layers(config, spec, "hidden_act");
    llama_describe_rope(config, spec);
}

static const tensor_name tensor_names[] = {
    {ROLE_EMBEDDING, "embed_tokens"},
    {ROLE_FINAL_NORM, "norm"},
    {ROLE_HEAD, "lm_head"},
    {ROLE_ATTENTION_NORM, "layers.#.input_layernorm"},
    {ROLE_QUERY, "layers.#.self_attn.q_proj"},
    {ROLE_KEY, "layers.#.self_attn.k_proj"},
    {ROLE_VALUE, "layers.#.self_attn.v_proj"},
    {ROLE_QUERY_NORM, "layers.#.self_attn.q_norm"},
    {ROLE_KEY_NORM, "layers.#.self_attn.k_norm"},
    {ROLE_ATTENTION_OUTPUT, "layers.#.self_attn.o_proj"},
    {ROLE_MLP_NORM, "layers.#.post_attention_layernorm"},
    {ROLE_GATE, "layers.#.mlp.gate_proj"},
    {ROLE_UP, "layers.#.mlp.up_proj"},
    {ROLE_DOWN, "layers.#.mlp.down_proj"},
    /* What the families with experts add. */
    {ROLE_ROUTER, "layers.#.mlp.gate"},
    {ROLE_EXPERT_GATE, "layers.#.mlp.experts.*.gate_proj"},
    {ROLE_EXPERT_UP, "layers.#.mlp.experts.*.up_proj"},
    {ROLE_EXPERT_GATE_UP, "layers.#.mlp.experts.gate_up_proj"},
    {ROLE_EXPERT_DOWN, "layers.#.mlp.experts.*.down_proj"},
    {ROLE_EXPERT_DOWN, "layers.#.mlp.experts.down_proj"},
    {ROLE_SHARED_GATE, "layers.#.mlp.shared_expert.gate_proj"},
    {ROLE_SHARED_UP, "layers.#.mlp.shared_expert.up_proj"},
    {ROLE_SHARED_DOWN, "layers.#.mlp.shared_expert.down_proj"},
    {ROLE_SHARED_WEIGHT, "layers.#.mlp.shared_expert_gate"},
    /* The heads of models that pool. */
    {ROLE_CLASSIFIER, "score"},
    {ROLE_CLASSIFIER, "classifier"},
    {ROLE_REWARD_HIDDEN, "score.0"},
    {ROLE_REWARD, "score.2"},
    {ROLE_MODULE, "linear"},
    {ROLE_NONE, NULL},
};

static const config_default defaults[] = {
    {"vocab_size", "32000"},        {"hidden_size", "4096"},
    {"intermediate_size", "11008"}, {"num_hidden_layers", "32"},
    {"num_attention_heads", "32"},  {"max_position_embeddings", "2048"},
    {"hidden_act", "\"silu\""},     {NULL, NULL},
};

const model_family llama_family = {
    .model_type = "llama",
    .defaults = defaults,
    .describe = llama_describe,
    .tensors = tensor_names,
};
