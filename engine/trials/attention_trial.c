/* Fills the cache by a step of whole prompts, then times that step or the one that decodes. */
#include "engine/trials/attention_trial.h"

#include <math.h>
#include <stdlib.h>

#include "base/array.h"

typedef struct {
    trial *on;
    attention_args args;
} attention_trial;

static void run_turn(const void *context, int turn)
{
    (void)turn;
    const attention_trial *self = context;
    self->on->ops->attention(self->on->dev, &self->args);
}

/* The sequences' blocks interleave, as they do when all grow together. */
static void plan_step(attention_trial *self, const attention_case *wanted, int token_count)
{
    trial *on = self->on;
    int count = wanted->sequence_count;
    int table_length = CEIL_DIV(wanted->context_length, wanted->shape.block_size);
    int shared_blocks = token_count == 1 ? wanted->shared_length / wanted->shape.block_size : 0;
    size_t plan_bytes = on->ops->attention_plan_bytes(on->dev, &wanted->shape, count * token_count, count);
    size_t integer_count = (size_t)count * (3 + table_length) + 1;
    int32_t *integers = calloc(integer_count, sizeof *integers);
    void *plan = calloc(plan_bytes + 1, 1);
    if (integers && plan) {
        for (int i = 0; i < count; i++) {
            integers[i] = wanted->context_length;
            integers[count + i] = i * table_length;
            integers[2 * count + i + 1] = (i + 1) * token_count;
            for (int j = 0; j < table_length; j++)
                integers[3 * count + 1 + i * table_length + j] = j * count + (j < shared_blocks ? 0 : i);
        }
    } else {
        on->failed = !FAIL_NO_MEMORY(on->err);
    }
    const int32_t *copies[] = {integers, trial_put(on, integers, integer_count * sizeof *integers)};
    for (size_t side = 0; side < COUNT_OF(copies) && !on->failed; side++) {
        self->args.batch = (attention_batch){
            .token_count = count * token_count,
            .sequence_count = count,
            .context_lengths = copies[side],
            .table_starts = copies[side] + count,
            .query_starts = copies[side] + 2 * count,
            .blocks = copies[side] + 3 * count + 1,
            .independent = token_count == 1 && !wanted->tells_of_sharing,
            .shares_prefixes = wanted->tells_of_sharing,
        };
        if (side == 0)
            on->ops->attention_plan(on->dev, &wanted->shape, &self->args.batch, plan);
    }
    self->args.plan = trial_put(on, plan, plan_bytes);
    free(plan);
    free(integers);
}

double attention_trial_time(trial *on, const attention_case *wanted)
{
    const attention_shape *shape = &wanted->shape;
    size_t used_bytes = on->used_bytes;
    size_t token_count = (size_t)wanted->sequence_count * wanted->context_length;
    size_t block_count = (size_t)wanted->sequence_count * CEIL_DIV(wanted->context_length, shape->block_size);
    matrix qkv = {
        .rows = (int)token_count,
        .columns = (shape->head_count + 2 * shape->kv_head_count) * shape->head_size,
        .type = wanted->activation_type,
    };
    trial_random_matrix(on, &qkv, sqrtf(3));
    attention_trial self = {.on = on};
    self.args = (attention_args){
        .shape = *shape,
        .qkv = {qkv.data, qkv.type},
        .scale = 1 / sqrtf((float)shape->head_size),
        .block_stride_bytes =
            2 * dtype_bytes(shape->cache_type) * shape->kv_head_count * shape->block_size * shape->head_size,
        .output.type = qkv.type,
    };
    self.args.output.data =
        trial_take(on, token_count * shape->head_count * shape->head_size * dtype_bytes(qkv.type));
    self.args.cache = trial_take(on, block_count * self.args.block_stride_bytes);
    self.args.scratch = trial_put(on, NULL, on->ops->attention_scratch_bytes(on->dev, shape));
    plan_step(&self, wanted, wanted->context_length);
    if (wanted->decodes && !on->failed) {
        run_turn(&self, 0);
        plan_step(&self, wanted, 1);
    }
    double seconds = trial_time(on, run_turn, &self);
    on->used_bytes = used_bytes;
    return seconds;
}
