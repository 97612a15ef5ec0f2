/* The published kinds of draft head: what their configs say, and which weights they have. */
#include "engine/model/draft_head.h"

#include "engine/model/families/families.h"

static const char *const eagle_prefixes[] = {"", "model.", NULL};

static const tensor_name eagle_names[] = {{ROLE_CONNECTOR, "fc"}, {ROLE_NONE, NULL}};

/* Its one layer goes by either name. */
static const char *const eagle3_prefixes[] = {"",       "midlayer.",       "layers.0.",
                                              "model.", "model.layers.0.", NULL};

static const char *const vocabulary_tensors[] = {"d2t", "t2d", NULL};

static const tensor_name eagle3_names[] = {
    {ROLE_CONNECTOR, "fc"},
    {ROLE_EMBEDDING_NORM, "input_layernorm"},
    {ROLE_CONNECTOR_NORM, "hidden_norm"},
    {ROLE_QUERY, "self_attn.q_proj"},
    {ROLE_KEY, "self_attn.k_proj"},
    {ROLE_VALUE, "self_attn.v_proj"},
    {ROLE_ATTENTION_OUTPUT, "self_attn.o_proj"},
    {ROLE_MLP_NORM, "post_attention_layernorm"},
    {ROLE_GATE, "mlp.gate_proj"},
    {ROLE_UP, "mlp.up_proj"},
    {ROLE_DOWN, "mlp.down_proj"},
    {ROLE_NONE, NULL},
};

static tap_spec last_rows(const model_spec *spec, bool normed)
{
    return (tap_spec){.count = 1, .layers = {spec->layer_count}, .normed = normed};
}

/* The base's last layer of attention is the pattern of the one that its checkpoint adds. */
static bool describe_own_layer(architecture *out, const architecture *base, stk_error *err)
{
    static const char *const base_tensors[] = {"*", NULL};
    const model_spec *text = &base->text;
    if (!text->next_token_layer)
        return FAIL(err, STK_UNSUPPORTED,
                    "this %s model has no multi-token-prediction layer; the method mtp is for DeepSeek-V3, "
                    "Qwen3-Next and Qwen3.5",
                    base->family->model_type);
    int last = text->layer_count - 1;
    while (text->layers[last].mixer == MIXER_DELTA)
        last--;
    out->text = *text;
    out->text.layers[0] = text->layers[last];
    out->text.layer_count = 1;
    out->text.axis_count = 1;
    out->head_family = *text->next_token_layer;
    out->head_family.unused = base_tensors;
    out->head_family.parent = base->text_family;
    out->head_family.first_layer = text->spare_layer_count ? text->layer_count : 0;
    out->head.norms_inputs = true;
    out->head.own_taps = last_rows(&out->text, true);
    return true;
}

/* The layer is Llama's, whatever the base and whatever the config calls it. */
static bool describe_layer(architecture *out, const json_t *config, stk_error *err)
{
    const json_t *nested = json_member(config, "transformer_layer_config");
    json_t *copy = json_copy((json_t *)(json_is_object(nested) ? nested : config));
    bool ok = json_object_set_new(copy, "model_type", json_string(llama_family.model_type)) == 0
                  ? family_describe(copy, 0, out, err)
                  : FAIL_NO_MEMORY(err);
    for (int i = 0; ok && i < out->text.layer_count; i++)
        out->text.layers[i].attention.qkv_bias |= json_is_true(json_member(copy, "qkv_bias"));
    json_decref(copy);
    out->text.tied_head = false;
    out->text.layers[0].bare_input = true;
    return ok;
}

