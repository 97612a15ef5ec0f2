/* Chooses a token from each row of logits, a row to a task. Nothing is sorted: each filter becomes the lowest
 * logit that it keeps. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/hash.h"
#include "kernels/cpu/device.h"

enum {
    DIGIT_BITS = 11,
    DIGIT_VALUES = 1 << DIGIT_BITS,
    MASK_BITS = 32
};

typedef struct {
    const device *dev;
    const sample_args *args;
} sample_job;

static float penalize(const sample_row *row, float logit, bool in_prompt, int32_t output_count)
{
    if (in_prompt || output_count > 0)
        logit = logit > 0 ? logit / row->repetition_penalty : logit * row->repetition_penalty;
    if (output_count > 0)
        logit -= row->frequency_penalty * (float)output_count + row->presence_penalty;
    return MIN(logit, FLT_MAX);
}

static void mask_and_edit(const sample_args *args, const sample_row *row, float *logits)
{
    int count = args->vocabulary_size;
    if (row->mask_index != NO_INDEX) {
        const uint32_t *mask = args->masks + (size_t)row->mask_index * CEIL_DIV(count, MASK_BITS);
        for (int token = 0; token < count; token++)
            logits[token] = mask[token / MASK_BITS] >> token % MASK_BITS & 1 ? logits[token] : -INFINITY;
    }
    int32_t pending = row->has_pending ? args->last_tokens[row->slot] : NO_INDEX;
    for (int i = 0; i < row->edit_count; i++) {
        const logit_edit *edit = &args->edits[row->edit_start + i];
        bool is_pending = edit->token == pending;
        if (is_pending)
            pending = NO_INDEX;
        if (edit->token < count)
            logits[edit->token] = penalize(row, logits[edit->token] + edit->bias, edit->in_prompt,
                                           edit->output_count + is_pending);
    }
    if (pending >= 0 && pending < count)
        logits[pending] = penalize(row, logits[pending], false, 1);
}

/* An integer that orders as the floats do. */
static uint32_t order_key(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits ^ (-(bits >> 31) | 0x80000000);
}

