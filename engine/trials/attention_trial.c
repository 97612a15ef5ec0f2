/* Times a step of whole prompts, or one that decodes after them. */
#include "engine/trials/attention_trial.h"

#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "engine/model/graphs.h"

typedef struct {
    trial *on;
    attention_args args;
    latent_args latent; /* runs in place of those, with their batch and plan, if the shape has a latent */
    void *caches[TRIAL_TURNS];
    int cache_count;
} attention_trial;

static void run_turn(const void *context, int turn)
{
    const attention_trial *self = context;
    attention_args args = self->args;
    latent_args latent = self->latent;
    args.cache = latent.cache = self->caches[turn % self->cache_count];
    if (args.shape.latent_size)
        self->on->ops->latent_attention(self->on->dev, &latent);
    else
        self->on->ops->attention(self->on->dev, &args);
}

/* Decoding on a GPU goes round several caches, so that its second-level cache has none of a turn's keys. */
static int count_caches(const trial *on, const attention_case *wanted, size_t cache_bytes)
{
    const size_t enough_bytes = (size_t)2 << 30;
    return wanted->decodes && !trial_is_on_cpu(on)
               ? (int)MIN(CEIL_DIV(enough_bytes, cache_bytes), TRIAL_TURNS)
               : 1;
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
            .independent =
                token_count == 1 && !wanted->tells_of_sharing && count <= MAX_INDEPENDENT_SEQUENCES,
            .shares_prefixes = wanted->tells_of_sharing,
        };
        if (side == 0)
            on->ops->attention_plan(on->dev, &wanted->shape, &self->args.batch, plan);
    }
    self->args.plan = trial_put(on, plan, plan_bytes);
    free(plan);
    free(integers);
}

/* Its cache starts as random numbers, since a step of whole prompts would need a vast workspace. */
static double time_latent(trial *on, const attention_case *wanted)
{
    const attention_shape *shape = &wanted->shape;
    attention_trial self = {.on = on, .args.shape = *shape, .latent = wanted->latent};
    plan_step(&self, wanted, wanted->decodes ? 1 : wanted->context_length);
    matrix key_up = *wanted->latent.key_up;
    matrix value_up = *wanted->latent.value_up;
    trial_random_matrix(on, &key_up, sqrtf(3.0f / (float)key_up.columns));
    trial_random_matrix(on, &value_up, sqrtf(3.0f / (float)value_up.columns));
    int token_count = self.args.batch.token_count;
    int rotated_size = shape->head_size - shape->latent_size;
    int position_count = wanted->sequence_count * ROUND_UP(wanted->context_length, shape->block_size);
    dtype type = wanted->activation_type;
    latent_args *args = &self.latent;
    args->shape = *shape;
    args->batch = self.args.batch;
    args->plan = self.args.plan;
    args->key_up = &key_up;
    args->value_up = &value_up;
    args->queries =
        trial_random_rows(on, token_count, shape->head_count * (key_up.columns + rotated_size), type);
    args->latents = trial_random_rows(on, token_count, shape->head_size, type);
    args->latent_norm.weight = trial_random_floats(on, shape->latent_size, 0.9f, 1.1f);
    args->rope_table = trial_random_floats(on, (size_t)token_count * rotated_size, -1, 1);
    args->scale = 1 / sqrtf((float)shape->head_size);
    self.cache_count =
        count_caches(on, wanted, dtype_bytes(shape->cache_type) * position_count * shape->head_size);
    for (int i = 0; i < self.cache_count; i++)
        self.caches[i] = trial_random_rows(on, position_count, shape->head_size, shape->cache_type).data;
    args->block_stride_bytes = dtype_bytes(shape->cache_type) * shape->block_size * shape->head_size;
    args->output = trial_random_rows(on, token_count, shape->head_count * value_up.rows, type);
    args->scratch = trial_put(on, NULL, on->ops->attention_scratch_bytes(on->dev, shape));
    args->work = trial_take(on, on->ops->latent_work_bytes(on->dev, args));
    return trial_time(on, run_turn, &self);
}

static double time_plain(trial *on, const attention_case *wanted)
{
    const attention_shape *shape = &wanted->shape;
    size_t token_count = (size_t)wanted->sequence_count * wanted->context_length;
    size_t block_count = (size_t)wanted->sequence_count * CEIL_DIV(wanted->context_length, shape->block_size);
    activations qkv = trial_random_rows(on, (int)token_count,
                                        (shape->head_count + 2 * shape->kv_head_count) * shape->head_size,
                                        wanted->activation_type);
    attention_trial self = {.on = on};
    self.args = (attention_args){
        .shape = *shape,
        .qkv = qkv,
        .scale = 1 / sqrtf((float)shape->head_size),
        .block_stride_bytes =
            2 * dtype_bytes(shape->cache_type) * shape->kv_head_count * shape->block_size * shape->head_size,
        .output.type = qkv.type,
    };
    self.args.output.data =
        trial_take(on, token_count * shape->head_count * shape->head_size * dtype_bytes(qkv.type));
    self.cache_count = count_caches(on, wanted, block_count * self.args.block_stride_bytes);
    for (int i = 0; i < self.cache_count; i++)
        self.caches[i] = trial_take(on, block_count * self.args.block_stride_bytes);
    self.args.scratch = trial_put(on, NULL, on->ops->attention_scratch_bytes(on->dev, shape));
    plan_step(&self, wanted, wanted->context_length);
    if (wanted->decodes && !on->failed) {
        for (int i = 0; i < self.cache_count; i++)
            run_turn(&self, i);
        plan_step(&self, wanted, 1);
    }
    return trial_time(on, run_turn, &self);
}

double attention_trial_time(trial *on, const attention_case *wanted)
{
    size_t used_bytes = on->used_bytes;
    double seconds = wanted->shape.latent_size ? time_latent(on, wanted) : time_plain(on, wanted);
    on->used_bytes = used_bytes;
    return seconds;
}
