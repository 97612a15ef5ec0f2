/* A request's sampling parameters, and the row that asks the device for each of a sequence's tokens. */
#ifndef STOKER_ENGINE_DECODE_SAMPLER_H
#define STOKER_ENGINE_DECODE_SAMPLER_H

#include "engine/stoker.h"
#include "engine/weights/folder.h"
#include "kernels/args.h"

/* One sequence's. It belongs to one thread at a time. */
typedef struct {
    sample_row row; /* what is the same for every token */
    uint64_t seed;
    int min_tokens;
    bool counts_tokens; /* a penalty is on */
    logit_edit *edits;  /* the tokens that min_tokens forbids, then the other biased or seen ones */
    size_t edit_count;
    size_t edit_capacity;
    size_t forbidden_count;
    int32_t *places; /* a hash table of 1 + an index into edits */
    size_t place_count;
} sampler;

typedef struct {
    const stk_request *request;
    const model_folder *folder;
    const int32_t *prompt;
    int prompt_count;
    int vocabulary_size;
    uint64_t seed;
} sampler_source;

/* Refuses parameters that are out of range. */
bool sampling_check(const stk_request *request, int vocabulary_size, stk_error *err);

/* These give false when memory runs out. `self` is to be freed even then. */
bool sampler_init(sampler *self, const sampler_source *source);
bool sampler_observe(sampler *self, int32_t token);
/* Undoes sampler_observe. */
void sampler_forget(sampler *self, int32_t token);
void sampler_free(sampler *self);

/* Fills the row for the output token of this index, apart from its slot, mask and edit_start, and writes
 * row->edit_count edits, which is at most self->edit_count. */
void sampler_fill(const sampler *self, int output_index, sample_row *row, logit_edit *edits);
/* A row that chooses nothing, and scores `token`. */
sample_row sampler_scoring_row(int32_t token, int logprob_count);

#endif
