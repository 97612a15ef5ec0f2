/* Derives from a spec which weights there are. */
#include "engine/model/weights.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/cross.h"
#include "engine/model/draft_head.h"
#include "engine/model/mixers/mixer.h"

enum {
    NUMBER_BYTES = 12
};

void part_name(char name[PART_NAME_BYTES], const char *prefix, const char *pattern, const weight_part *part)
{
    char *end = stpcpy(name, prefix);
    for (; *pattern && end < name + PART_NAME_BYTES - NUMBER_BYTES; pattern++) {
        if (*pattern == '#' || *pattern == '*')
            end += snprintf(end, NUMBER_BYTES, "%d",
                            *pattern == '#' ? part->family->first_layer + part->layer : part->expert);
        else
            *end++ = *pattern;
    }
    *end = '\0';
}

static void add_mlp(layout *self, const mlp_spec *spec, bool shared, layer_weights *layer)
{
    int hidden_size = self->spec->hidden_size;
    weight_role up = shared ? ROLE_SHARED_UP : ROLE_UP;
    int padding = self->in_tower ? width_padding(spec->width) : 0;
    projection_shape ungated = {.columns = hidden_size,
                                .row_padding = padding,
                                .bias = spec->bias,
                                .adapted = ADAPTS_UP,
                                .pieces = {{up, spec->width}},
                                .row_units = {spec->width}};
    projection_shape gated = {
        .columns = hidden_size,
        .row_padding = padding,
        .gated = true,
        .bias = spec->bias,
        .adapted = ADAPTS_UP,
        .fused = shared ? ROLE_NONE : ROLE_GATE_UP,
        .pieces = {{shared ? ROLE_SHARED_GATE : ROLE_GATE, spec->width}, {up, spec->width}},
        .row_units = {spec->width, spec->width},
    };
    layout_projection(self, &layer->up, spec->gated ? gated : ungated);
    layout_projection(self, &layer->down,
                      (projection_shape){
                          .columns = spec->width,
                          .column_padding = padding,
                          .bias = spec->bias,
                          .adapted = ADAPTS_DOWN,
                          .pieces = {{shared ? ROLE_SHARED_DOWN : ROLE_DOWN, hidden_size}},
                          .column_units = spec->width,
                      });
}

static void add_experts(layout *self, const experts_spec *spec, layer_weights *layer)
{
    int hidden_size = self->spec->hidden_size;
    layout_projection(self, &layer->router,
                      (projection_shape){
                          .columns = hidden_size,
                          .bias = spec->bias,
                          .plain = true,
                          .pieces = {{ROLE_ROUTER, spec->count}},
                      });
    if (spec->choice_bias)
        layer->choice_bias = layout_vector(self, PART_VECTOR, ROLE_CHOICE_BIAS, spec->count);
    if (spec->weighs_shared)
        layout_projection(
            self, &layer->shared_weight,
            (projection_shape){.columns = hidden_size, .plain = true, .pieces = {{ROLE_SHARED_WEIGHT, 1}}});

    size_t start = self->memory.used_bytes;
    int units = self->share->splits_experts ? 0 : spec->width;
    layout_projection(self, &layer->expert_up,
                      (projection_shape){
                          .columns = hidden_size,
                          .gated = true,
                          .bias = spec->bias,
                          .expert_count = spec->count,
                          .pieces = {{ROLE_EXPERT_GATE, spec->width}, {ROLE_EXPERT_UP, spec->width}},
                          .row_units = {units, units},
                      });
    layout_projection(self, &layer->expert_down,
                      (projection_shape){
                          .columns = spec->width,
                          .bias = spec->bias,
                          .expert_count = spec->count,
                          .pieces = {{ROLE_EXPERT_DOWN, hidden_size}},
                          .column_units = units,
                      });
    size_t expert_bytes = (self->memory.used_bytes - start) / spec->count;
    self->unread_bytes += expert_bytes * (spec->count - spec->routing.chosen_count);
}

