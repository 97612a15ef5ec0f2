/* Products with integer codes. Each chunk of the input is rounded to bytes under a scale of its own, and
 * multiplied by the codes as they are stored. A group's zero is taken off afterwards, through the sum of the
 * group's input. FP4 codes are looked up as whole numbers. Many rows are bound by the integer units, and a
 * few by memory. */
#ifndef STOKER_KERNELS_CPU_VECTOR_INTEGER_H
#define STOKER_KERNELS_CPU_VECTOR_INTEGER_H

#include "kernels/cpu/vector/ends.h"
#include "kernels/cpu/vector/fetch.h"

enum {
    CHUNK_VECTORS = CHUNK_COLUMNS / LANES,
    QUADS = CHUNK_COLUMNS / 4,
    FP4_ZERO = 12
};

typedef uint16_t unsigned_halves __attribute__((vector_size(LANES * 4)));

INLINE bool is_widened(weight_codes codes)
{
    return WIDENS_BYTES && codes == CODES_INT8;
}

/* Moves on by so many rows of a tile. A whole tile's worth reaches a row's next chunk. */
INLINE rounded_chunk *skip_rows(weight_codes codes, const rounded_chunk *chunk, ptrdiff_t count)
{
    return (rounded_chunk *)((const char *)chunk + count * (ptrdiff_t)rounded_chunk_bytes(is_widened(codes)));
}

INLINE void widen_bytes(uint32_t *words)
{
    int16_t pairs[CHUNK_COLUMNS / 2];
    int16_t widened[CHUNK_COLUMNS];
    memcpy(pairs, words, sizeof pairs);
    for (int i = 0; i < CHUNK_COLUMNS / 2; i++) {
        widened[i] = (int16_t)((int16_t)((uint16_t)pairs[i] << 8) >> 8);
        widened[CHUNK_COLUMNS / 2 + i] = (int16_t)(pairs[i] >> 8);
    }
    memcpy(words, widened, sizeof widened);
}

static void pack_rounded(const product *job, int row)
{
    const input_row input = open_input(job->args, row);
    const weight_codes codes = job->args->weight->quantized.codes;
    rounded_chunk *chunk = skip_rows(codes, tile_of(job, row), row % INTEGER_ROWS);
    vector group_sum = {0};
    for (int index = 0, left = 0; index < job->chunk_count;
         index++, chunk = skip_rows(codes, chunk, INTEGER_ROWS)) {
        vector values[CHUNK_VECTORS];
        vector largest = {0};
        vector poison = {0}; /* carries a NaN or an infinity into the scale */
        UNROLLED
        for (int i = 0; i < CHUNK_VECTORS; i++) {
            values[i] = load_input(&input, index * CHUNK_COLUMNS + i * LANES);
            largest = larger((vector)((lane_bits)values[i] & 0x7FFFFFFF), largest);
            poison = multiply_add(values[i], splat(0), poison);
        }
        float scale = lane_maximum(largest) * (1.0f / INT8_MAX);
        float inverse = scale > 1e-30f ? 1 / scale : 0;
        vector sum = poison;
        UNROLLED
        for (int i = 0; i < CHUNK_VECTORS; i++) {
            const float rounder = 0x1.8p23f;
            vector shifted = multiply_add(values[i], splat(inverse), splat(rounder));
            store_low_bytes((char *)chunk->words + i * LANES, (lane_bits)shifted);
            sum += shifted - rounder;
        }
        if (is_widened(codes))
            widen_bytes(chunk->words);
        chunk->scale = scale;
        if (left == 0) {
            left = job->group_chunks;
            group_sum = splat(0);
        }
        group_sum = multiply_add(sum, splat(scale), group_sum);
        if (--left == 0 || index + 1 == job->chunk_count)
            chunk->group_sum = lane_sum(group_sum);
    }
}

/* Keeps the compiler from regrouping the additions, which makes it spill. */
INLINE lane_mask pinned(lane_mask sum)
{
#if LANES > 4
    __asm__ volatile("" : "+v"(sum));
#endif
    return sum;
}

