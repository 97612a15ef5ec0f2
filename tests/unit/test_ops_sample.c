/* The sample op against a plain reference: exact choices where there is one, otherwise the set of tokens kept
 * and their distribution. */
#include <math.h>

#include "base/hash.h"
#include "tests/unit/check.h"
#include "tests/unit/ops_rig.h"

enum {
    PADDING = 5,
    CONTENDERS = 24, /* tokens with logits high enough to be drawn */
    EDIT_COUNT = 6,
    SLOT_COUNT = 4
};

static const sample_row PLAIN_ROW = {.slot = NO_INDEX,
                                     .given_token = NO_INDEX,
                                     .logprob_count = NO_INDEX,
                                     .mask_index = NO_INDEX,
                                     .repetition_penalty = 1,
                                     .top_p = 1};

/* One row of logits, which every row of a call gets a copy of. */
typedef struct {
    int vocabulary_size;
    int logit_count;
    float *logits;
    int32_t contenders[CONTENDERS]; /* likeliest first */
    uint32_t *masks;                /* the first allows nothing; the second, two tokens of three */
    logit_edit edits[EDIT_COUNT];
    int32_t last_tokens[SLOT_COUNT];
} scene;

static void set_scene(ops_rig *rig, scene *self, int vocabulary_size)
{
    *self = (scene){.vocabulary_size = vocabulary_size, .logit_count = vocabulary_size + PADDING};
    self->logits = rig_random(rig, (size_t)self->logit_count, 2, DTYPE_F32);
    for (int i = 0; i < self->logit_count; i++)
        self->logits[i] += i < vocabulary_size ? -12.0f : 3.0f;
    for (int i = 0; i < CONTENDERS; i++) {
        int32_t token = i == 1 ? vocabulary_size - 1 : (int32_t)rig_draw(rig, (uint32_t)vocabulary_size - 1);
        while (self->logits[token] > -9)
            token = (token + 1) % (vocabulary_size - 1);
        self->contenders[i] = token;
        /* The fifth and sixth tie. */
        self->logits[token] = 2.0f - 0.23f * (float)(i == 5 ? 4 : i);
    }
    self->logits[self->contenders[CONTENDERS - 1]] = -INFINITY;
    size_t words = CEIL_DIV((size_t)vocabulary_size, 32);
    self->masks = rig_host(rig, 2 * words * sizeof *self->masks);
    memset(self->masks + words, 0xFF, words * sizeof *self->masks);
    for (int i = 0; i < CONTENDERS; i += 3)
        self->masks[words + self->contenders[i] / 32] &= ~((uint32_t)1 << self->contenders[i] % 32);
    const int32_t *top = self->contenders;
    memcpy(self->edits,
           (logit_edit[EDIT_COUNT]){{top[0], 2, false, 0, 0},
                                    {top[1], 0, true, 0, 0},
                                    {top[3], 0, false, -INFINITY, 0},
                                    {top[11], 1, true, 0.3f, 0},
                                    {top[12], 0, false, 2.1f, 0},
                                    {top[4], 0, false, 0.4f, 0}},
           sizeof self->edits);
    memcpy(self->last_tokens, (int32_t[SLOT_COUNT]){top[0], top[2], top[4], 77}, sizeof self->last_tokens);
}