static void add_layer(layout *self, const layer_spec *spec, layer_weights *layer)
{
    if (!spec->bare_input)
        layer->attention_norm = layout_norm(self, ROLE_ATTENTION_NORM, self->spec->hidden_size);
    mixer_of(spec)->add_weights(self, spec, layer);
    if (spec->cross_width)
        cross_add_weights(self, spec, &layer->cross);
    layer->mlp_norm = layout_norm(self, ROLE_MLP_NORM, self->spec->hidden_size);
    if (spec->mlp.width)
        add_mlp(self, &spec->mlp, spec->experts.count > 0, layer);
    if (spec->experts.count)
        add_experts(self, &spec->experts, layer);
    if (spec->output_norms) {
        int hidden_size = self->spec->hidden_size;
        layer->attention_output_norm = layout_norm(self, ROLE_ATTENTION_OUTPUT_NORM, hidden_size);
        layer->mlp_output_norm = layout_norm(self, ROLE_MLP_OUTPUT_NORM, hidden_size);
    }
}

/* A step looks up a few rows of these. */
static void add_tables(layout *self, stack_weights *out, bool with_embedding)
{
    const model_spec *spec = self->spec;
    size_t start = self->memory.used_bytes;
    if (spec->learned_position_count)
        layout_table(self, &out->positions, ROLE_POSITIONS, spec->learned_position_count);
    if (spec->segment_count)
        layout_table(self, &out->segments, ROLE_SEGMENTS, spec->segment_count);
    if (with_embedding)
        layout_table(self, &out->embedding, ROLE_EMBEDDING, spec->vocabulary_size);
    self->unread_bytes += self->memory.used_bytes - start;
}

static void add_stack(layout *self, stack_weights *out)
{
    const model_spec *spec = self->spec;
    if (spec->embedding_norm)
        out->embedding_norm = layout_norm(self, ROLE_EMBEDDING_NORM, spec->hidden_size);
    if (spec->final_norm)
        out->final_norm = layout_norm(self, ROLE_FINAL_NORM, spec->hidden_size);
    out->ropes = arena_take(&self->memory, spec->rope_count * sizeof *out->ropes);
    bool absent = self->absent;
    index_range own = share_of_layers(self->share, spec->layer_count);
    for (self->layer = 0; self->layer < spec->layer_count; self->layer++) {
        self->absent = absent || self->layer < own.first || self->layer >= own.first + own.count;
        add_layer(self, &spec->layers[self->layer], &out->layers[self->layer]);
    }
    self->absent = absent;
    self->layer = NO_INDEX;
}

static void add_chain(layout *self, const dense_chain *chain, int width, projection *out)
{
    int layer = self->layer;
    for (int i = 0; i < chain->count; i++) {
        const dense_spec *spec = &chain->layers[i];
        self->layer = spec->folder[0] ? i : layer;
        self->folder = spec->folder[0] ? spec->folder : NULL;
        layout_projection(self, &out[i],
                          (projection_shape){
                              .columns = width,
                              .bias = spec->bias,
                              .plain = true,
                              .pieces = {{spec->role, spec->width}},
                          });
        width = spec->width;
    }
    self->folder = NULL;
    self->layer = layer;
}

static void add_text(layout *self, model_weights *weights)
{
    const model_spec *spec = self->spec;
    const pooler_spec *pooler = self->plan->pooler;
    weight_role head = spec->tied_head ? ROLE_EMBEDDING : ROLE_HEAD;
    bool generates = pooler->task == MODEL_GENERATES;
    bool shares = generates && spec->tied_head;
    bool embeds = share_is_first(self->share, AXIS_STAGE);
    self->absent = !embeds;
    add_tables(self, &weights->text, !shares);
    self->absent = !share_is_last(self->share, AXIS_STAGE) && !(shares && embeds);
    if (generates)
        layout_table(self, &weights->head.weight, head, spec->vocabulary_size);
    else if (pooler->token_count)
        layout_token_rows(self, &weights->pooler[0].weight, head, pooler->tokens, pooler->token_count);
    else
        add_chain(self, &pooler->chain, spec->hidden_size, weights->pooler);
    self->absent = false;
    if (shares)
        weights->text.embedding = weights->head.weight;
    add_stack(self, &weights->text);
}

