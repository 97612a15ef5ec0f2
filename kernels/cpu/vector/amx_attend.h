/* Attention on the matrix unit, over a bfloat16 cache. A segment's keys and values are staged as panels, and
 * each row's softmax is taken over the whole segment at once. As on a GPU, queries and weights are rounded to
 * bfloat16. Prefill is bound by the softmax, and decode by memory. */
#ifndef STOKER_KERNELS_CPU_VECTOR_AMX_ATTEND_H
#define STOKER_KERNELS_CPU_VECTOR_AMX_ATTEND_H

#include "kernels/cpu/vector/amx.h"

enum {
    SEGMENT_CHUNKS = SEGMENT_POSITIONS / CHUNK_COLUMNS,
    VALUE_PANEL_BYTES = SEGMENT_CHUNKS * PANEL_CHUNK_BYTES,
    WEIGHT_TILE_BYTES = SEGMENT_CHUNKS * AMX_REGISTER_BYTES,
    SCORE_STRIDE = SEGMENT_POSITIONS + LANES /* so that rows fall into different sets of the cache */
};

/* Of the 32 offsets from `first` on, those in the span. */
INLINE uint32_t span_mask(span within, int first)
{
    int start = MIN(MAX(within.start - first, 0), 32);
    int end = MIN(MAX(within.end - first, 0), 32);
    return (uint32_t)(((UINT64_C(1) << end) - 1) >> start << start);
}

INLINE size_t key_panel_bytes(const attention_tile *tile)
{
    return (size_t)tile->padded_size / 2 * PAIR_BYTES;
}

/* A run is LANES positions of one block. Zeros stand for those that `held` leaves out, which may be stale. */
typedef struct {
    const uint16_t *keys;
    const uint16_t *values;
    uint16_t held;
    int offset;
    ptrdiff_t ahead; /* to the next run, in bytes */
} cached_run;

static void stage_keys(const attention_tile *tile, cached_run run)
{
    const int block_size = tile->args->shape.block_size;
    const int head_size = tile->args->shape.head_size;
    char *pair = (char *)tile->keys + run.offset / PANEL_ROWS * key_panel_bytes(tile) +
                 run.offset % PANEL_ROWS / LANES * LINE_BYTES;
    for (int element = 0; element < tile->padded_size; element += 2, pair += PAIR_BYTES) {
        const uint16_t *keys = run.keys + element * block_size;
        __builtin_prefetch((const char *)keys + run.ahead);
        __m256i first = _mm256_maskz_loadu_epi16(element < head_size ? run.held : 0, keys);
        __m256i second = _mm256_maskz_loadu_epi16(element + 1 < head_size ? run.held : 0, keys + block_size);
        store(pair, (vector)pair_columns(_mm512_inserti64x4(_mm512_castsi256_si512(first), second, 1)));
    }
}

static void stage_values(const attention_tile *tile, cached_run run)
{
    const int size = tile->args->shape.head_size;
    for (int position = 0; position < LANES; position += 2) {
        const uint16_t *values = run.values + position * size;
        char *pair = (char *)tile->values + (run.offset + position) / 2 * PAIR_BYTES;
        for (int element = 0; element < size; element += PANEL_ROWS, pair += VALUE_PANEL_BYTES) {
            __builtin_prefetch((const char *)(values + element) + run.ahead);
            __builtin_prefetch((const char *)(values + size + element) + run.ahead);
            uint32_t elements = span_mask((span){0, size}, element);
            __m512i first =
                _mm512_maskz_loadu_epi16(run.held >> position & 1 ? elements : 0, values + element);
            __m512i second =
                _mm512_maskz_loadu_epi16(run.held >> position & 2 ? elements : 0, values + size + element);
            store(pair, (vector)pair_columns(_mm512_shuffle_i64x2(first, second, 0x44)));
            store(pair + LINE_BYTES, (vector)pair_columns(_mm512_shuffle_i64x2(first, second, 0xEE)));
        }
    }
}