/* Each copy of the row gets edits and, if it has one, a slot of its own. Gives the slots in `chosen`. */
static sample_result *sample_copies(ops_rig *rig, const scene *self, sample_row row, int count,
                                    int32_t **chosen)
{
    size_t row_bytes = (size_t)self->logit_count * sizeof(float);
    char *logits = rig_host(rig, count * row_bytes);
    sample_row *rows = rig_host(rig, (size_t)count * sizeof *rows);
    logit_edit *edits = rig_host(rig, (size_t)count * sizeof self->edits);
    int32_t *slots = rig_host(rig, (size_t)count * sizeof *slots);
    for (int i = 0; i < count; i++) {
        memcpy(logits + i * row_bytes, self->logits, row_bytes);
        memcpy(edits + i * EDIT_COUNT, self->edits, sizeof self->edits);
        rows[i] = row;
        rows[i].edit_start = i * EDIT_COUNT;
        rows[i].seed = hash_mix(row.seed, (uint64_t)i);
        rows[i].slot = row.slot == NO_INDEX ? NO_INDEX : count - 1 - i;
        slots[i] = self->last_tokens[row.slot == NO_INDEX ? SLOT_COUNT - 1 : row.slot];
    }
    sample_args args = {.row_count = count,
                        .vocabulary_size = self->vocabulary_size,
                        .logit_count = self->logit_count,
                        .logits = rig_put(rig, logits, count * row_bytes),
                        .rows = rows,
                        .edits = edits,
                        .masks = self->masks,
                        .last_tokens = rig_put(rig, slots, (size_t)count * sizeof *slots),
                        .results = rig_host(rig, (size_t)count * sizeof(sample_result))};
    memset(args.results, 0x55, (size_t)count * sizeof(sample_result));
    rig->ops->sample(rig->dev, &args);
    *chosen = rig_get(rig, args.last_tokens, (size_t)count * sizeof *slots);
    return args.results;
}

static double *edited_logits(ops_rig *rig, const scene *self, const sample_row *row)
{
    double *logits = rig_host(rig, (size_t)self->vocabulary_size * sizeof *logits);
    const uint32_t *mask = self->masks + MAX(row->mask_index, 0) * CEIL_DIV(self->vocabulary_size, 32);
    for (int token = 0; token < self->vocabulary_size; token++) {
        logit_edit edit = {0};
        for (int i = 0; i < row->edit_count; i++)
            if (self->edits[i].token == token)
                edit = self->edits[i];
        edit.output_count += row->has_pending && self->last_tokens[row->slot] == token;
        double logit = self->logits[token] + edit.bias;
        if (edit.in_prompt || edit.output_count)
            logit = logit > 0 ? logit / row->repetition_penalty : logit * row->repetition_penalty;
        if (edit.output_count)
            logit -= row->frequency_penalty * (double)edit.output_count + row->presence_penalty;
        bool allowed = row->mask_index == NO_INDEX || mask[token / 32] >> token % 32 & 1;
        logits[token] = allowed ? logit : -INFINITY;
    }
    return logits;
}

static int descending(const void *first, const void *second)
{
    double a = *(const double *)first;
    double b = *(const double *)second;
    return (a < b) - (a > b);
}

static double *reference_distribution(ops_rig *rig, const scene *self, const sample_row *row)
{
    int count = self->vocabulary_size;
    double *weights = edited_logits(rig, self, row);
    int best = 0;
    for (int i = 0; i < count; i++)
        best = weights[i] > weights[best] ? i : best;
    double maximum = weights[best];
    for (int i = 0; i < count; i++)
        weights[i] = row->temperature == 0 ? i == best : exp((weights[i] - maximum) / row->temperature);
    double *sorted = memcpy(rig_host(rig, count * sizeof *sorted), weights, count * sizeof *sorted);
    qsort(sorted, (size_t)count, sizeof *sorted, descending);
    double lowest = fmax(row->min_p, row->top_k > 0 && row->top_k < count ? sorted[row->top_k - 1] : 0);
    double total = 0;
    for (int i = 0; i < count; i++)
        total += sorted[i] >= lowest ? sorted[i] : 0;
    double left = total * row->top_p;
    for (int i = 0; row->top_p < 1 && left > 0; i++) {
        lowest = sorted[i];
        left -= sorted[i];
    }
    total = 0;
    for (int i = 0; i < count; i++) {
        weights[i] = weights[i] >= lowest ? weights[i] : 0;
        total += weights[i];
    }
    for (int i = 0; i < count; i++)
        weights[i] /= total;
    return weights;
}