/* Four columns of one vector of a panel's rows, as unsigned bytes. */
INLINE lane_bits load_quad(weight_codes codes, const char *chunk, int quad, int half)
{
    /* Twice each E2M1 value, above FP4_ZERO. */
    static const uint8_t doubled[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
    if (codes == CODES_INT8)
        return (lane_bits)load(chunk + (2 * quad + half) * sizeof(vector));
    lane_bits pairs = (lane_bits)load(chunk + (quad / 2 * 2 + half) * sizeof(vector));
    lane_bits nibbles = (quad % 2 ? pairs >> 4 : pairs) & 0x0F0F0F0F;
    return codes == CODES_FP4 ? look_up(doubled, nibbles) : nibbles;
}

INLINE void add_quad(weight_codes codes, int row_count, const char *chunk, int quad,
                     const rounded_chunk *input, lane_mask *sums)
{
    const lane_bits loaded[] = {load_quad(codes, chunk, quad, 0), load_quad(codes, chunk, quad, 1)};
    UNROLLED
    for (int odd = 0; odd <= is_widened(codes); odd++) {
        UNROLLED
        for (int i = 0; i < 2 * row_count; i++) {
            lane_bits factors = skip_rows(codes, input, i / 2)->words[odd * QUADS + quad] + (lane_bits){0};
            unsigned_halves pairs = (unsigned_halves)loaded[i % 2];
            sums[i] = pinned(is_widened(codes)
                                 ? dot_halves((lane_bits)(odd ? pairs >> 8 : pairs & 0xFF), factors, sums[i])
                                 : dot_bytes(loaded[i % 2], factors, sums[i]));
        }
    }
}

INLINE void add_chunk(weight_codes codes, int row_count, const char *chunk, const rounded_chunk *input,
                      vector *group_sums)
{
    const int run = WIDENS_BYTES && codes == CODES_FP4 ? QUADS / 2 : QUADS; /* as many as 16 bits can sum */
    UNROLLED
    for (int first = 0; first < QUADS; first += run) {
        lane_mask sums[2 * INTEGER_ROWS];
        UNROLLED
        for (int i = 0; i < 2 * row_count; i++)
            sums[i] = (lane_mask){0};
        UNROLLED
        for (int quad = first; quad < first + run; quad++)
            add_quad(codes, row_count, chunk, quad, input, sums);
        UNROLLED
        for (int i = 0; i < 2 * row_count; i++) {
            vector sum = __builtin_convertvector(is_widened(codes) ? sums[i] : total_bytes(sums[i]), vector);
            group_sums[i] = multiply_add(sum, splat(skip_rows(codes, input, i / 2)->scale), group_sums[i]);
        }
    }
}

/* For one vector of a panel's rows: a weight is (what load_quad() gives + offset) * scale. */
typedef struct {
    vector scale;
    vector offset;
} group_scales;

INLINE group_scales load_scales(weight_codes codes, const char *header)
{
    lane_bits bits = (lane_bits)load(header);
    vector scale = (vector)(bits & ~(uint32_t)ZERO_BITS);
    if (codes == CODES_FP4)
        return (group_scales){scale * 0.5f, splat(-FP4_ZERO)};
    return (group_scales){scale, __builtin_convertvector(-(lane_mask)(bits & ZERO_BITS), vector)};
}

INLINE void add_group(weight_codes codes, int row_count, const char *header, const rounded_chunk *last,
                      const vector *group_sums, vector *results)
{
    UNROLLED
    for (int half = 0; half < 2; half++) {
        const group_scales group = load_scales(codes, header + half * sizeof(vector));
        UNROLLED
        for (int row = 0; row < row_count; row++) {
            vector sum = multiply_add(group.offset, splat(skip_rows(codes, last, row)->group_sum),
                                      group_sums[2 * row + half]);
            results[2 * row + half] = multiply_add(sum, group.scale, results[2 * row + half]);
        }
    }
}

/* Leaves the sums in `results` as [row][half]. */
INLINE void sum_integer_tile(weight_codes codes, int row_count, const product *job,
                             const rounded_chunk *input, const char *weights, fetcher *upcoming,
                             vector *results)
{
    const size_t chunk_bytes = 2 * LANES * CHUNK_COLUMNS / (codes == CODES_INT8 ? 1 : 2);
    const int group_chunks = job->group_chunks;
    UNROLLED
    for (int i = 0; i < 2 * row_count; i++)
        results[i] = splat(0);
    for (int left = job->chunk_count; left > 0; left -= group_chunks) {
        const char *header = weights;
        weights += 2 * sizeof(vector);
        vector group_sums[2 * INTEGER_ROWS];
        UNROLLED
        for (int i = 0; i < 2 * row_count; i++)
            group_sums[i] = splat(0);
        for (int count = MIN(left, group_chunks); count > 0; count--) {
            fetch_until(upcoming, (size_t)(weights - upcoming->start) + FETCH_WINDOW_BYTES);
            add_chunk(codes, row_count, weights, input, group_sums);
            weights += chunk_bytes;
            input = skip_rows(codes, input, INTEGER_ROWS);
        }
        add_group(codes, row_count, header, skip_rows(codes, input, -INTEGER_ROWS), group_sums, results);
    }
}

/* Calls sum_integer_tile with constants. A tile that is not full goes as runs of 4, 2 and 1 rows. */
INLINE void sum_integer_rows(weight_codes codes, int row_count, const product *job,
                             const rounded_chunk *input, const char *weights, fetcher *upcoming,
                             vector *results)
{
    int row = 0;
#define RUN(rows)                                                                                            \
    if ((rows) <= INTEGER_ROWS && row + (rows) <= row_count) {                                               \
        sum_integer_tile(codes, MIN(rows, INTEGER_ROWS), job, skip_rows(codes, input, row), weights,         \
                         upcoming, results + 2 * row);                                                       \
        row += (rows);                                                                                       \
    }
    RUN(8)
    RUN(4)
    RUN(2)
#undef RUN
    if (row < row_count)
        sum_integer_tile(codes, 1, job, skip_rows(codes, input, row), weights, upcoming, results + 2 * row);
}

static void multiply_rounded(const product *job, int first_row, int row_count, int first_panel,
                             int panel_count)
{
    const matrix *weight = job->args->weight;
    fetcher upcoming = panel_fetcher(job, first_panel, panel_count);
    for (int panel = first_panel; panel < first_panel + panel_count; panel++) {
        const char *weights = panel_at(job, panel);
        for (int row = first_row; row < first_row + row_count; row += INTEGER_ROWS) {
            const rounded_chunk *input = tile_of(job, row);
            int count = MIN(INTEGER_ROWS, first_row + row_count - row);
            vector results[2 * INTEGER_ROWS];
            if (weight->quantized.codes == CODES_INT8)
                sum_integer_rows(CODES_INT8, count, job, input, weights, &upcoming, results);
            else if (weight->quantized.codes == CODES_INT4)
                sum_integer_rows(CODES_INT4, count, job, input, weights, &upcoming, results);
            else
                sum_integer_rows(CODES_FP4, count, job, input, weights, &upcoming, results);
            finish_panel(job, results, row, count, panel);
        }
    }
}

#endif