/* A latent cache's values are the first elements of its keys. */
static void stage_latent_values(const attention_tile *tile, cached_run run)
{
    const int block_size = tile->args->shape.block_size;
    const int size = tile->args->shape.latent_size;
    const lane_mask places = (lane_mask){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * block_size;
    for (int element = 0; element < ROUND_UP(size, PANEL_ROWS); element += LANES) {
        uint16_t elements = (uint16_t)span_mask((span){0, size}, element);
        char *pair = (char *)tile->values + element / PANEL_ROWS * VALUE_PANEL_BYTES +
                     run.offset / 2 * PAIR_BYTES + element % PANEL_ROWS / LANES * LINE_BYTES;
        for (int position = 0; position < LANES; position += 2, pair += PAIR_BYTES) {
            __m512i both = _mm512_mask_i32gather_epi32(_mm512_setzero_si512(), elements, (__m512i)places,
                                                       run.keys + element * block_size + position, 2);
            store(pair, (vector)_mm512_maskz_mov_epi16((run.held >> position & 3) * 0x55555555U, both));
        }
    }
}

/* Stages whole chunks of positions from `base` on. */
static void stage_segment(const attention_tile *tile, int base, span staged)
{
    const attention_shape *shape = &tile->args->shape;
    for (int offset = 0; offset < ROUND_UP(staged.end, CHUNK_COLUMNS); offset += LANES) {
        /* Blocks outside the span may not exist. */
        int position = base + MIN(MAX(offset, staged.start), staged.end - 1) / LANES * LANES;
        int next = MIN(position + LANES, base + staged.end - 1);
        const char *head = cache_head(tile->args, tile->blocks[position / shape->block_size], tile->kv_head);
        int in_block = position % shape->block_size;
        cached_run run = {
            .keys = (const uint16_t *)head + in_block,
            .held = (uint16_t)span_mask(staged, offset),
            .offset = offset,
            .ahead = cache_head(tile->args, tile->blocks[next / shape->block_size], tile->kv_head) - head};
        stage_keys(tile, run);
        if (shape->latent_size) {
            stage_latent_values(tile, run);
        } else {
            run.values = (const uint16_t *)head + (shape->block_size + in_block) * shape->head_size;
            stage_values(tile, run);
        }
    }
}

static void round_queries(const attention_tile *tile, int first_row, int row_count, size_t tile_bytes,
                          char *packed)
{
    for (int row = 0; row < row_count; row++) {
        const float *query = tile->queries + (first_row + row) * tile->padded_size;
        char *chunk = packed + row / AMX_REGISTER_ROWS * tile_bytes + row % AMX_REGISTER_ROWS * LINE_BYTES;
        for (int i = 0; i < tile->padded_size; i += CHUNK_COLUMNS, chunk += AMX_REGISTER_BYTES) {
            __m512i rounded = round_chunk(load(query + i), load(query + i + LANES));
            uint32_t elements = span_mask((span){0, tile->args->shape.head_size}, i);
            store(chunk, (vector)_mm512_maskz_mov_epi16(elements, rounded));
        }
    }
}

/* 2^x within 2^-18 of itself, and never a denormal. Keeps a NaN. */
INLINE vector power_of_two(vector x)
{
    x = _mm512_max_ps(splat(-120), x);
    vector fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF);
    vector series = multiply_add(fraction, splat(0.013426684f), splat(0.052242474f));
    series = multiply_add(series, fraction, splat(0.24128021f));
    series = multiply_add(series, fraction, splat(0.69304484f));
    return _mm512_scalef_ps(multiply_add(series, fraction, splat(1)), x);
}

