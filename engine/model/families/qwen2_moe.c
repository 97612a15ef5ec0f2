/* Qwen2-MoE and Qwen1.5-MoE: Qwen2 with experts, beside a shared one that has a gate of its own. */
#include "engine/model/families/families.h"

void qwen_describe_experts(model_config *config, model_spec *spec, int shared_width)
{
    experts_spec experts =
        describe_experts(config, "moe_intermediate_size", config_flag(config, "norm_topk_prob"));
    experts.weighs_shared = shared_width > 0;
    int step = config_size_or(config, "decoder_sparse_step", 1);
    for (int i = 0; i < spec->layer_count; i++) {
        if ((i + 1) % step != 0 || layer_is_listed(config, "mlp_only_layers", i))
            continue;
        spec->layers[i].experts = experts;
        spec->layers[i].mlp.width = shared_width;
    }
}

static void describe(model_config *config, model_spec *spec)
{
    llama_describe(config, spec);
    qwen_describe_experts(config, spec, config_size(config, "shared_expert_intermediate_size"));
    int sliding_end = config_count_or(config, "max_window_layers", 0);
    for (int i = 0; i < spec->layer_count; i++) {
        attention_spec *attention = &spec->layers[i].attention;
        attention->qkv_bias = config_flag(config, "qkv_bias");
        attention->output_bias = false;
        if (config_flag(config, "use_sliding_window"))
            attention->window = layer_window(config, i, i % 2 == 0 && i < sliding_end);
    }
}

static const config_default defaults[] = {
    {"vocab_size", "151936"},
    {"hidden_size", "2048"},
    {"intermediate_size", "5632"},
    {"num_hidden_layers", "24"},
    {"num_attention_heads", "16"},
    {"num_key_value_heads", "16"},
    {"max_position_embeddings", "32768"},
    {"hidden_act", "\"silu\""},
    {"sliding_window", "4096"},
    {"max_window_layers", "28"},
    {"qkv_bias", "true"},
    {"moe_intermediate_size", "1408"},
    {"shared_expert_intermediate_size", "5632"},
    {"num_local_experts", "60"},
    {"num_experts_per_tok", "4"},
    {NULL, NULL},
};

const model_family qwen2_moe_family = {
    .model_type = "qwen2_moe",
    .defaults = defaults,
    .describe = describe,
};
