/* Chooses each group's scale and zero, and rounds to the nearest code. It needs no sample text. Loops go in
 * runs of a fixed length, with one result for each place in a run, so that they become vector code. */
#include "engine/weights/quantize.h"

#include <string.h>

#include "base/array.h"

enum {
    RUN = QUANTIZE_RUN,
    LANES = 4
};

typedef struct {
    float low;  /* no more than 0 */
    float high; /* no less */
    bool finite;
} value_range;

typedef struct {
    float scale;
    float zero;
    float last_code;
} grid;

static value_range measure(const float *values, int count)
{
    float lows[LANES] = {0};
    float highs[LANES] = {0};
    float checks[LANES] = {0};
    for (const float *run = values; run < values + count; run += LANES) {
        for (int i = 0; i < LANES; i++) {
            lows[i] = run[i] < lows[i] ? run[i] : lows[i];
            highs[i] = run[i] > highs[i] ? run[i] : highs[i];
            checks[i] += run[i] * 0;
        }
    }
    value_range range = {.finite = true};
    for (int i = 0; i < LANES; i++)
        range =
            (value_range){MIN(range.low, lows[i]), MAX(range.high, highs[i]), range.finite && checks[i] == 0};
    return range;
}

/* To the nearest whole number, for magnitudes below 2^22. */
static inline float nearest(float value)
{
    const float rounder = 0x1.8p23f;
    float shifted = value + rounder;
    return shifted - rounder;
}

/* The code less the zero. The comparisons are of integers, which the compiler may do for all lanes at once.
 */
static inline int16_t nearest_step(float steps, int16_t lowest, int16_t highest)
{
    int16_t whole = (int16_t)(int32_t)nearest(steps);
    whole = whole < lowest ? lowest : whole;
    return whole > highest ? highest : whole;
}

/* Rounded to bfloat16, so that a back end which keeps scales in 16 bits has the one that chose the codes. */
static float storable_scale(float scale)
{
    uint32_t bits;
    memcpy(&bits, &scale, sizeof bits);
    bits = (bits + 0x8000) & 0xFFFF0000;
    memcpy(&scale, &bits, sizeof scale);
    return MAX(scale, 0x1p-100f);
}

/* For 8 bits: spreads the codes evenly over a range, with a step to spare for the rounding of the scale. */
static grid cover(value_range range)
{
    const float last_code = 255;
    float scale = storable_scale(1.004f * (range.high - range.low) / last_code);
    float zero = nearest(last_code / 2 - (range.high + range.low) / 2 / scale);
    return (grid){scale, MIN(MAX(zero, 0), last_code), last_code};
}

static float total(const float *run)
{
    float lanes[LANES];
    for (int i = 0; i < LANES; i++)
        lanes[i] = run[i] + run[LANES + i] + (run[2 * LANES + i] + run[3 * LANES + i]);
    return lanes[0] + lanes[1] + (lanes[2] + lanes[3]);
}

static float squared_error(const float *values, int count, grid tried)
{
    float inverse = 1 / tried.scale;
    int16_t lowest = (int16_t)-tried.zero;
    int16_t highest = (int16_t)(tried.last_code - tried.zero);
    float squares[RUN] = {0};
    for (const float *run = values; run < values + count; run += RUN) {
        for (int i = 0; i < RUN; i++) {
            float error = run[i] - tried.scale * nearest_step(run[i] * inverse, lowest, highest);
            squares[i] += error * error;
        }
    }
    return total(squares);
}

/* For 4 bits. A group's largest weight matters more than its share of the error, so each grid tried ends
 * exactly there. They differ in how many steps lie between that end and the zero. */
static grid search_grid(const float *values, int count, value_range range)
{
    const float last_code = 15;
    float largest = MAX(range.high, -range.low);
    float even_steps = nearest(last_code * largest / MAX(range.high - range.low, 0x1p-100f));
    grid best = {0};
    float least = 0;
    for (int change = -1; change <= 1; change++) {
        float steps = MIN(MAX(even_steps + (float)change, 7), last_code);
        grid tried = {storable_scale(largest / steps), range.high > -range.low ? last_code - steps : steps,
                      last_code};
        float error = squared_error(values, count, tried);
        if (change == -1 || error < least) {
            best = tried;
            least = error;
        }
    }
    return best;
}

static void round_to_grid(const float *restrict values, int count, grid chosen, uint8_t *restrict codes)
{
    float inverse = 1 / chosen.scale;
    int16_t zero = (int16_t)chosen.zero;
    int16_t highest = (int16_t)(chosen.last_code - chosen.zero);
    for (int start = 0; start < count; start += RUN) {
        uint8_t run[RUN];
        for (int i = 0; i < RUN; i++)
            run[i] = (uint8_t)(nearest_step(values[start + i] * inverse, (int16_t)-zero, highest) + zero);
        if (count - start >= RUN)
            memcpy(codes + start, run, RUN);
        else
            memcpy(codes + start, run, (size_t)(count - start));
    }
}

static float round_to_fp8(float *values, int count, value_range range, uint8_t *codes)
{
    float scale = storable_scale(MAX(range.high, -range.low) / 448);
    float inverse = 1 / scale;
    for (float *run = values; run < values + count; run += RUN)
        for (int i = 0; i < RUN; i++)
            run[i] *= inverse;
    dtype_convert(codes, DTYPE_FP8, values, DTYPE_F32, (size_t)count);
    return scale;
}

bool quantize_row(const quantization *format, float *values, int columns, coded_rows out)
{
    memset(values + columns, 0, (ROUND_UP(columns, RUN) - columns) * sizeof *values);
    int size = format->group_columns ? format->group_columns : columns;
    for (int start = 0; start < columns; start += size, out.scales++, out.zeros++) {
        int count = MIN(size, columns - start);
        value_range range = measure(values + start, count);
        if (!range.finite || range.high - range.low > 0x1p60f)
            return false;
        if (format->codes == CODES_FP8) {
            *out.scales = round_to_fp8(values + start, count, range, out.codes + start);
            *out.zeros = 0;
            continue;
        }
        grid chosen = format->codes == CODES_INT8 ? cover(range) : search_grid(values + start, count, range);
        round_to_grid(values + start, count, chosen, out.codes + start);
        *out.scales = chosen.scale;
        *out.zeros = (uint8_t)chosen.zero;
    }
    return true;
}
