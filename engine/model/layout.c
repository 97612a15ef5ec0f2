/* Projections that share an input become one matrix, and each stored tensor a part of it. */
#include "engine/model/layout.h"

static void add_part(layout *self, weight_part part)
{
    model_weights *weights = self->weights;
    if (!ARRAY_RESERVE(weights->parts, weights->part_capacity, weights->part_count + 1)) {
        self->failed = !FAIL_NO_MEMORY(self->err);
        return;
    }
    part.family = self->family;
    part.folder = self->folder;
    part.layer = self->layer;
    part.expert = self->expert;
    weights->parts[weights->part_count++] = part;
    if (part.kind != PART_PADDING)
        weights->parameter_count += (uint64_t)part.row_count * (part.target ? part.column_count : 1);
}

float *layout_vector(layout *self, part_kind kind, weight_role role, int count)
{
    float *vector = arena_take(&self->memory, count * sizeof(float));
    float offset = kind == PART_NORM_WEIGHT ? self->spec->norm_weight_offset : 0;
    add_part(self, (weight_part){
                       .kind = kind, .role = role, .row_count = count, .vector = vector, .offset = offset});
    return vector;
}

norm_weights layout_norm(layout *self, weight_role role, int width)
{
    const model_spec *spec = self->spec;
    norm_weights norm = {.kind = spec->norm, .epsilon = spec->norm_epsilon};
    norm.weight = layout_vector(self, PART_NORM_WEIGHT, role, width);
    if (spec->norm_bias)
        norm.bias = layout_vector(self, PART_BIAS, role, width);
    return norm;
}

norm_weights layout_bare_norm(layout *self, int width)
{
    float *ones = arena_take(&self->memory, width * sizeof(float));
    add_part(self, (weight_part){.kind = PART_PADDING, .row_count = width, .vector = ones, .offset = 1});
    return (norm_weights){.kind = self->spec->norm, .epsilon = self->spec->norm_epsilon, .weight = ones};
}

static void place_matrix(layout *self, matrix *weight)
{
    const backend *target = self->plan->target;
    weight->type = self->plan->type;
    if (!self->failed && !target->ops->check_matrix(weight, self->err))
        self->failed = true;
    weight->data = arena_take(&self->memory, target->ops->matrix_bytes(target->dev, weight));
}

void layout_table(layout *self, matrix *table, weight_role role, int row_count)
{
    *table = (matrix){.rows = row_count, .columns = self->spec->hidden_size};
    if ((role == ROLE_EMBEDDING || role == ROLE_HEAD) && !self->in_tower)
        table->quantized = self->plan->scheme.tables;
    place_matrix(self, table);
    add_part(self, (weight_part){.kind = PART_MATRIX,
                                 .role = role,
                                 .row_count = row_count,
                                 .column_count = table->columns,
                                 .target = table});
}

void layout_token_rows(layout *self, matrix *table, weight_role role, const int32_t *tokens, int token_count)
{
    *table = (matrix){.rows = token_count, .columns = self->spec->hidden_size};
    place_matrix(self, table);
    for (int i = 0; i < token_count; i++)
        add_part(self, (weight_part){.kind = PART_MATRIX,
                                     .role = role,
                                     .row_count = 1,
                                     .column_count = table->columns,
                                     .stored_rows = self->spec->vocabulary_size,
                                     .first_stored_row = tokens[i],
                                     .target = table,
                                     .first_row = i});
}

/* For the matrix that the next part belongs to. */
static void choose_format(layout *self, matrix *weight)
{
    const weights_plan *plan = self->plan;
    if (!plan->formats) {
        if (!self->in_tower && (weight->expert_count || !plan->scheme.experts_only))
            weight->quantized = plan->scheme.layers;
        return;
    }
    const matrix_format *format = &plan->formats[self->weights->part_count];
    weight->quantized = format->quantized;
    if (format->reordered)
        weight->column_order = arena_take(&self->memory, weight->columns * sizeof(int32_t));
}

static void add_padding(layout *self, const projection *out, const projection_shape *shape, float *bias,
                        int first_row)
{
    weight_part zeros = {.kind = PART_PADDING, .row_count = shape->row_padding};
    if (shape->bias) {
        zeros.vector = bias ? bias + first_row : NULL;
        add_part(self, zeros);
    }
    zeros.target = &out->weight;
    zeros.first_row = first_row;
    add_part(self, zeros);
}

