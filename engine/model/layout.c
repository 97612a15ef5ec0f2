/* Projections that share an input become one matrix, and each stored tensor a part of it. */
#include "engine/model/layout.h"

#include <string.h>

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
    part.absent |= self->absent;
    weights->parts[weights->part_count++] = part;
}

static void count_parameters(layout *self, const weight_part *part)
{
    self->weights->parameter_count +=
        (uint64_t)part->row_count * (part->target ? part_stored_columns(part) : 1);
}

static void add_whole(layout *self, weight_part part)
{
    count_parameters(self, &part);
    add_part(self, part);
}

/* Adds what lies within `kept` of a part whose first_row counts as that does. What is kept goes to the rows
 * from `first_row` on, of its target or its vector. */
static void add_kept(layout *self, weight_part part, index_range kept, int first_row)
{
    count_parameters(self, &part);
    int first = MAX(part.first_row, kept.first);
    int end = MIN(part.first_row + part.row_count, kept.first + kept.count);
    part.absent = first >= end;
    if (!part.absent) {
        part.stored_rows = part.stored_rows ? part.stored_rows : part.row_count;
        part.first_stored_row += (first - part.first_row) * part_row_step(&part);
        part.row_count = end - first;
        part.first_row = first_row + first - kept.first;
        part.vector = part.vector ? part.vector + part.first_row : NULL;
    }
    add_part(self, part);
}

static void *take(layout *self, size_t bytes)
{
    return self->absent ? NULL : arena_take(&self->memory, bytes);
}

float *layout_vector(layout *self, part_kind kind, weight_role role, int count)
{
    float *vector = take(self, count * sizeof(float));
    float offset = kind == PART_NORM_WEIGHT ? self->spec->norm_weight_offset : 0;
    add_whole(self, (weight_part){
                        .kind = kind, .role = role, .row_count = count, .vector = vector, .offset = offset});
    return vector;
}

float *layout_runs(layout *self, weight_role role, const vector_run *runs, int run_count)
{
    weight_part part = {.kind = PART_VECTOR, .role = role};
    int kept_count = 0;
    for (const vector_run *run = runs; run < runs + run_count; run++) {
        part.stored_rows += run->count;
        kept_count += share_of_units(self->share, run->count, run->unit_count).count;
    }
    part.vector = take(self, kept_count * sizeof(float));
    for (int i = 0, first_row = 0; i < run_count; part.first_stored_row += runs[i++].count) {
        index_range kept = share_of_units(self->share, runs[i].count, runs[i].unit_count);
        part.row_count = runs[i].count;
        add_kept(self, part, kept, first_row);
        first_row += kept.count;
    }
    return part.vector;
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
    float *ones = take(self, width * sizeof(float));
    add_part(self, (weight_part){.kind = PART_PADDING, .row_count = width, .vector = ones, .offset = 1});
    return (norm_weights){.kind = self->spec->norm, .epsilon = self->spec->norm_epsilon, .weight = ones};
}

static void place_matrix(layout *self, matrix *weight)
{
    const backend *target = self->plan->target;
    weight->type = self->plan->type;
    if (!self->failed && !target->ops->check_matrix(weight, self->err))
        self->failed = true;
    weight->data = take(self, target->ops->matrix_bytes(target->dev, weight));
}

void layout_table(layout *self, matrix *table, weight_role role, int row_count)
{
    index_range kept = {0, row_count};
    *table = (matrix){.columns = self->spec->hidden_size};
    if ((role == ROLE_EMBEDDING || role == ROLE_HEAD) && !self->in_tower) {
        /* Elsewhere than on the CPU, embed reads only plain tables. */
        if (role == ROLE_HEAD || strcmp(self->plan->target->ops->name, "cpu") == 0)
            table->quantized = self->plan->scheme.tables;
        kept = share_of_vocabulary(self->share, self->share->indices[AXIS_TENSOR], row_count);
    }
    table->rows = kept.count;
    place_matrix(self, table);
    add_kept(self,
             (weight_part){.kind = PART_MATRIX,
                           .role = role,
                           .row_count = row_count,
                           .column_count = table->columns,
                           .target = table},
             kept, 0);
}

