/* The table of families, and the checks that every spec must pass. */
#include "engine/model/family.h"

#include <string.h>

#include "base/array.h"
#include "base/buffer.h"
#include "engine/model/families/families.h"
#include "mm/image.h"

enum {
    MAX_ROW_ELEMENTS = 1 << 19
};

static const model_family *const families[] = {
    &dbrx_family,
    &deepseek_v2_family,
    &deepseek_v3_family,
    &gemma2_family,
    &gemma3_text_family,
    &gpt2_family,
    &gpt_oss_family,
    &granite_family,
    &granite_moe_family,
    &llama_family,
    &llama4_family,
    &llama4_text_family,
    &mistral_family,
    &mixtral_family,
    &opt_family,
    &phi3_family,
    &qwen2_family,
    &qwen2_moe_family,
    &qwen3_family,
    &qwen3_moe_family,
    &qwen3_next_family,
    &qwen3_5_text_family,
    &qwen3_5_moe_text_family,
    /* Encoders. */
    &bert_family,
    &distilbert_family,
    &roberta_family,
    &xlm_roberta_family,
    /* Those that take images. */
    &blip2_family,
    &gemma3_family,
    &idefics3_family,
    &kimi_vl_family,
    &llava_family,
    &qwen2_vl_family,
    &qwen2_5_vl_family,
    &qwen3_vl_family,
    &qwen3_vl_moe_family,
    &qwen3_5_family,
    &qwen3_5_moe_family,
    &smolvlm_family,
};