static void add_resampler(layout *self, model_weights *weights)
{
    const architecture *design = self->plan->design;
    self->spec = &design->vision.resampler;
    self->family = design->vision.resampler_names;
    add_tables(self, &weights->resampler, true);
    add_stack(self, &weights->resampler);
    self->family = design->family;
}

static void add_taps(layout *self, model_weights *weights, int width)
{
    const architecture *design = self->plan->design;
    const vision_spec *vision = &design->vision;
    self->spec = &vision->tower;
    self->family = vision->tap_names;
    for (self->layer = 0; self->layer < vision->taps.count; self->layer++) {
        weights->tap_norms[self->layer] = layout_norm(self, ROLE_CONNECTOR_NORM, width);
        add_chain(self, &vision->connector, width, weights->tap_connectors[self->layer]);
    }
    self->layer = NO_INDEX;
    weights->no_tokens = (matrix){.columns = design->text.hidden_size, .type = self->plan->type};
}

static void add_vision(layout *self, model_weights *weights)
{
    const architecture *design = self->plan->design;
    const vision_spec *vision = &design->vision;
    size_t read_bytes = self->memory.used_bytes - self->unread_bytes;
    self->spec = &vision->tower;
    self->family = design->family;
    self->in_tower = true;
    /* The rank that adds the images' rows to the embedding has all of the tower. */
    self->absent = !share_is_first(self->share, AXIS_STAGE) || !share_is_first(self->share, AXIS_TENSOR);
    self->share = &whole_share;
    int width = vision->tower.hidden_size;
    int columns = IMAGE_CHANNELS * vision->frame_count * vision->patch_size * vision->patch_size;
    layout_projection(self, &weights->patches,
                      (projection_shape){
                          .columns = columns,
                          .column_padding = width_padding(columns),
                          .bias = vision->patch_bias,
                          .plain = true,
                          .pieces = {{ROLE_PATCHES, width}},
                      });
    add_tables(self, &weights->tower, vision->tower.vocabulary_size > 0);
    add_stack(self, &weights->tower);
    if (vision->second_norm)
        weights->second_norm = layout_norm(self, ROLE_CONNECTOR_NORM, width);

    if (has_resampler(vision)) {
        add_resampler(self, weights);
        width = vision->resampler.hidden_size;
    } else if (!vision->averages) {
        width *= vision->merge_side * vision->merge_side;
    }
    self->spec = &design->text;
    if (vision->connector_norm) {
        weights->connector_norm = layout_norm(self, ROLE_CONNECTOR_NORM, width);
        weights->connector_norm.epsilon = vision->tower.norm_epsilon;
    }
    add_chain(self, &vision->connector, width, weights->connector);
    add_taps(self, weights, width);
    self->unread_bytes = self->memory.used_bytes - read_bytes;
}

bool weights_lay_out(model_weights *self, const weights_plan *plan, char *base, stk_error *err)
{
    layout state = {.weights = self,
                    .plan = plan,
                    .memory = {.base = base},
                    .spec = &plan->design->text,
                    .family = plan->design->text_family,
                    .layer = NO_INDEX,
                    .expert = NO_INDEX,
                    .share = plan->share,
                    .err = err};
    self->adaptable_count = 0;
    self->part_count = 0;
    self->parameter_count = 0;
    self->cut_group.status = STK_OK;
    if (plan->base) {
        draft_head_add_weights(&state, self);
        add_stack(&state, &self->text);
    } else {
        add_text(&state, self);
    }
    if (plan->design->vision.patch_size)
        add_vision(&state, self);
    self->bytes = state.memory.used_bytes;
    self->step_read_bytes = self->bytes - state.unread_bytes;
    return !state.failed;
}

void weights_free(model_weights *self)
{
    free(self->parts);
}