/* speculators numbers the layers whose inputs are read, and eagle_config those whose outputs are. */
static void choose_taps(model_config *config, int layer_count, tap_spec *taps)
{
    static const char key[] = "eagle_aux_hidden_state_layer_ids";
    *taps = (tap_spec){.count = MAX_TAPS, .layers = {2, layer_count / 2, layer_count - 3}};
    const json_t *inputs = config_value(config, key);
    const json_t *listed = inputs ? inputs : json_member(config_value(config, "eagle_config"), key);
    bool valid = !listed || json_array_size(listed) == MAX_TAPS;
    for (int i = 0; valid && i < MAX_TAPS; i++) {
        const json_t *entry = json_array_get(listed, i);
        json_int_t layer = listed ? json_integer_value(entry) : taps->layers[i];
        int shift = listed && !inputs;
        valid = (!listed || json_is_integer(entry)) && layer >= 0 && layer <= layer_count - shift &&
                (i == 0 || layer + shift > taps->layers[i - 1]);
        taps->layers[i] = valid ? (int)layer + shift : 0;
    }
    if (!valid)
        config_fail(config, STK_INVALID, "%s must list %d of the model's %d layers, in rising order", key,
                    MAX_TAPS, layer_count);
}

static void describe_eagle3(model_config *config, architecture *out, const model_spec *base)
{
    static const char *const needed[] = {"use_aux_hidden_state", "use_input_layernorm_in_first_layer",
                                         "use_last_layernorm"};
    model_spec *text = &out->text;
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        if (json_is_false(json_member(config_value(config, "eagle_config"), needed[i])))
            config_fail(config, STK_UNSUPPORTED, "eagle_config's %s must be true", needed[i]);
    config_refuse_flag(config, "norm_output");
    if (text->layer_count != 1)
        config_fail(config, STK_UNSUPPORTED, "an EAGLE-3 head must have one layer");
    choose_taps(config, base->layer_count, &out->head.base_taps);
    text->vocabulary_size = config_size_or(config, "draft_vocab_size", text->vocabulary_size);
    text->layers[0].attention.input_width = 2 * text->hidden_size;
    out->head.joins_in_layer = true;
    out->head.norms_inputs = true;
    out->head.norms_residual = config_value(config, "norm_before_residual")
                                   ? config_flag(config, "norm_before_residual")
                                   : config_value(config, "speculators_model_type") != NULL;
    out->head_family = (model_family){.model_type = "eagle3",
                                      .prefixes = eagle3_prefixes,
                                      .tensors = eagle3_names,
                                      .unused = vocabulary_tensors,
                                      .parent = &llama_family};
}

static void describe_eagle(model_config *config, architecture *out, const model_spec *base)
{
    if (config_value(config, "draft_vocab_size"))
        config_fail(config, STK_INVALID, "this is an EAGLE-3 head; set the method to eagle3");
    out->text.final_norm = false;
    out->text.logit_scale = base->logit_scale;
    out->text.logit_soft_cap = base->logit_soft_cap;
    out->head_family = (model_family){
        .model_type = "eagle", .prefixes = eagle_prefixes, .tensors = eagle_names, .parent = &llama_family};
}

/* No config says whether these are there. If the folder has no sound weights, a load will say why. */
static void survey_tensors(draft_head_spec *head, const char *folder)
{
    checkpoint *stored = folder ? checkpoint_open(folder, &(stk_error){0}) : NULL;
    if (!stored)
        return;
    head->own_embedding = checkpoint_take(stored, "embed_tokens.weight") ||
                          checkpoint_take(stored, "model.embed_tokens.weight");
    head->bias = checkpoint_take(stored, "fc.bias") || checkpoint_take(stored, "model.fc.bias");
    checkpoint_close(stored);
}

