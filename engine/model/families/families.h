/* The families, and the parts of a description that several of them share. */
#ifndef STOKER_ENGINE_MODEL_FAMILIES_FAMILIES_H
#define STOKER_ENGINE_MODEL_FAMILIES_FAMILIES_H

#include "engine/model/family.h"

extern const model_family bert_family;
extern const model_family blip2_family;
extern const model_family dbrx_family;
extern const model_family deepseek_v2_family;
extern const model_family deepseek_v3_family;
extern const model_family distilbert_family;
extern const model_family gemma2_family;
extern const model_family gemma3_family;
extern const model_family gemma3_text_family;
extern const model_family gpt2_family;
extern const model_family gpt_oss_family;
extern const model_family granite_family;
extern const model_family granite_moe_family;
extern const model_family idefics3_family;
extern const model_family kimi_vl_family;
extern const model_family llama_family;
extern const model_family llama4_family;
extern const model_family llama4_text_family;
extern const model_family llava_family;
extern const model_family mistral_family;
extern const model_family mixtral_family;
extern const model_family opt_family;
extern const model_family phi3_family;
extern const model_family qwen2_family;
extern const model_family qwen2_moe_family;
extern const model_family qwen2_vl_family;
extern const model_family qwen2_5_vl_family;
extern const model_family qwen3_family;
extern const model_family qwen3_moe_family;
extern const model_family qwen3_next_family;
extern const model_family qwen3_5_family;
extern const model_family qwen3_5_text_family;
extern const model_family qwen3_5_moe_family;
extern const model_family qwen3_5_moe_text_family;
extern const model_family qwen3_vl_family;
extern const model_family qwen3_vl_moe_family;
extern const model_family roberta_family;
extern const model_family smolvlm_family;
extern const model_family xlm_roberta_family;

/* Gives the spec as many copies of `layer` as the config's `count_key` says. */
void repeat_layer(model_config *config, model_spec *spec, const char *count_key, const layer_spec *layer);
/* The layer's window: the config's sliding_window if its layer_types say so, or with none, if `slides`. */
int layer_window(model_config *config, int layer, bool slides);
/* Whether the config's layer_types make the layer `special` and not "full_attention"; with none, `usual`. */
bool layer_has_type(model_config *config, int layer, const char *special, bool usual);
/* Whether the config's list at `key` has the layer's index. */
bool layer_is_listed(const model_config *config, const char *key, int layer);
/* Heads that divide the hidden size, and an MLP without a gate, all with biases. */
layer_spec plain_layer(const model_spec *spec, int head_count, int mlp_width, activation_kind activation);
/* Experts that are chosen by their softmax, under the keys that most configs use. */
experts_spec describe_experts(model_config *config, const char *width_key, bool renormalize);
/* Gives every layer the experts in place of its MLP. */
void replace_mlps(model_spec *spec, experts_spec experts);

/* A Llama without positions. */
void llama_describe_layers(model_config *config, model_spec *spec, const char *activation_key);
/* Gives every layer the config's one rope. */
void llama_describe_rope(model_config *config, model_spec *spec);
void llama_describe(model_config *config, model_spec *spec);
void mistral_describe(model_config *config, model_spec *spec);
void granite_describe(model_config *config, model_spec *spec);
void qwen2_describe(model_config *config, model_spec *spec);
void qwen_describe_windows(model_config *config, model_spec *spec);
/* Makes some layers sparse. `shared_width` is 0 where they have no shared expert. */
void qwen_describe_experts(model_config *config, model_spec *spec, int shared_width);
/* M-RoPE in which the pairs take turns at time, an image's rows and its columns. */
void qwen_interleave_axes(model_config *config, model_spec *spec);
/* Gated delta networks between layers of gated attention, all with dense MLPs. */
void qwen_describe_hybrid(model_config *config, model_spec *spec);
/* All but how the experts are chosen, which `routing` says. */
void deepseek_describe(model_config *config, model_spec *spec, routing_rule routing);
extern const tensor_name deepseek_tensor_names[];
/* A Gemma without positions, in which every `period`th layer sees the whole context. */
void gemma_describe_layers(model_config *config, model_spec *spec, int period);
extern const tensor_name gemma_tensor_names[];

/* What BERT's kin share, but for their layers. `width_key` names the hidden size. */
void bert_describe_embedding(model_config *config, model_spec *spec, const char *width_key);
void bert_describe(model_config *config, model_spec *spec);
extern const tensor_name bert_tensor_names[];
extern const char *const bert_unused[];

/* A tower with learned positions, from a vision_config as SigLIP and CLIP have it. */
void siglip_describe(model_config *section, vision_spec *vision);
#define SIGLIP_DEFAULTS                                                                                      \
    "{\"hidden_size\": 768, \"intermediate_size\": 3072, \"num_hidden_layers\": 12, "                        \
    "\"num_attention_heads\": 12, "                                                                          \
    "\"image_size\": 224, \"patch_size\": 16, \"hidden_act\": \"gelu_pytorch_tanh\"}"
extern const tensor_name siglip_tensor_names[];
extern const char *const llava_prefixes[];
/* RoPE and the connector of a tower that takes any size, once it has its layers and its merge_side. */
void describe_native_tower(model_config *section, const model_spec *text, vision_spec *vision);
/* What Qwen's towers share, once they have their layers. */
void qwen_describe_tower(model_config *section, const model_spec *text, vision_spec *vision);
extern const model_family qwen2_vl_text_family;
extern const char *const qwen_tower_prefixes[];
extern const tensor_name qwen_tower_names[];
/* Qwen3-VL's tower, without its taps. */
void qwen3_describe_tower(model_config *config, model_spec *text, vision_spec *vision);
extern const config_default qwen3_tower_defaults[];
extern const tensor_name qwen3_tower_names[];
extern const model_family qwen3_vl_text_family;
extern const model_family qwen3_vl_moe_text_family;

#endif
