/* Derives from a spec which weights there are. Projections that share an input become one matrix. */
#include "engine/model/weights.h"

#include <stdlib.h>

#include "engine/model/arena.h"

enum {
    MAX_PIECES = 3
};

typedef struct {
    model_weights *weights;
    const weights_plan *plan;
    arena memory;
    int layer;
    int expert;
    size_t unread_bytes; /* by a step of one token */
    bool failed;
    stk_error *err;
} layout;

/* A projection, as the stored modules whose rows it stacks. */
typedef struct {
    int columns;
    bool gated;
    bool bias;
    bool plain;        /* whatever the scheme */
    int expert_count;  /* 0 for a single weight */
    weight_role fused; /* stands for all the pieces, in a family that stores them as one */
    struct {
        weight_role role;
        int row_count;
    } pieces[MAX_PIECES];
} projection_shape;

static void add_part(layout *self, weight_part part)
{
    model_weights *weights = self->weights;
    if (!ARRAY_RESERVE(weights->parts, weights->part_capacity, weights->part_count + 1)) {
        self->failed = !FAIL_NO_MEMORY(self->err);
        return;
    }
    part.layer = self->layer;
    part.expert = self->expert;
    weights->parts[weights->part_count++] = part;
    weights->parameter_count += (uint64_t)part.row_count * (part.target ? part.target->columns : 1);
}

static float *add_vector(layout *self, part_kind kind, weight_role role, int count)
{
    float *vector = arena_take(&self->memory, count * sizeof(float));
    add_part(self, (weight_part){.kind = kind, .role = role, .row_count = count, .vector = vector});
    return vector;
}

static norm_weights add_norm(layout *self, weight_role role, int width)
{
    const model_spec *spec = self->plan->spec;
    norm_weights norm = {.kind = spec->norm, .epsilon = spec->norm_epsilon};
    norm.weight = add_vector(self, PART_NORM_WEIGHT, role, width);
    if (spec->norm_bias)
        norm.bias = add_vector(self, PART_BIAS, role, width);
    return norm;
}

static void place_matrix(layout *self, matrix *weight)
{
    const backend *target = self->plan->target;
    weight->type = self->plan->type;
    if (!self->failed && !target->ops->check_matrix(weight, self->err))
        self->failed = true;
    weight->data = arena_take(&self->memory, target->ops->matrix_bytes(target->dev, weight));
}

static void add_table(layout *self, matrix *table, weight_role role, int row_count)
{
    *table = (matrix){.rows = row_count, .columns = self->plan->spec->hidden_size};
    if (role != ROLE_POSITIONS)
        table->quantized = self->plan->scheme.tables;
    place_matrix(self, table);
    add_part(self, (weight_part){.kind = PART_MATRIX, .role = role, .row_count = row_count, .target = table});
}

/* For the matrix that the next part belongs to. */
static void choose_format(layout *self, matrix *weight)
{
    const weights_plan *plan = self->plan;
    if (!plan->formats) {
        if (weight->expert_count || !plan->scheme.experts_only)
            weight->quantized = plan->scheme.layers;
        return;
    }
    const matrix_format *format = &plan->formats[self->weights->part_count];
    weight->quantized = format->quantized;
    if (format->reordered)
        weight->column_order = arena_take(&self->memory, weight->columns * sizeof(int32_t));
}

/* Adds the parts of one weight, or of one expert, whose rows start at `first_row`. */
static void add_pieces(layout *self, const projection *out, const projection_shape *shape, float *bias,
                       int first_row)
{
    int end = first_row + out->weight.rows;
    for (int i = 0; first_row < end; first_row += shape->pieces[i++].row_count) {
        weight_role role = shape->pieces[i].role;
        int row_count = shape->pieces[i].row_count;
        add_part(self, (weight_part){.kind = PART_MATRIX,
                                     .role = role,
                                     .row_count = row_count,
                                     .target = &out->weight,
                                     .first_row = first_row});
        if (shape->bias)
            add_part(self, (weight_part){.kind = PART_BIAS,
                                         .role = role,
                                         .row_count = row_count,
                                         .vector = bias ? bias + first_row : NULL});
    }
}

static void add_projection(layout *self, projection *out, projection_shape shape)
{
    int rows = 0;
    for (int i = 0; i < MAX_PIECES; i++)
        rows += shape.pieces[i].row_count;
    if (family_tensor_name(self->plan->family, shape.fused, 0)) {
        shape.pieces[0].role = shape.fused;
        shape.pieces[0].row_count = rows;
    }
    out->weight = (matrix){
        .rows = rows, .columns = shape.columns, .gated = shape.gated, .expert_count = shape.expert_count};
    if (!shape.plain)
        choose_format(self, &out->weight);
    place_matrix(self, &out->weight);
    int copies = MAX(shape.expert_count, 1);
    float *bias = shape.bias ? arena_take(&self->memory, (size_t)copies * rows * sizeof(float)) : NULL;
    out->bias = bias;
    for (int i = 0; i < copies; i++) {
        self->expert = shape.expert_count ? i : NO_INDEX;
        add_pieces(self, out, &shape, bias, i * rows);
    }
    self->expert = NO_INDEX;
}

