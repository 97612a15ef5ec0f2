/* Translates between an EAGLE-3 head's token ids and its base's. */
#include "engine/model/draft_vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    WORD_BITS = 32
};

/* For each of the head's ids, how much higher the base's is. */
static bool read_offsets(checkpoint *stored, int count, bool needed, int64_t *offsets, stk_error *err)
{
    const stored_tensor *tensor = checkpoint_take(stored, "d2t");
    if (!tensor)
        return !needed || FAIL(err, STK_INVALID, "the checkpoint lacks the tensor d2t");
    if (strcmp(tensor->type, "I64") != 0 || tensor->bytes != count * sizeof *offsets)
        return FAIL(err, STK_INVALID, "the tensor d2t must hold %d integers of 64 bits", count);
    return safetensors_read(tensor, 0, tensor->bytes, offsets, err);
}

static bool link_ids(draft_vocabulary *self, const int64_t *offsets, int base_count, stk_error *err)
{
    for (int token = 0; token < base_count; token++)
        self->own_ids[token] = NO_INDEX;
    for (int own = 0; own < self->count; own++) {
        if (offsets[own] < (own ? offsets[own - 1] : 0) || offsets[own] >= base_count - own)
            return FAIL(err, STK_INVALID,
                        "the head's %d tokens must be among the model's %d, and d2t must list them in order",
                        self->count, base_count);
        self->base_ids[own] = own + (int32_t)offsets[own];
        self->own_ids[self->base_ids[own]] = own;
    }
    return true;
}

bool draft_vocabulary_open(draft_vocabulary *self, checkpoint *stored, int count, int base_count,
                           stk_error *err)
{
    int64_t *offsets = calloc(count, sizeof *offsets);
    *self = (draft_vocabulary){.count = count,
                               .base_ids = malloc(count * sizeof *self->base_ids),
                               .own_ids = malloc(base_count * sizeof *self->own_ids)};
    bool ok = offsets && self->base_ids && self->own_ids
                  ? (!stored || read_offsets(stored, count, count != base_count, offsets, err)) &&
                        link_ids(self, offsets, base_count, err)
                  : FAIL_NO_MEMORY(err);
    free(offsets);
    if (count == base_count)
        draft_vocabulary_free(self);
    return ok;
}

void draft_vocabulary_free(draft_vocabulary *self)
{
    free(self->base_ids);
    free(self->own_ids);
    *self = (draft_vocabulary){0};
}

static void enter_edits(const draft_vocabulary *self, sample_row *row, logit_edit *all_edits)
{
    logit_edit *edits = all_edits + row->edit_start;
    int kept_count = 0;
    for (int i = 0; i < row->edit_count; i++) {
        logit_edit edit = edits[i];
        edit.token = self->own_ids[edit.token];
        if (edit.token != NO_INDEX)
            edits[kept_count++] = edit;
    }
    row->edit_count = kept_count;
}

static void enter_mask(const draft_vocabulary *self, const uint32_t *mask, int count, uint32_t *out)
{
    memset(out, 0, CEIL_DIV(count, WORD_BITS) * sizeof *out);
    for (int own = 0; own < count; own++) {
        int32_t token = self->base_ids[own];
        out[own / WORD_BITS] |= (mask[token / WORD_BITS] >> token % WORD_BITS & 1) << own % WORD_BITS;
    }
}

void draft_vocabulary_enter(const draft_vocabulary *self, const step_sampling *sampling, sample_args *staged)
{
    if (self->count == 0)
        return;
    int count = self->count;
    while (count > 0 && self->base_ids[count - 1] >= sampling->vocabulary_size)
        count--;
    staged->vocabulary_size = count;
    for (int i = 0; i < sampling->row_count; i++)
        enter_edits(self, (sample_row *)&staged->rows[i], staged->edits);
    for (size_t i = 0; i < (size_t)sampling->mask_count; i++)
        enter_mask(self, sampling->masks + i * CEIL_DIV(sampling->vocabulary_size, WORD_BITS), count,
                   (uint32_t *)staged->masks + i * CEIL_DIV(count, WORD_BITS));
}

void draft_vocabulary_leave(const draft_vocabulary *self, sample_result *results, int row_count)
{
    for (int i = 0; self->count > 0 && i < row_count; i++)
        if (results[i].token != NO_INDEX)
            results[i].token = self->base_ids[results[i].token];
}
