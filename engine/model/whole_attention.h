/* Attention in which each row sees all of its sequence and nothing lasts: an encoder's or a tower's. It is
 * the ordinary op, over a cache in the workspace that each layer overwrites. */
#ifndef STOKER_ENGINE_MODEL_WHOLE_ATTENTION_H
#define STOKER_ENGINE_MODEL_WHOLE_ATTENTION_H

#include "engine/model/stack.h"

typedef struct {
    const backend *target;
    attention_shape shape;
    void *scratch; /* the op's */
} whole_attention;

typedef struct {
    int token_count;
    int sequence_count;
    int32_t *query_starts;
    int32_t *context_lengths;
    int32_t *table_starts;
    int32_t *blocks;
    int32_t *last_visible;
    void *plan;
} whole_batch;

/* For a stack whose layers all have one shape. */
bool whole_attention_open(whole_attention *self, const stack *owner, int block_size, dtype type,
                          stk_error *err);
size_t whole_cache_bytes(const whole_attention *self, int token_count, int sequence_count);
whole_batch whole_lay_out(const whole_attention *self, int token_count, int sequence_count, arena *memory);
/* On the host: derives the rest from query_starts. */
void whole_fill(const whole_attention *self, const whole_batch *batch);
attention_site whole_site(const whole_attention *self, const whole_batch *batch, char *cache);

#endif
