/* Times the experts op, and searches its tilings. */
#include "engine/trials/experts_trial.h"

#include <math.h>
#include <stdlib.h>

#include "base/array.h"

enum {
    MAX_TILINGS = 64
};

void experts_trial_prepare(experts_trial *self, trial *on, const experts_args *shape, int most_rows)
{
    *self = (experts_trial){.on = on, .router = *shape->router, .up = *shape->up, .down = *shape->down};
    matrix *weights[] = {&self->router, &self->up, &self->down};
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        trial_random_matrix(on, weights[i], sqrtf(3.0f / (float)weights[i]->columns));
    size_t width = self->router.columns;
    experts_args *args = &self->args;
    *args = (experts_args){
        .row_count = most_rows,
        .norm = {.kind = shape->norm.kind, .epsilon = shape->norm.epsilon},
        .router = &self->router,
        .routing = shape->routing,
        .up = &self->up,
        .activation = shape->activation,
        .down = &self->down,
    };
    args->norm.weight = trial_random_floats(on, width, 0.9f, 1.1f);
    args->input = trial_random_floats(
        on, TRIAL_TURNS * width * MIN(most_rows, MAX_TUNED_ROWS / TRIAL_TURNS) + width * most_rows, -1, 1);
    args->output = trial_put(on, NULL, width * most_rows * sizeof(float));
    args->scratch = trial_take(on, on->ops->experts_scratch_bytes(on->dev, args));
}

static void run_rows(const experts_trial *self, size_t input_row, size_t output_row)
{
    experts_args args = self->args;
    args.input += input_row * self->router.columns;
    args.output += output_row * self->router.columns;
    self->on->ops->experts(self->on->dev, &args);
}

/* Other rows choose other experts, so that no turn finds its weights in a cache. */
static void run_turn(const void *context, int turn)
{
    const experts_trial *self = context;
    run_rows(self, (size_t)turn * MIN(self->args.row_count, MAX_TUNED_ROWS / TRIAL_TURNS), 0);
}

double experts_trial_time(experts_trial *self, int row_count, expert_tiling tiling)
{
    self->args.row_count = row_count;
    self->args.tiling = tiling;
    return trial_time(self->on, run_turn, self);
}

/* The results for the first rows, in runs of the op's present row count. */
static void compute(const experts_trial *self, int row_count, float *results)
{
    size_t bytes = sizeof(float) * row_count * self->router.columns;
    trial_write(self->on, self->args.output, NULL, bytes);
    for (int row = 0; row < row_count && !self->on->failed; row += self->args.row_count)
        run_rows(self, row, row);
    trial_read(self->on, results, self->args.output, bytes);
}

static bool agrees(const experts_trial *self, const float *results, const float *expected)
{
    /* A near tie in the router may change one of a row's experts, which is rare and is not gross. */
    const double tolerance = self->up.quantized.rounds_input ? 0.1 : 0.02;
    int allowed_ties = 1 + self->args.row_count / 1024;
    int width = self->router.columns;
    for (int row = 0; row < self->args.row_count; row++, results += width, expected += width) {
        double error = 0;
        double size = 0;
        for (int i = 0; i < width; i++) {
            error += (results[i] - expected[i]) * (results[i] - expected[i]);
            size += expected[i] * expected[i];
        }
        double relative = sqrt(error / size);
        if (!(relative <= tolerance) && (!(relative < 0.9) || allowed_ties-- == 0))
            return false;
    }
    return true;
}

static tools_tuned_size search(experts_trial *self, int row_count, const float *expected, float *results,
                               expert_tiling *best)
{
    trial *on = self->on;
    expert_tiling tilings[MAX_TILINGS];
    tools_tuned_size found = {.batch_size = row_count, .seconds = INFINITY};
    found.variant_count = on->ops->expert_tilings(on->dev, &self->args, tilings, MAX_TILINGS);
    found.untuned_seconds = experts_trial_time(self, row_count, (expert_tiling){0});
    for (const expert_tiling *tiling = tilings; tiling < tilings + found.variant_count; tiling++) {
        double seconds = experts_trial_time(self, row_count, *tiling);
        compute(self, row_count, results);
        if (!on->failed && !agrees(self, results, expected))
            on->failed = !FAIL(on->err, STK_DEVICE,
                               "the variant with blocks of %d rows and %d stages is wrong at a batch of %d",
                               tiling->block_m, tiling->stage_count, row_count);
        if (seconds < found.seconds) {
            found.seconds = seconds;
            *best = *tiling;
        }
    }
    return found;
}

void experts_trial_tune(experts_trial *self, expert_table *table, tools_tune_progress *progress,
                        void *context)
{
    static const int batch_sizes[] = {1,  2,   4,   8,   16,   24,   32,   48,   64,
                                      96, 128, 256, 512, 1024, 1536, 2048, 3072, MAX_TUNED_ROWS};
    size_t count = (size_t)MAX_TUNED_ROWS * self->router.columns;
    float *expected = calloc(2 * count, sizeof(float));
    if (!expected) {
        self->on->failed = !FAIL_NO_MEMORY(self->on->err);
        return;
    }
    /* One row at a time takes other kernels than any tiling does. */
    self->args.row_count = 1;
    compute(self, MAX_TUNED_ROWS, expected);
    for (table->count = 0; table->count < (int)COUNT_OF(batch_sizes) && !self->on->failed; table->count++) {
        int i = table->count;
        table->batch_sizes[i] = batch_sizes[i];
        tools_tuned_size found = search(self, batch_sizes[i], expected, expected + count, &table->tilings[i]);
        if (!self->on->failed)
            progress(context, &found);
    }
    free(expected);
}