/* Adds a matrix's part and its bias's, and moves `rows` on to the target's next row. */
static void add_rows(layout *self, const projection_shape *shape, float *bias, weight_part *rows)
{
    if (rows->row_count == 0)
        return;
    add_part(self, *rows);
    if (shape->bias)
        add_part(self, (weight_part){.kind = PART_BIAS,
                                     .role = rows->role,
                                     .row_count = rows->row_count,
                                     .stored_rows = rows->stored_rows,
                                     .first_stored_row = rows->first_stored_row,
                                     .skips_rows = rows->skips_rows,
                                     .vector = bias ? bias + rows->first_row : NULL});
    rows->first_row += rows->row_count;
}

/* `rows` is the whole piece. */
static void add_picked(layout *self, const projection_shape *shape, float *bias, weight_part rows,
                       row_pick pick)
{
    int plain_count = rows.row_count / pick.group_count - pick.paired_count;
    rows.stored_rows = pick.group_count * pick.group_rows;
    for (int group = 0; group < pick.group_count; group++) {
        rows.first_stored_row = group * pick.group_rows + pick.first_row;
        rows.row_count = plain_count;
        rows.skips_rows = false;
        add_rows(self, shape, bias, &rows);
        rows.first_stored_row += plain_count;
        rows.row_count = pick.paired_count / 2;
        rows.skips_rows = true;
        add_rows(self, shape, bias, &rows);
        rows.first_stored_row++;
        add_rows(self, shape, bias, &rows);
    }
}

/* Adds the parts of one weight, or of one expert, whose rows start at `first_row`. */
static void add_pieces(layout *self, const projection *out, const projection_shape *shape, float *bias,
                       int first_row)
{
    int end = first_row + out->weight.rows;
    for (int i = 0; first_row < end; first_row += shape->pieces[i++].row_count + shape->row_padding) {
        weight_part rows = {.kind = PART_MATRIX,
                            .role = shape->pieces[i].role,
                            .row_count = shape->pieces[i].row_count,
                            .column_count = shape->columns,
                            .owner = out->adapted ? out : NULL,
                            .target = &out->weight,
                            .first_row = first_row};
        if (shape->picks[i].group_count)
            add_picked(self, shape, bias, rows, shape->picks[i]);
        else
            add_rows(self, shape, bias, &rows);
        if (shape->row_padding)
            add_padding(self, out, shape, bias, first_row + rows.row_count);
    }
}

void layout_projection(layout *self, projection *out, projection_shape shape)
{
    int rows = 0;
    for (int i = 0; i < MAX_PIECES && shape.pieces[i].row_count; i++)
        rows += shape.pieces[i].row_count + shape.row_padding;
    if (family_tensor_name(self->family, shape.fused, 0)) {
        shape.pieces[0].role = shape.fused;
        shape.pieces[0].row_count = rows;
    }
    out->weight = (matrix){.rows = rows,
                           .columns = shape.columns + shape.column_padding,
                           .gated = shape.gated,
                           .expert_count = shape.expert_count};
    if (!shape.plain)
        choose_format(self, &out->weight);
    place_matrix(self, &out->weight);
    if (shape.adapted && !self->in_tower) {
        out->adapted = shape.adapted;
        out->adapted_index = self->weights->adaptable_count++;
        self->weights->adaptable[out->adapted_index] = out;
    }
    int copies = MAX(shape.expert_count, 1);
    float *bias = shape.bias ? arena_take(&self->memory, (size_t)copies * rows * sizeof(float)) : NULL;
    out->bias = bias;
    for (int i = 0; i < copies; i++) {
        self->expert = shape.expert_count ? i : NO_INDEX;
        add_pieces(self, out, &shape, bias, i * rows);
    }
    self->expert = NO_INDEX;
}

void layout_heads(layout *self, matrix *heads, weight_role role, row_pick pick, bool turned)
{
    heads->expert_count = pick.group_count;
    place_matrix(self, heads);
    for (int head = 0; head < pick.group_count; head++)
        add_part(self, (weight_part){.kind = PART_MATRIX,
                                     .role = role,
                                     .row_count = heads->rows,
                                     .column_count = heads->columns,
                                     .stored_rows = pick.group_count * pick.group_rows,
                                     .first_stored_row = head * pick.group_rows + pick.first_row,
                                     .turned = turned,
                                     .target = heads,
                                     .first_row = head * heads->rows});
}
