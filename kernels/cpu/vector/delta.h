/* The recurrence of a gated delta network. Bound by two passes over a head's state, which stays in a core's
 * cache. */
#ifndef STOKER_KERNELS_CPU_VECTOR_DELTA_H
#define STOKER_KERNELS_CPU_VECTOR_DELTA_H

#include "kernels/cpu/vector/arithmetic.h"

enum {
    DELTA_VECTORS = 4
};

/* For the `count` columns from `column` on, or as many as DELTA_VECTORS hold. */
INLINE void advance_columns(const delta_token *token, int column, int count, float *state, float *output)
{
    vector changes[DELTA_VECTORS] = {0};
    vector sums[DELTA_VECTORS] = {0};
    int vector_count = MIN(CEIL_DIV(count, LANES), DELTA_VECTORS);
    for (int key = 0; key < token->key_size; key++) {
        const float *row = state + key * token->value_size + column;
        UNROLLED
        for (int i = 0; i < vector_count; i++)
            changes[i] = multiply_add(load_some(row + i * LANES, count - i * LANES, 0),
                                      splat(token->key[key]), changes[i]);
    }
    UNROLLED
    for (int i = 0; i < vector_count; i++)
        changes[i] =
            (load_some(token->value + column + i * LANES, count - i * LANES, 0) - changes[i] * token->decay) *
            token->strength;
    for (int key = 0; key < token->key_size; key++) {
        float *row = state + key * token->value_size + column;
        UNROLLED
        for (int i = 0; i < vector_count; i++) {
            vector kept = load_some(row + i * LANES, count - i * LANES, 0) * token->decay;
            vector updated = multiply_add(changes[i], splat(token->key[key]), kept);
            store_some(row + i * LANES, count - i * LANES, updated);
            sums[i] = multiply_add(updated, splat(token->query[key]), sums[i]);
        }
    }
    UNROLLED
    for (int i = 0; i < vector_count; i++)
        store_some(output + column + i * LANES, count - i * LANES, sums[i]);
}

static void advance_delta(const delta_token *given, float *state, float *output)
{
    const delta_token token = *given;
    int column = 0;
    for (; column + DELTA_VECTORS * LANES <= token.value_size; column += DELTA_VECTORS * LANES)
        advance_columns(&token, column, DELTA_VECTORS * LANES, state, output);
    for (; column < token.value_size; column += LANES)
        advance_columns(&token, column, MIN(token.value_size - column, LANES), state, output);
}

static void gate(const float *source, const float *factors, int count, float *target)
{
    for (int i = 0; i < count; i += LANES) {
        vector value = activate(ACTIVATION_SILU, load_some(source + i, count - i, 0));
        store_some(target + i, count - i, factors ? value * load_some(factors + i, count - i, 0) : value);
    }
}

#endif
