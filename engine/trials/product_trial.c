/* Times the linear op on a square weight. A GPU hands a product of this size to cuBLASLt. */
#include "engine/trials/product_trial.h"

#include <math.h>

typedef struct {
    trial *on;
    linear_args args;
} product_trial;

static void run_turn(const void *context, int turn)
{
    (void)turn;
    const product_trial *self = context;
    self->on->ops->linear(self->on->dev, &self->args);
}

double product_trial_rate(trial *on, dtype type)
{
    int width = trial_is_on_cpu(on) ? 2048 : 8192;
    int rows = trial_is_on_cpu(on) ? 256 : width; /* so that they stay in its caches */
    matrix weight = {.rows = width, .columns = width, .type = type};
    trial_random_matrix(on, &weight, sqrtf(3.0f / (float)width));
    dtype row_type = type;
    on->failed = on->failed || !on->ops->activation_type(type, &row_type, on->err);
    product_trial self = {on, {.row_count = rows, .weight = &weight, .scale = 1}};
    self.args.input = trial_random_rows(on, rows, width, row_type);
    self.args.output = (activations){trial_take(on, dtype_bytes(row_type) * rows * width), row_type};
    self.args.scratch = trial_put(on, NULL, on->ops->linear_scratch_bytes(on->dev, &weight, rows));
    return 2.0 * rows * width * width / trial_time(on, run_turn, &self);
}
