/* Places single weights in a model's memory, and lists the parts that fill them. */
#ifndef STOKER_ENGINE_MODEL_LAYOUT_H
#define STOKER_ENGINE_MODEL_LAYOUT_H

#include "engine/model/arena.h"
#include "engine/model/weights.h"

enum {
    MAX_PIECES = 6,
    WIDTH_UNIT = 8 /* every back end takes widths that are multiples of this */
};

typedef struct {
    model_weights *weights;
    const weights_plan *plan;
    arena memory;
    const model_spec *spec; /* this and the next five say what the parts being added belong to */
    const model_family *family;
    bool in_tower; /* which is quantised only if it is stored so */
    const char *folder;
    int layer;
    int expert;
    const model_share *share;
    bool absent;         /* the weights being added are other ranks', and take no memory here */
    size_t unread_bytes; /* by a step of one token */
    bool failed;
    stk_error *err;
} layout;

/* Which of a stored module's rows a piece takes: an equal run from each of its groups. Zeros take all. */
typedef struct {
    int group_count;
    int group_rows;
    int first_row;    /* of the run, in its group */
    int paired_count; /* of the run's last rows, which are put in RoPE's order: the even ones, then the odd */
} row_pick;

/* A projection, as the stored modules whose rows it stacks. */
typedef struct {
    int columns;
    int column_padding;
    int row_padding; /* after each piece */
    bool gated;
    bool bias;
    bool plain;       /* whatever the scheme */
    int expert_count; /* 0 for a single weight */
    adapted_kind adapted;
    weight_role fused; /* stands for all the pieces, in a family that stores them as one */
    int fused_rows;    /* of that one; layout_projection sets it */
    struct {
        weight_role role;
        int row_count;
    } pieces[MAX_PIECES];
    row_pick picks[MAX_PIECES];
    /* How ranks share each piece's rows, and the columns, as in share_of_units. All else is of the whole. */
    int row_units[MAX_PIECES];
    int column_units;
} projection_shape;

/* The zeros that would make a width one that every back end takes. */
static inline int width_padding(int width)
{
    return ROUND_UP(width, WIDTH_UNIT) - width;
}

float *layout_vector(layout *self, part_kind kind, weight_role role, int count);
typedef struct {
    int count;
    int unit_count; /* as in share_of_units */
} vector_run;

/* This rank's part of each of a stored vector's runs, one after another. */
float *layout_runs(layout *self, weight_role role, const vector_run *runs, int run_count);
norm_weights layout_norm(layout *self, weight_role role, int width);
/* One whose weights are all 1. */
norm_weights layout_bare_norm(layout *self, int width);
/* A matrix as wide as the residual stream. Of one with a row for each token, a rank has its share. */
void layout_table(layout *self, matrix *table, weight_role role, int row_count);
/* The same, of the rows that `tokens` pick from one with a row for each token. */
void layout_token_rows(layout *self, matrix *table, weight_role role, const int32_t *tokens, int token_count);
void layout_projection(layout *self, projection *out, projection_shape shape);
/* Places a plain matrix whose shape is set, with an expert for each of this rank's share of the pick's
 * groups. If it is `turned`, each expert is the transpose of its run. */
void layout_heads(layout *self, matrix *heads, weight_role role, row_pick pick, bool turned);

#endif