static float from_order_key(uint32_t key)
{
    uint32_t bits = key >> 31 ? key & 0x7FFFFFFF : ~key;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The highest digit at which the masses from the top reach `target`, or the lowest with any mass if rounding
 * leaves that out of reach. Takes the mass above the digit off the target. */
static uint32_t find_digit(const double masses[DIGIT_VALUES], double *target)
{
    uint32_t found = 0;
    double left = *target;
    for (int digit = DIGIT_VALUES - 1; digit >= 0; digit--) {
        if (masses[digit] == 0)
            continue;
        found = (uint32_t)digit;
        *target = left;
        left -= masses[digit];
        if (left <= 0)
            break;
    }
    return found;
}

/* The highest logit such that the tokens at or above it weigh `target` together, by a radix selection.
 * Without weights, each token weighs 1. */
static float find_threshold(const float *logits, const float *weights, int count, double target)
{
    uint32_t key = 0;
    uint32_t known_bits = 0;
    for (int unknown = 32; unknown > 0;) {
        int shift = MAX(unknown - DIGIT_BITS, 0);
        uint32_t digit_bits = ((uint32_t)1 << (unknown - shift)) - 1;
        double masses[DIGIT_VALUES] = {0};
        for (int token = 0; token < count; token++) {
            uint32_t candidate = order_key(logits[token]);
            if ((candidate & known_bits) == key)
                masses[candidate >> shift & digit_bits] += weights ? weights[token] : 1;
        }
        key |= find_digit(masses, &target) << shift;
        known_bits |= digit_bits << shift;
        unknown = shift;
    }
    return from_order_key(key);
}

static int32_t choose_token(const kernel_set *kernels, const sample_row *row, const float *logits, int count,
                            float *weights)
{
    float maximum = kernels->maximum(logits, count);
    if (!isfinite(maximum))
        return NO_INDEX;
    int32_t chosen = 0;
    if (row->temperature == 0) {
        while (logits[chosen] != maximum)
            chosen++;
        return chosen;
    }
    float scale = MIN(1 / row->temperature, FLT_MAX);
    float lowest = row->min_p > 0 ? maximum + row->temperature * logf(row->min_p) : -INFINITY;
    if (row->top_k > 0 && row->top_k < count)
        lowest = fmaxf(lowest, find_threshold(logits, NULL, count, row->top_k));
    double total = kernels->exponentiate(logits, count, maximum, scale, lowest, weights);
    if (row->top_p < 1) {
        lowest = fmaxf(lowest, find_threshold(logits, weights, count, row->top_p * total));
        total = kernels->exponentiate(logits, count, maximum, scale, lowest, weights);
    }
    double left = total * (double)(hash_mix(row->seed, 0) >> 11) * 0x1p-53;
    for (int token = 0; token < count && left >= 0; token++) {
        chosen = weights[token] > 0 ? token : chosen;
        left -= weights[token];
    }
    return chosen;
}

static void list_likeliest(const float *logits, int count, int wanted, float normalizer,
                           sample_result *result)
{
    int listed = 0;
    for (int token = 0; wanted > 0 && token < count; token++) {
        if (listed == wanted && logits[token] <= logits[result->top_tokens[listed - 1]])
            continue;
        int place = listed < wanted ? listed++ : listed - 1;
        for (; place > 0 && logits[token] > logits[result->top_tokens[place - 1]]; place--)
            result->top_tokens[place] = result->top_tokens[place - 1];
        result->top_tokens[place] = token;
    }
    for (int i = 0; i < wanted; i++) {
        result->top_logprobs[i] = i < listed ? logits[result->top_tokens[i]] - normalizer : -INFINITY;
        if (i >= listed)
            result->top_tokens[i] = NO_INDEX;
    }
}

static void sample_one(const void *context, int index, int thread)
{
    const sample_job *job = context;
    const sample_args *args = job->args;
    const kernel_set *kernels = job->dev->kernels;
    const sample_row *row = &args->rows[index];
    const float *logits = args->logits + (size_t)index * args->logit_count;
    float *edited = job->dev->sampling_rows + (size_t)thread * 2 * args->logit_count;
    float *weights = edited + args->logit_count;
    sample_result *result = &args->results[index];

    float maximum = kernels->maximum(logits, args->logit_count);
    if (!isfinite(maximum)) {
        result->token = NO_INDEX;
    } else if (row->given_token != NO_INDEX) {
        result->token = row->given_token;
    } else {
        memcpy(edited, logits, (size_t)args->vocabulary_size * sizeof *edited);
        mask_and_edit(args, row, edited);
        result->token = choose_token(kernels, row, edited, args->vocabulary_size, weights);
    }
    if (row->slot != NO_INDEX)
        args->last_tokens[row->slot] = MAX(result->token, 0);
    if (result->token == NO_INDEX || (row->logprob_count == NO_INDEX && row->given_token == NO_INDEX))
        return;

    double total = kernels->exponentiate(logits, args->logit_count, maximum, 1, -INFINITY, weights);
    float normalizer = (float)(maximum + log(total));
    float logit = logits[result->token];
    int32_t rank = 1;
    for (int token = 0; token < args->vocabulary_size; token++)
        rank += logits[token] > logit;
    result->logprob = logit - normalizer;
    result->rank = rank;
    list_likeliest(logits, args->vocabulary_size, row->logprob_count, normalizer, result);
}

void cpu_sample(device *dev, const sample_args *args)
{
    size_t floats = (size_t)dev->thread_count * 2 * args->logit_count;
    if (!ARRAY_RESERVE(dev->sampling_rows, dev->sampling_capacity, floats)) {
        dev->out_of_memory = true;
        return;
    }
    thread_pool_run(dev->pool, sample_one, &(sample_job){dev, args}, args->row_count);
}
