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
    size_t used_bytes = on->used_bytes;
    int width = trial_is_on_cpu(on) ? 1024 : 8192;
    matrix weight = {.rows = width, .columns = width, .type = type};
    matrix input = weight;
    on->failed = on->failed || !on->ops->activation_type(type, &input.type, on->err);
    trial_random_matrix(on, &weight, sqrtf(3.0f / (float)width));
    trial_random_matrix(on, &input, 1);
    product_trial self = {
        on, {.row_count = input.rows, .input = {input.data, input.type}, .weight = &weight, .scale = 1}};
    self.args.output =
        (activations){trial_take(on, dtype_bytes(input.type) * input.rows * width), input.type};
    self.args.scratch = trial_put(on, NULL, on->ops->linear_scratch_bytes(on->dev, &weight, input.rows));
    double seconds = trial_time(on, run_turn, &self);
    on->used_bytes = used_bytes;
    return 2.0 * input.rows * width * width / seconds;
}
