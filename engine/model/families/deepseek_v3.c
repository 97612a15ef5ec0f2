/* DeepSeek-V3 and R1: V2, with experts chosen by sigmoids that a bias corrects. */
#include "engine/model/families/families.h"

static const tensor_name next_token_names[] = {
    {ROLE_EMBEDDING_NORM, "layers.#.enorm"},
    {ROLE_CONNECTOR_NORM, "layers.#.hnorm"},
    {ROLE_CONNECTOR, "layers.#.eh_proj"},
    {ROLE_FINAL_NORM, "layers.#.shared_head.norm"},
    {ROLE_NONE, NULL},
};

static const model_family next_token_layer = {
    .model_type = "deepseek_mtp",
    .prefixes = (const char *const[]){"model.", NULL},
    .tensors = next_token_names,
};

static void describe(model_config *config, model_spec *spec)
{
    if (!config_is(config, "scoring_func", "sigmoid") || !config_is(config, "topk_method", "noaux_tc"))
        config_fail(config, STK_UNSUPPORTED, "scoring_func must be sigmoid, and topk_method noaux_tc");
    deepseek_describe(config, spec,
                      (routing_rule){
                          .sigmoid = true,
                          .group_count = config_size(config, "n_group"),
                          .chosen_groups = config_size(config, "topk_group"),
                          .group_terms = 2,
                          .renormalize = config_flag(config, "norm_topk_prob"),
                      });
    spec->spare_layer_count =
        config_count_or(config, "num_nextn_predict_layers", config_count_or(config, "num_mtp_layers", 1));
    spec->next_token_layer = spec->spare_layer_count ? &next_token_layer : NULL;
}

static const config_default defaults[] = {
    {"vocab_size", "129280"},
    {"hidden_size", "7168"},
    {"intermediate_size", "18432"},
    {"num_hidden_layers", "61"},
    {"num_attention_heads", "128"},
    {"max_position_embeddings", "4096"},
    {"hidden_act", "\"silu\""},
    {"kv_lora_rank", "512"},
    {"q_lora_rank", "1536"},
    {"qk_nope_head_dim", "128"},
    {"qk_rope_head_dim", "64"},
    {"v_head_dim", "128"},
    {"rope_interleave", "true"},
    {"first_k_dense_replace", "3"},
    {"moe_intermediate_size", "2048"},
    {"n_routed_experts", "256"},
    {"n_shared_experts", "1"},
    {"num_experts_per_tok", "8"},
    {"n_group", "8"},
    {"topk_group", "4"},
    {"norm_topk_prob", "true"},
    {"routed_scaling_factor", "2.5"},
    {"scoring_func", "\"sigmoid\""},
    {"topk_method", "\"noaux_tc\""},
    {NULL, NULL},
};

const model_family deepseek_v3_family = {
    .model_type = "deepseek_v3",
    .defaults = defaults,
    .describe = describe,
    .tensors = deepseek_tensor_names,
};