static bool describe_separate(model *self, const json_t *config, stk_error *err)
{
    architecture *out = &self->design;
    const model_spec *base = &self->base->design.text;
    bool is_third = self->options.head == DRAFT_HEAD_EAGLE3;
    model_config reader = {.values = config, .err = err};
    if (!describe_layer(out, config, err))
        return false;
    if (config_value(&reader, "speculators_model_type") &&
        !(is_third && config_is(&reader, "speculators_model_type", "eagle3")))
        config_fail(&reader, STK_UNSUPPORTED,
                    "of speculators' heads, only those of the type eagle3 run, by the method eagle3");
    int base_width = config_size_or(&reader, "target_hidden_size", out->text.hidden_size);
    if (out->text.vocabulary_size != base->vocabulary_size || base_width != base->hidden_size ||
        (!is_third && base_width != out->text.hidden_size))
        config_fail(&reader, STK_INVALID,
                    "the head is for a model of %d tokens and a width of %d, and this one has %d and %d",
                    out->text.vocabulary_size, base_width, base->vocabulary_size, base->hidden_size);
    (is_third ? describe_eagle3 : describe_eagle)(&reader, out, base);
    survey_tensors(&out->head, self->options.folder);
    out->head.own_embedding |= out->text.hidden_size != base->hidden_size;
    out->head.own_taps = last_rows(&out->text, false);
    return !reader.failed;
}

bool draft_head_describe(model *self, const json_t *config, stk_error *err)
{
    architecture *out = &self->design;
    const architecture *base = &self->base->design;
    out->head.base_taps = last_rows(&base->text, true);
    bool ok = self->options.head == DRAFT_HEAD_MTP ? describe_own_layer(out, base, err)
                                                   : describe_separate(self, config, err);
    out->head.base_width = base->text.hidden_size;
    out->head.token_count = base->text.vocabulary_size;
    out->family = out->text_family = &out->head_family;
    out->text.max_length = self->base->info.max_length;
    self->taps = out->head.own_taps;
    return ok;
}

void draft_head_add_weights(layout *self, model_weights *weights)
{
    const draft_head_spec *head = &self->plan->design->head;
    const model_weights *base = self->plan->base;
    int width = self->spec->hidden_size;
    weights->text.embedding = base->text.embedding;
    if (head->own_embedding) {
        layout_table(self, &weights->text.embedding, ROLE_EMBEDDING, head->token_count);
        self->unread_bytes += self->memory.used_bytes;
    }
    weights->head.weight = base->head.weight;
    if (head->joins_in_layer)
        layout_table(self, &weights->head.weight, ROLE_HEAD, self->spec->vocabulary_size);
    self->layer = 0; /* DeepSeek names these, and the final norm, as parts of the layer */
    if (head->norms_inputs) {
        weights->token_norm = layout_norm(self, ROLE_EMBEDDING_NORM, width);
        weights->connector_norm = layout_norm(self, ROLE_CONNECTOR_NORM, width);
    }
    layout_projection(self, &weights->connector[0],
                      (projection_shape){
                          .columns = head->joins_in_layer ? MAX_TAPS * head->base_width : 2 * width,
                          .bias = head->bias,
                          .pieces = {{ROLE_CONNECTOR, width}},
                      });
}

void draft_head_measure(model *self)
{
    const backend *target = &self->target;
    const draft_head_spec *head = &self->design.head;
    int token_count = self->options.max_batch_tokens;
    if (!head->joins_in_layer)
        self->info.step_read_bytes += target->ops->matrix_bytes(target->dev, &self->weights.head.weight);
    self->info.workspace_bytes +=
        tap_bytes(self->base, &head->base_taps, token_count) + tap_bytes(self, &head->own_taps, token_count);
}

bool draft_head_attach(model *self, checkpoint *stored, stk_error *err)
{
    const backend *target = &self->target;
    model *base = self->base;
    int token_count = self->options.max_batch_tokens;
    base->taps = self->design.head.base_taps;
    return draft_vocabulary_open(&self->vocabulary, stored, self->info.vocabulary_size,
                                 base->info.vocabulary_size, err) &&
           target->ops->region_reserve(target->dev, &base->tap_memory,
                                       tap_bytes(base, &base->taps, token_count), err) &&
           target->ops->region_reserve(target->dev, &self->tap_memory,
                                       tap_bytes(self, &self->taps, token_count), err);
}