static void check_logprobs(ops_rig *rig, const scene *self, const sample_row *row,
                           const sample_result *result)
{
    double total = 0;
    for (int i = 0; i < self->logit_count; i++)
        total += exp((double)self->logits[i]);
    int rank = 1;
    for (int i = 0; i < self->vocabulary_size; i++)
        rank += self->logits[i] > self->logits[result->token];
    rig_expect_near(rig, result->logprob, self->logits[result->token] - log(total), 2e-5, 0, result->token);
    rig_expect(rig, result->rank == rank, "the rank is %d, not %d", result->rank, rank);
    for (int i = 0; i < row->logprob_count; i++) {
        int32_t token = result->top_tokens[i];
        if (i >= self->vocabulary_size) {
            rig_expect(rig, token == NO_INDEX, "alternative %d is past the vocabulary, and is %d", i, token);
            continue;
        }
        float expected = self->logits[self->contenders[i]];
        bool right = token >= 0 && token < self->vocabulary_size && self->logits[token] == expected &&
                     (i == 0 || token != result->top_tokens[i - 1]);
        rig_expect(rig, right, "alternative %d is %d, not %d", i, token, self->contenders[i]);
        rig_expect_near(rig, result->top_logprobs[i], expected - log(total), 2e-5, 0, i);
    }
}

static void expect_share(ops_rig *rig, int drawn, double probability, int draw_count, int token)
{
    double deviation = sqrt(draw_count * probability * fmax(1 - probability, 0));
    rig_expect_near(rig, drawn, draw_count * probability, 5 * deviation + 2, 0, token);
}

static void check_draws(ops_rig *rig, const scene *self, sample_row row, int draw_count)
{
    rig_level level = rig_begin(
        rig,
        "%d tokens, temperature %g, min-p %g, top-k %d, top-p %g, mask %d, %d edits, pending %d, %d logprobs",
        self->vocabulary_size, row.temperature, row.min_p, row.top_k, row.top_p, row.mask_index,
        row.edit_count, row.has_pending ? row.slot : NO_INDEX, row.logprob_count);
    const double *expected = reference_distribution(rig, self, &row);
    int32_t *slots;
    const sample_result *results = sample_copies(rig, self, row, draw_count, &slots);
    int *drawn = rig_host(rig, (size_t)self->vocabulary_size * sizeof *drawn);
    for (int i = 0; i < draw_count; i++) {
        int32_t token = results[i].token;
        if (!rig_expect(rig, token >= 0 && token < self->vocabulary_size && expected[token] > 0,
                        "token %d was drawn, and is not kept", token))
            break;
        drawn[token]++;
        int32_t slot = row.slot == NO_INDEX ? self->last_tokens[SLOT_COUNT - 1] : token;
        rig_expect(rig, slots[draw_count - 1 - i] == slot, "a slot holds %d, not %d",
                   slots[draw_count - 1 - i], slot);
        if (row.logprob_count != NO_INDEX && i < 8)
            check_logprobs(rig, self, &row, &results[i]);
    }
    int rare_drawn = 0;
    double rare_probability = 0;
    for (int token = 0; token < self->vocabulary_size; token++) {
        if (expected[token] * draw_count < 12) {
            rare_drawn += drawn[token];
            rare_probability += expected[token];
            continue;
        }
        rig_expect(rig, drawn[token] > 0, "token %d is kept, and was never drawn", token);
        expect_share(rig, drawn[token], expected[token], draw_count, token);
    }
    expect_share(rig, rare_drawn, rare_probability, draw_count, NO_INDEX);

    const sample_result *again = sample_copies(rig, self, row, 3, &slots);
    for (int i = 0; i < 3; i++)
        rig_expect(rig, again[i].token == results[i].token, "one seed gave two tokens");
    rig_end(rig, level);
}