static const model_family *find_family(const json_t *config, stk_error *err)
{
    const char *type = json_string_value(json_member(config, "model_type"));
    if (!type) {
        error_set(err, STK_INVALID, "config.json has no model_type");
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (strcmp(type, families[i]->model_type) == 0)
            return families[i];
    buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", families[i]->model_type);
    error_set(err, STK_UNSUPPORTED, "the model type \"%s\" is not supported; these are: %s", type,
              buffer_text(&names));
    buffer_free(&names);
    return NULL;
}

static json_t *parse_defaults(const config_default *table, stk_error *err)
{
    json_t *defaults = json_object();
    for (; table->key; table++) {
        if (json_object_set_new(defaults, table->key, json_parse(table->json, strlen(table->json), NULL)) !=
            0) {
            error_set(err, STK_NO_MEMORY, "out of host memory");
            json_decref(defaults);
            return NULL;
        }
    }
    return defaults;
}

static void check_groups(model_config *config, const experts_spec *experts)
{
    const routing_rule *rule = &experts->routing;
    int size = experts->count / rule->group_count;
    if (rule->group_count > MAX_EXPERT_GROUPS || experts->count % rule->group_count != 0 ||
        size < rule->group_terms)
        config_fail(config, STK_INVALID,
                    "%d experts cannot form %d groups: there may be up to %d, each of %d or more",
                    experts->count, rule->group_count, MAX_EXPERT_GROUPS, rule->group_terms);
    else if (rule->chosen_groups > rule->group_count || rule->chosen_count > rule->chosen_groups * size)
        config_fail(config, STK_INVALID, "a token cannot choose %d experts from %d of %d groups of %d",
                    rule->chosen_count, rule->chosen_groups, rule->group_count, size);
}

static void check_experts(model_config *config, const experts_spec *experts)
{
    if (experts->routing.group_count)
        check_groups(config, experts);
    if (experts->count > MAX_EXPERTS)
        config_fail(config, STK_UNSUPPORTED, "%d experts are over the limit of %d", experts->count,
                    MAX_EXPERTS);
    if (experts->routing.chosen_count > MIN(experts->count, MAX_CHOSEN_EXPERTS))
        config_fail(config, STK_INVALID, "a token cannot choose %d of %d experts; the most is %d",
                    experts->routing.chosen_count, experts->count, MIN(experts->count, MAX_CHOSEN_EXPERTS));
}

static void check_mixer(model_config *config, const model_spec *spec, const layer_spec *layer)
{
    if (spec->bidirectional && (layer->mixer != MIXER_ATTENTION || layer->attention.tempered))
        config_fail(config, STK_UNSUPPORTED, "this family is supported only where is_causal is true");
    const latent_spec *latent = &layer->latent;
    int64_t head_size = (int64_t)layer->attention.head_size + latent->plain_size + latent->value_size;
    if (layer->mixer == MIXER_LATENT &&
        (layer->attention.head_count * head_size > MAX_ROW_ELEMENTS || latent->query_rank > MAX_ROW_ELEMENTS))
        config_fail(config, STK_INVALID, "a layer's widths must be from 1 to %d", MAX_ROW_ELEMENTS);
}

static void check_spec(model_config *config, const model_spec *spec)
{
    for (int i = 0; i < spec->layer_count; i++) {
        const attention_spec *attention = &spec->layers[i].attention;
        check_experts(config, &spec->layers[i].experts);
        check_mixer(config, spec, &spec->layers[i]);
        if (attention->head_count % attention->kv_head_count != 0)
            config_fail(config, STK_INVALID, "%d attention heads cannot share %d key and value heads",
                        attention->head_count, attention->kv_head_count);
        if (spec->bidirectional && attention->window)
            config_fail(config, STK_UNSUPPORTED,
                        "sliding windows are supported only where is_causal is true");
        if (attention->head_size < 1 ||
            (int64_t)attention->head_count * attention->head_size > MAX_ROW_ELEMENTS ||
            spec->layers[i].mlp.width > MAX_ROW_ELEMENTS ||
            spec->layers[i].experts.width > MAX_ROW_ELEMENTS || spec->hidden_size > MAX_ROW_ELEMENTS)
            config_fail(config, STK_INVALID, "a layer's widths must be from 1 to %d", MAX_ROW_ELEMENTS);
    }
}

static void start_spec(model_spec *spec)
{
    *spec = (model_spec){.axis_count = 1,
                         .uncounted_token = NO_INDEX,
                         .final_norm = true,
                         .embedding_scale = 1,
                         .residual_scale = 1,
                         .logit_scale = 1};
}

static const model_family *find_text_family(const model_family *family, const json_t *config, stk_error *err)
{
    const json_t *text_config = json_member(config, "text_config");
    if (!family->text_varies || !json_member(text_config, "model_type"))
        return family->text ? family->text : family;
    const model_family *text = find_family(text_config, err);
    if (text && text->prefixes) {
        error_set(err, STK_UNSUPPORTED,
                  "config.json: text_config must be a language model's, and is a %s model's",
                  text->model_type);
        return NULL;
    }
    return text;
}

static bool describe_text(const json_t *config, int requested_length, architecture *out, stk_error *err)
{
    json_t *defaults = parse_defaults(out->text_family->defaults, err);
    if (!defaults)
        return false;
    const json_t *text_config = json_member(config, "text_config");
    model_config reader = {
        .values = text_config ? text_config : config,
        .defaults = defaults,
        .requested_length = requested_length,
        .err = err,
    };
    start_spec(&out->text);
    out->text_family->describe(&reader, &out->text);
    out->text.bidirectional |= json_is_false(config_value(&reader, "is_causal"));
    const json_t *tied = json_member(config, "tie_word_embeddings");
    if (!out->family->text && json_is_boolean(tied)) /* a wrapper's word counts over its text_config's */
        out->text.tied_head = json_is_true(tied);
    check_spec(&reader, &out->text);
    json_decref(defaults);
    return !reader.failed;
}

static void check_vision(model_config *config, const vision_spec *vision)
{
    check_spec(config, &vision->tower);
    check_spec(config, &vision->resampler);
    double patch_values =
        (double)IMAGE_CHANNELS * vision->frame_count * vision->patch_size * vision->patch_size;
    double merged_values = (double)vision->tower.hidden_size * vision->merge_side * vision->merge_side;
    if (patch_values > MAX_ROW_ELEMENTS || merged_values > MAX_ROW_ELEMENTS)
        config_fail(config, STK_INVALID, "a patch, alone or merged, must have at most %d values",
                    MAX_ROW_ELEMENTS);
    if (vision->grid_filter == GRID_NEAREST && vision->grid_side % vision->merge_side != 0)
        config_fail(config, STK_INVALID, "a side of %d patches cannot be merged by %d", vision->grid_side,
                    vision->merge_side);
}

static bool describe_vision(const json_t *config, architecture *out, stk_error *err)
{
    json_t *defaults = parse_defaults(out->family->defaults, err);
    if (!defaults)
        return false;
    model_config reader = {.values = config, .defaults = defaults, .err = err};
    out->vision = (vision_spec){.frame_count = 1, .merge_side = 1};
    start_spec(&out->vision.tower);
    start_spec(&out->vision.resampler);
    out->family->describe_vision(&reader, &out->text, &out->vision);
    check_vision(&reader, &out->vision);
    json_decref(defaults);
    return !reader.failed;
}

bool family_describe(const json_t *config, int requested_length, architecture *out, stk_error *err)
{
    out->family = find_family(config, err);
    if (out->family && out->family->without_tower && !json_member(config, "vision_config"))
        out->family = out->family->without_tower;
    out->text_family = out->family ? find_text_family(out->family, config, err) : NULL;
    return out->text_family && describe_text(config, requested_length, out, err) &&
           (!out->family->text || describe_vision(config, out, err));
}

const char *const *family_prefixes(const model_family *family)
{
    /* What the classes that wrap a language model put before its names. */
    static const char *const usual[] = {
        "model.",
        "",
        "transformer.",
        "language_model.model.",
        "model.language_model.",
        "language_model.",
        "model.text_model.",
        "text_model.",
        NULL,
    };
    return family->prefixes ? family->prefixes : usual;
}

const char *family_tensor_name(const model_family *family, weight_role role, int index)
{
    bool inherits = !family->prefixes && family != &llama_family;
    const tensor_name *tables[] = {family->tensors, inherits ? llama_family.tensors : family->shared_tensors};
    int count = 0;
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const tensor_name *entry = tables[i]; entry && entry->role != ROLE_NONE; entry++)
            if (entry->role == role && count++ == index)
                return entry->name;
    return count == 0 && family->parent ? family_tensor_name(family->parent, role, index) : NULL;
}