static void add_attention(layout *self, const attention_spec *spec, layer_weights *layer)
{
    int hidden_size = self->plan->spec->hidden_size;
    int query_width = spec->head_count * spec->head_size;
    int kv_width = spec->kv_head_count * spec->head_size;
    layer->attention_norm = add_norm(self, ROLE_ATTENTION_NORM, hidden_size);
    add_projection(self, &layer->qkv,
                   (projection_shape){
                       .columns = hidden_size,
                       .bias = spec->qkv_bias,
                       .fused = ROLE_QKV,
                       .pieces = {{ROLE_QUERY, query_width}, {ROLE_KEY, kv_width}, {ROLE_VALUE, kv_width}},
                   });
    if (spec->sinks)
        layer->sinks = add_vector(self, PART_VECTOR, ROLE_SINKS, spec->head_count);
    if (spec->head_norms) {
        layer->query_norm = add_norm(self, ROLE_QUERY_NORM, spec->head_size);
        layer->key_norm = add_norm(self, ROLE_KEY_NORM, spec->head_size);
    }
    add_projection(self, &layer->attention_output,
                   (projection_shape){
                       .columns = query_width,
                       .bias = spec->output_bias,
                       .pieces = {{ROLE_ATTENTION_OUTPUT, hidden_size}},
                   });
}

static void add_mlp(layout *self, const mlp_spec *spec, bool shared, layer_weights *layer)
{
    int hidden_size = self->plan->spec->hidden_size;
    weight_role up = shared ? ROLE_SHARED_UP : ROLE_UP;
    projection_shape ungated = {.columns = hidden_size, .bias = spec->bias, .pieces = {{up, spec->width}}};
    projection_shape gated = {
        .columns = hidden_size,
        .gated = true,
        .bias = spec->bias,
        .fused = shared ? ROLE_NONE : ROLE_GATE_UP,
        .pieces = {{shared ? ROLE_SHARED_GATE : ROLE_GATE, spec->width}, {up, spec->width}},
    };
    add_projection(self, &layer->up, spec->gated ? gated : ungated);
    add_projection(self, &layer->down,
                   (projection_shape){
                       .columns = spec->width,
                       .bias = spec->bias,
                       .pieces = {{shared ? ROLE_SHARED_DOWN : ROLE_DOWN, hidden_size}},
                   });
}

static void add_experts(layout *self, const experts_spec *spec, layer_weights *layer)
{
    int hidden_size = self->plan->spec->hidden_size;
    add_projection(self, &layer->router,
                   (projection_shape){
                       .columns = hidden_size,
                       .bias = spec->bias,
                       .plain = true,
                       .pieces = {{ROLE_ROUTER, spec->count}},
                   });
    if (spec->weighs_shared)
        add_projection(
            self, &layer->shared_weight,
            (projection_shape){.columns = hidden_size, .plain = true, .pieces = {{ROLE_SHARED_WEIGHT, 1}}});

    size_t start = self->memory.used_bytes;
    add_projection(self, &layer->expert_up,
                   (projection_shape){
                       .columns = hidden_size,
                       .gated = true,
                       .bias = spec->bias,
                       .expert_count = spec->count,
                       .pieces = {{ROLE_EXPERT_GATE, spec->width}, {ROLE_EXPERT_UP, spec->width}},
                   });
    add_projection(self, &layer->expert_down,
                   (projection_shape){
                       .columns = spec->width,
                       .bias = spec->bias,
                       .expert_count = spec->count,
                       .pieces = {{ROLE_EXPERT_DOWN, hidden_size}},
                   });
    size_t expert_bytes = (self->memory.used_bytes - start) / spec->count;
    self->unread_bytes += expert_bytes * (spec->count - spec->routing.chosen_count);
}

static void add_layer(layout *self, const layer_spec *spec, layer_weights *layer)
{
    add_attention(self, &spec->attention, layer);
    layer->mlp_norm = add_norm(self, ROLE_MLP_NORM, self->plan->spec->hidden_size);
    if (spec->mlp.width)
        add_mlp(self, &spec->mlp, spec->experts.count > 0, layer);
    if (spec->experts.count)
        add_experts(self, &spec->experts, layer);
    if (spec->output_norms) {
        int hidden_size = self->plan->spec->hidden_size;
        layer->attention_output_norm = add_norm(self, ROLE_ATTENTION_OUTPUT_NORM, hidden_size);
        layer->mlp_output_norm = add_norm(self, ROLE_MLP_OUTPUT_NORM, hidden_size);
    }
}

bool weights_lay_out(model_weights *self, const weights_plan *plan, char *base, stk_error *err)
{
    const model_spec *spec = plan->spec;
    layout state = {.weights = self,
                    .plan = plan,
                    .memory = {.base = base},
                    .layer = NO_INDEX,
                    .expert = NO_INDEX,
                    .err = err};
    self->part_count = 0;
    self->parameter_count = 0;

    /* A step looks up a few rows of what comes first, and reads all of the rest. */
    if (spec->learned_position_count)
        add_table(&state, &self->positions, ROLE_POSITIONS, spec->learned_position_count);
    if (!spec->tied_head)
        add_table(&state, &self->embedding, ROLE_EMBEDDING, spec->vocabulary_size);
    state.unread_bytes = state.memory.used_bytes;

    add_table(&state, &self->head.weight, spec->tied_head ? ROLE_EMBEDDING : ROLE_HEAD,
              spec->vocabulary_size);
    if (spec->tied_head)
        self->embedding = self->head.weight;
    self->final_norm = add_norm(&state, ROLE_FINAL_NORM, spec->hidden_size);
    for (int i = 0; i < spec->rope_count; i++)
        self->rope_frequencies[i] = arena_take(&state.memory, sizeof spec->ropes[i].frequencies);
    for (state.layer = 0; state.layer < spec->layer_count; state.layer++)
        add_layer(&state, &spec->layers[state.layer], &self->layers[state.layer]);

    self->bytes = state.memory.used_bytes;
    self->step_read_bytes = self->bytes - state.unread_bytes;
    return !state.failed;
}

void weights_free(model_weights *self)
{
    free(self->parts);
}