void layout_token_rows(layout *self, matrix *table, weight_role role, const int32_t *tokens, int token_count)
{
    *table = (matrix){.rows = token_count, .columns = self->spec->hidden_size};
    place_matrix(self, table);
    for (int i = 0; i < token_count; i++)
        add_whole(self, (weight_part){.kind = PART_MATRIX,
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
        weight->column_order = take(self, weight->columns * sizeof(int32_t));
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

/* Where this rank's rows of one piece go. */
typedef struct {
    const projection_shape *shape;
    float *bias;
    index_range kept;
    int first_row; /* of the target */
} piece_place;

/* Adds a matrix's part and its bias's, and moves `rows` on to the piece's next row. */
static void add_rows(layout *self, const piece_place *place, weight_part *rows)
{
    if (rows->row_count == 0)
        return;
    add_kept(self, *rows, place->kept, place->first_row);
    if (place->shape->bias)
        add_kept(self,
                 (weight_part){.kind = PART_BIAS,
                               .role = rows->role,
                               .row_count = rows->row_count,
                               .stored_rows = rows->stored_rows,
                               .first_stored_row = rows->first_stored_row,
                               .skips_rows = rows->skips_rows,
                               .first_row = rows->first_row,
                               .vector = place->bias},
                 place->kept, place->first_row);
    rows->first_row += rows->row_count;
}

/* `rows` is the whole piece. */
static void add_picked(layout *self, const piece_place *place, weight_part rows, row_pick pick)
{
    int plain_count = rows.row_count / pick.group_count - pick.paired_count;
    rows.stored_rows =
        place->shape->fused_rows ? place->shape->fused_rows : pick.group_count * pick.group_rows;
    for (int group = 0; group < pick.group_count; group++) {
        rows.first_stored_row = group * pick.group_rows + pick.first_row;
        rows.row_count = plain_count;
        rows.skips_rows = false;
        add_rows(self, place, &rows);
        rows.first_stored_row += plain_count;
        rows.row_count = pick.paired_count / 2;
        rows.skips_rows = true;
        add_rows(self, place, &rows);
        rows.first_stored_row++;
        add_rows(self, place, &rows);
    }
}

static int piece_count(const projection_shape *shape)
{
    int count = 0;
    while (count < MAX_PIECES && shape->pieces[count].row_count)
        count++;
    return count;
}

static index_range kept_rows(const layout *self, const projection_shape *shape, int piece)
{
    return share_of_units(self->share, shape->pieces[piece].row_count, shape->row_units[piece]);
}

/* Adds the parts of one weight, or of one expert, whose rows start where `place` says. */
static void add_pieces(layout *self, const projection *out, piece_place place)
{
    const projection_shape *shape = place.shape;
    index_range columns = share_of_units(self->share, shape->columns, shape->column_units);
    for (int i = 0; i < piece_count(shape); i++) {
        weight_part rows = {.kind = PART_MATRIX,
                            .role = shape->pieces[i].role,
                            .row_count = shape->pieces[i].row_count,
                            .column_count = columns.count,
                            .stored_columns = columns.count < shape->columns ? shape->columns : 0,
                            .first_stored_column = columns.first,
                            .owner = out->adapted ? out : NULL,
                            .target = &out->weight};
        place.kept = kept_rows(self, shape, i);
        if (shape->picks[i].group_count)
            add_picked(self, &place, rows, shape->picks[i]);
        else
            add_rows(self, &place, &rows);
        if (shape->row_padding)
            add_padding(self, out, shape, place.bias, place.first_row + place.kept.count);
        place.first_row += place.kept.count + shape->row_padding;
    }
}

/* Makes each piece a run of the one stored module. */
static void pick_from_fused(projection_shape *shape)
{
    int count = piece_count(shape);
    for (int i = 0; i < count; i++) {
        row_pick *pick = &shape->picks[i];
        if (pick->group_count == 0)
            *pick = (row_pick){1, shape->pieces[i].row_count, 0, 0};
        shape->pieces[i].role = shape->fused;
        pick->first_row += shape->fused_rows;
        shape->fused_rows += pick->group_count * pick->group_rows;
    }
}

static void note_cut_group(layout *self, const matrix *weight, int whole_columns)
{
    int group = weight->quantized.group_columns;
    stk_error *cut = &self->weights->cut_group;
    if (cut->status == STK_OK && weight->columns < whole_columns && group && weight->columns % group != 0)
        error_set(cut, STK_INVALID,
                  "%d ranks cannot share a weight's %d columns, which are quantised in groups of %d",
                  self->share->counts[AXIS_TENSOR], whole_columns, group);
}

void layout_projection(layout *self, projection *out, projection_shape shape)
{
    int rows = 0;
    for (int i = 0; i < piece_count(&shape); i++)
        rows += kept_rows(self, &shape, i).count + shape.row_padding;
    if (family_tensor_name(self->family, shape.fused, 0))
        pick_from_fused(&shape);
    index_range columns = share_of_units(self->share, shape.columns, shape.column_units);
    index_range held =
        shape.expert_count ? share_of_experts(self->share, shape.expert_count) : (index_range){0, 1};
    out->weight = (matrix){.rows = rows,
                           .columns = columns.count + shape.column_padding,
                           .gated = shape.gated,
                           .expert_count = shape.expert_count ? held.count : 0};
    if (!shape.plain)
        choose_format(self, &out->weight);
    note_cut_group(self, &out->weight, shape.columns);
    place_matrix(self, &out->weight);
    if (shape.adapted && !self->in_tower) {
        out->adapted = shape.adapted;
        out->adapted_index = self->weights->adaptable_count++;
        self->weights->adaptable[out->adapted_index] = out;
    }
    float *bias = shape.bias ? take(self, (size_t)held.count * rows * sizeof(float)) : NULL;
    out->bias = columns.first == 0 ? bias : NULL; /* the ranks' results are summed */
    bool absent = self->absent;
    for (int i = 0; i < MAX(shape.expert_count, 1); i++) {
        self->expert = shape.expert_count ? i : NO_INDEX;
        self->absent = absent || i < held.first || i >= held.first + held.count;
        int first_row = self->absent ? 0 : (i - held.first) * rows;
        add_pieces(self, out, (piece_place){.shape = &shape, .bias = bias, .first_row = first_row});
    }
    self->absent = absent;
    self->expert = NO_INDEX;
}

void layout_heads(layout *self, matrix *heads, weight_role role, row_pick pick, bool turned)
{
    index_range kept = share_of_units(self->share, pick.group_count * heads->rows, pick.group_count);
    heads->expert_count = kept.count / heads->rows;
    place_matrix(self, heads);
    for (int head = 0; head < pick.group_count; head++)
        add_kept(self,
                 (weight_part){.kind = PART_MATRIX,
                               .role = role,
                               .row_count = heads->rows,
                               .column_count = heads->columns,
                               .stored_rows = pick.group_count * pick.group_rows,
                               .first_stored_row = head * pick.group_rows + pick.first_row,
                               .turned = turned,
                               .target = heads,
                               .first_row = head * heads->rows},
                 kept, 0);
}