static void check_filters(ops_rig *rig, int vocabulary_size, int draw_count)
{
    static const struct {
        float temperature, min_p;
        int top_k;
        float top_p;
    } filters[] = {{0, 0, 0, 1},     {1, 0, 0, 1},         {0.6f, 0, 0, 1},    {2.5f, 0, 0, 1},
                   {1e-7f, 0, 0, 1}, {1, 0, 0, 1e-9f},     {1, 0, 1, 1},       {1, 0, 5, 1},
                   {1.5f, 0, 3, 1},  {1, 0, 1 << 30, 1},   {0.9f, 0, 0, 0.5f}, {1, 0.3f, 0, 1},
                   {0.7f, 1, 0, 1},  {1.3f, 0.1f, 9, 0.8f}};
    rig_level level = rig_begin(rig, "a vocabulary of %d", vocabulary_size);
    scene self;
    set_scene(rig, &self, vocabulary_size);
    for (int i = 0; i < (int)COUNT_OF(filters); i++) {
        sample_row row = PLAIN_ROW;
        row.temperature = filters[i].temperature;
        row.min_p = filters[i].min_p;
        row.top_k = filters[i].top_k;
        row.top_p = filters[i].top_p;
        row.seed = (uint64_t)i;
        check_draws(rig, &self, row, draw_count);

        row.slot = i % 3;
        row.has_pending = i % 4 != 3;
        row.mask_index = i % 2 ? 1 : NO_INDEX;
        row.edit_count = EDIT_COUNT;
        row.repetition_penalty = 1.4f;
        row.frequency_penalty = 0.31f;
        row.presence_penalty = 0.5f;
        row.logprob_count = i % 3 * MAX_LOGPROBS / 2;
        check_draws(rig, &self, row, draw_count);
    }
    rig_end(rig, level);
}

static void filter_cases(ops_rig *rig)
{
    check_filters(rig, 67, rig->is_gpu ? 20000 : 600);
    if (rig->is_gpu) {
        check_filters(rig, 5003, 4000);
        check_filters(rig, 151931, 300);
    }
}

static void expect_choice(ops_rig *rig, const char *name, const scene *self, sample_row row, int32_t token)
{
    rig_level level =
        rig_begin(rig, "%s, %d tokens, temperature %g", name, self->vocabulary_size, row.temperature);
    int32_t *slots;
    const sample_result *result = sample_copies(rig, self, row, 1, &slots);
    if (rig_expect(rig, result->token == token, "the token is %d, not %d", result->token, token) &&
        token != NO_INDEX && row.logprob_count != NO_INDEX)
        check_logprobs(rig, self, &row, result);
    rig_expect(rig, row.slot == NO_INDEX || slots[0] == MAX(token, 0), "the slot holds %d", slots[0]);
    rig_end(rig, level);
}

static void check_edges(ops_rig *rig, int vocabulary_size)
{
    rig_level level = rig_begin(rig, "a vocabulary of %d", vocabulary_size);
    scene self;
    set_scene(rig, &self, vocabulary_size);
    sample_row row = PLAIN_ROW;
    row.logprob_count = MAX_LOGPROBS;
    row.given_token = self.contenders[7];
    expect_choice(rig, "a given token", &self, row, row.given_token);

    row = PLAIN_ROW;
    row.slot = 0;
    self.logits[self.contenders[1]] = self.logits[self.contenders[0]];
    expect_choice(rig, "a tie", &self, row, self.contenders[0]);
    for (int temperature = 0; temperature < 2; temperature++) {
        row.temperature = (float)temperature;
        row.mask_index = 0;
        expect_choice(rig, "nothing allowed", &self, row, NO_INDEX);
        row.mask_index = NO_INDEX;
        self.logits[vocabulary_size - 2] = NAN;
        expect_choice(rig, "a NaN", &self, row, NO_INDEX);
        self.logits[vocabulary_size - 2] = INFINITY;
        expect_choice(rig, "an infinity", &self, row, NO_INDEX);
        self.logits[vocabulary_size - 2] = 0;
    }
    rig_end(rig, level);
}

static void edge_cases(ops_rig *rig)
{
    check_edges(rig, 33);
    check_edges(rig, 151936);
    scene tiny = {
        .vocabulary_size = 3, .logit_count = 4, .logits = (float[]){0, 2, 1, 5}, .contenders = {1, 2, 0}};
    sample_row row = PLAIN_ROW;
    row.logprob_count = 5;
    expect_choice(rig, "more alternatives than tokens", &tiny, row, 1);
}

static void test_filters(void **state)
{
    (void)state;
    rig_run(filter_cases);
}

static void test_edges(void **state)
{
    (void)state;
    rig_run(edge_cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_filters), cmocka_unit_test(test_edges)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