/* Turns a row's scores into `chunk_count` chunks of weights, which are 0 outside `seen`. */
INLINE void weigh_segment(const attention_tile *tile, float *scores, float scale, span seen, int chunk_count,
                          char *weights, float *maximum, float *total)
{
    const int first = seen.start / CHUNK_COLUMNS;
    const int end = seen.start < seen.end ? CEIL_DIV(seen.end, CHUNK_COLUMNS) : first;
    for (int chunk = 0; chunk < chunk_count; chunk++)
        if (chunk < first || chunk >= end)
            store(weights + chunk * AMX_REGISTER_BYTES, splat(0));
    if (first == end)
        return;
    const float cap = tile->args->soft_cap;
    for (int i = first * CHUNK_COLUMNS; cap != 0 && i < end * CHUNK_COLUMNS; i += LANES)
        store(scores + i, soft_cap(load(scores + i) * scale, cap));
    scale = cap != 0 ? 1 : scale;

    const uint32_t first_mask = span_mask(seen, first * CHUNK_COLUMNS);
    const uint32_t last_mask = span_mask(seen, (end - 1) * CHUNK_COLUMNS);
    vector best[] = {splat(-INFINITY), splat(-INFINITY)};
    for (int chunk = first; chunk < end; chunk++) {
        uint32_t mask = chunk == first ? first_mask : chunk == end - 1 ? last_mask : UINT32_MAX;
        UNROLLED
        for (int half = 0; half < 2; half++)
            best[half] = _mm512_mask_max_ps(best[half], (uint16_t)(mask >> half * LANES), best[half],
                                            load(scores + chunk * CHUNK_COLUMNS + half * LANES) * scale);
    }
    *maximum = _mm512_reduce_max_ps(_mm512_max_ps(best[0], best[1]));
    const vector slope = splat(scale * (float)M_LOG2E);
    const vector shift = splat(*maximum * -(float)M_LOG2E);
    vector sums[2] = {0};
    for (int chunk = first; chunk < end; chunk++) {
        uint32_t mask = chunk == first ? first_mask : chunk == end - 1 ? last_mask : UINT32_MAX;
        vector halves[2];
        UNROLLED
        for (int half = 0; half < 2; half++) {
            vector exponent = multiply_add(load(scores + chunk * CHUNK_COLUMNS + half * LANES), slope, shift);
            halves[half] = _mm512_maskz_mov_ps((uint16_t)(mask >> half * LANES), power_of_two(exponent));
            sums[half] += halves[half];
        }
        store(weights + chunk * AMX_REGISTER_BYTES, (vector)round_chunk(halves[0], halves[1]));
    }
    *total = _mm512_reduce_add_ps(sums[0] + sums[1]);
}

static void amx_attend(const attention_tile *tile, int start, int end, const softmax_state *state)
{
    _Alignas(LINE_BYTES) char queries[AMX_ROWS * MAX_HEAD_SIZE * sizeof(uint16_t)];
    _Alignas(LINE_BYTES) char weights[2 * WEIGHT_TILE_BYTES];
    _Alignas(LINE_BYTES) float scores[AMX_ROWS][SCORE_STRIDE];
    const int base = start - start % CHUNK_COLUMNS;
    const span staged = {start - base, end - base};
    const int head_chunks = tile->padded_size / CHUNK_COLUMNS;
    stage_segment(tile, base, staged);
    amx_state unit = {0};
    for (int first_row = 0; first_row < tile->row_count; first_row += AMX_ROWS) {
        const int row_count = MIN(AMX_ROWS, tile->row_count - first_row);
        const int last_token = (first_row + row_count - 1) / tile->group_size;
        const int seen_end = seen_span(tile, last_token, base, staged).end;
        if (seen_end <= 0)
            continue;
        const int chunk_count = CEIL_DIV(seen_end, CHUNK_COLUMNS);

        amx_product scoring = {.row_count = row_count,
                               .chunk_count = head_chunks,
                               .rows = queries,
                               .tile_bytes = (size_t)head_chunks * AMX_REGISTER_BYTES,
                               .sum_stride = SCORE_STRIDE};
        round_queries(tile, first_row, row_count, scoring.tile_bytes, queries);
        for (int chunk = 0; chunk < chunk_count; chunk++) {
            scoring.panel = (const char *)tile->keys + chunk * key_panel_bytes(tile);
            scoring.sums = scores[0] + chunk * CHUNK_COLUMNS;
            amx_multiply(&unit, &scoring);
        }

        for (int row = 0; row < row_count; row++) {
            int token = (first_row + row) / tile->group_size;
            float scale = tile->args->scale * (tile->query_scales ? tile->query_scales[token] : 1);
            char *packed =
                weights + row / AMX_REGISTER_ROWS * WEIGHT_TILE_BYTES + row % AMX_REGISTER_ROWS * LINE_BYTES;
            weigh_segment(tile, scores[row], scale, seen_span(tile, token, base, staged), chunk_count, packed,
                          &state->maxima[first_row + row], &state->sums[first_row + row]);
        }

        amx_product mixing = {.row_count = row_count,
                              .chunk_count = chunk_count,
                              .rows = weights,
                              .tile_bytes = WEIGHT_TILE_BYTES,
                              .sum_stride = (size_t)tile->padded_size};
        for (int element = 0; element < value_size(&tile->args->shape); element += PANEL_ROWS) {
            mixing.panel = (const char *)tile->values + element / PANEL_ROWS * VALUE_PANEL_BYTES;
            mixing.sums = state->values + first_row * tile->padded_size + element;
            amx_multiply(&unit, &mixing);
        }
    }
    amx_release();
}

#endif
