/* Latent attention against a plain reference. Each case fills the cache through the op: a step of histories,
 * a mixed step, one of short runs, and one of one token each. */
#include <math.h>

#include "base/hash.h"
#include "tests/unit/check.h"
#include "tests/unit/ops_reference.h"

enum {
    SEQUENCES = 5,
    STEPS = 4,
    BLOCK_SIZE = 16,
    MAX_HEAD_SIZE = 576,
    CHECKED_HEADS = 60 /* in a step, for each sequence; the rest must be finite */
};

typedef struct {
    int head_count;
    int latent_size;
    int rotated_size;
    int plain_size;
    int value_size;
    dtype type;
    int longest;
} latent_case;

typedef struct {
    const latent_case *spec;
    latent_args args;
    test_weight key_up;
    test_weight value_up;
    int capacity; /* positions for each sequence, in whole blocks */
    int lengths[SEQUENCES];
    double *keys; /* [sequence][position], as cached */
} latent_run;

static void rotate(const float *source, const float *angles, int pairs, double *target)
{
    for (int i = 0; i < pairs; i++) {
        target[i] = (double)source[i] * angles[i] - (double)source[pairs + i] * angles[pairs + i];
        target[pairs + i] = (double)source[pairs + i] * angles[i] + (double)source[i] * angles[pairs + i];
    }
}

static void check_head(ops_rig *rig, const latent_run *run, const double *keys, int position, int head,
                       const float *query, const float *angles, const float *output)
{
    const latent_case *spec = run->spec;
    int size = run->args.shape.head_size;
    double absorbed[MAX_HEAD_SIZE] = {0};
    for (int i = 0; i < spec->latent_size; i++)
        for (int j = 0; j < spec->plain_size; j++)
            absorbed[i] += query[j] * test_weight_value(&run->key_up, head * spec->latent_size + i, j);
    rotate(query + spec->plain_size, angles, spec->rotated_size / 2, absorbed + spec->latent_size);
    double mean[MAX_HEAD_SIZE] = {0};
    double total = 0;
    double squares = 0;
    for (const double *key = keys; key <= keys + position * size; key += size) {
        double score = 0;
        for (int i = 0; i < size; i++)
            score += absorbed[i] * key[i];
        double weight = exp(score * run->args.scale);
        total += weight;
        squares += weight * weight;
        for (int i = 0; i < spec->latent_size; i++)
            mean[i] += weight * key[i];
    }
    double rounding = fmax(run->key_up.rounding, rounding_error(spec->type));
    for (int i = 0; i < spec->value_size; i++) {
        double sum = 0;
        for (int j = 0; j < spec->latent_size; j++)
            sum += mean[j] * test_weight_value(&run->value_up, head * spec->value_size + i, j);
        /* As for plain attention, whose values are a little over half as large. */
        rig_expect_near(rig, output[i], sum / total, rounding * (20 * sqrt(squares) + 2 * fabs(sum)) / total,
                        position, head * spec->value_size + i);
    }
}

/* Plans the step and puts its batch on the device. The last sequence is padding. */
static void put_batch(ops_rig *rig, latent_run *run, const int *counts)
{
    int table_length = run->capacity / BLOCK_SIZE;
    int32_t starts[SEQUENCES + 1] = {0};
    int32_t contexts[SEQUENCES] = {0};
    int32_t tables[SEQUENCES] = {0};
    size_t block_bytes = sizeof(int32_t) * SEQUENCES * table_length;
    int32_t *blocks = rig_host(rig, block_bytes);
    for (int i = 0; i < SEQUENCES; i++) {
        starts[i + 1] = starts[i] + counts[i];
        contexts[i] = i + 1 < SEQUENCES ? run->lengths[i] + counts[i] : 0;
        tables[i] = i * table_length;
        for (int j = 0; j < table_length; j++)
            blocks[tables[i] + j] = (table_length - 1 - j) * SEQUENCES + i;
    }
    attention_batch *batch = &run->args.batch;
    *batch = (attention_batch){starts[SEQUENCES], SEQUENCES,          starts, contexts, tables,
                               .blocks = blocks,  .independent = true};
    for (int i = 0; i < SEQUENCES; i++)
        batch->independent &= counts[i] <= MAX_INDEPENDENT_RUN;
    size_t plan_bytes =
        rig->ops->attention_plan_bytes(rig->dev, &run->args.shape, batch->token_count, SEQUENCES);
    void *plan = rig_host(rig, plan_bytes);
    rig->ops->attention_plan(rig->dev, &run->args.shape, batch, plan);
    run->args.plan = rig_put(rig, plan, plan_bytes);
    batch->query_starts = rig_put(rig, starts, sizeof starts);
    batch->context_lengths = rig_put(rig, contexts, sizeof contexts);
    batch->table_starts = rig_put(rig, tables, sizeof tables);
    batch->blocks = rig_put(rig, blocks, block_bytes);
}

static void check_step(ops_rig *rig, latent_run *run, const rig_norm *norm, const int *counts)
{
    const latent_case *spec = run->spec;
    latent_args *args = &run->args;
    rig_level level = rig_begin(rig, "%d heads over a %s latent of %d, %d tokens after %d", spec->head_count,
                                dtype_name(spec->type), spec->latent_size, counts[0], run->lengths[0]);
    put_batch(rig, run, counts);
    dtype type = run->key_up.activation_type;
    size_t tokens = (size_t)args->batch.token_count;
    size_t size = (size_t)args->shape.head_size;
    size_t query_size = (size_t)spec->plain_size + spec->rotated_size;
    size_t output_count = tokens * spec->head_count * spec->value_size;
    const float *queries = rig_random(rig, tokens * spec->head_count * query_size, 1, type);
    const float *latents = rig_random(rig, tokens * size, 1, type);
    const float *angles = rig_random(rig, tokens * spec->rotated_size, 1, DTYPE_F32);
    args->queries =
        (activations){rig_put_floats(rig, queries, tokens * spec->head_count * query_size, type), type};
    args->latents = (activations){rig_put_floats(rig, latents, tokens * size, type), type};
    args->rope_table = rig_put_floats(rig, angles, tokens * spec->rotated_size, DTYPE_F32);
    args->output = (activations){rig_filled(rig, output_count * dtype_bytes(type), RIG_POISON), type};
    args->work = rig_filled(rig, rig->ops->latent_work_bytes(rig->dev, args), RIG_POISON);
    rig->ops->latent_attention(rig->dev, args);
    const float *output = rig_get_floats(rig, args->output.data, output_count, type);

    for (int i = 0; i < SEQUENCES; i++) {
        double *keys = run->keys + i * size * run->capacity;
        bool pads = i + 1 == SEQUENCES;
        uint64_t stride = (uint64_t)CEIL_DIV(counts[i] * spec->head_count, CHECKED_HEADS);
        for (int token = 0; token < counts[i]; token++, latents += size, angles += spec->rotated_size) {
            int position = run->lengths[i]++;
            reference_norm(&norm->host, latents, spec->latent_size, keys + position * size);
            rotate(latents + spec->latent_size, angles, spec->rotated_size / 2,
                   keys + position * size + spec->latent_size);
            for (int head = 0; head < spec->head_count;
                 head++, queries += query_size, output += spec->value_size) {
                if (!pads && hash_mix((uint64_t)position, (uint64_t)head) % stride == 0)
                    check_head(rig, run, keys, position, head, queries, angles, output);
                for (int j = 0; j < spec->value_size; j++)
                    rig_expect_near(rig, output[j], 0, pads ? 0 : 10, position, j);
            }
        }
    }
    rig_end(rig, level);
}

static void check_case(ops_rig *rig, const latent_case *spec)
{
    const int counts[STEPS][SEQUENCES] = {
        {spec->longest, 15, 1, 33, 1}, {1, 20, 20, 3, 1}, {1, 1, 9, 3, 1}, {1, 1, 1, 1, 1}};
    latent_run run = {.spec = spec, .capacity = ROUND_UP(spec->longest + STEPS - 1, BLOCK_SIZE)};
    int size = spec->latent_size + spec->rotated_size;
    attention_shape shape = {
        spec->head_count, 1, size, 0, BLOCK_SIZE, spec->type, .latent_size = spec->latent_size};
    matrix key_up = {spec->latent_size, spec->plain_size, spec->type, .expert_count = spec->head_count};
    matrix value_up = {spec->value_size, spec->latent_size, spec->type, .expert_count = spec->head_count};
    if (!rig->ops->check_attention(&shape, NULL) || !test_weight_describe(rig, &run.key_up, key_up) ||
        !test_weight_describe(rig, &run.value_up, value_up))
        return;
    rig_level level = rig_begin(rig, "loading a latent of %d", spec->latent_size);
    test_weight_put(rig, &run.key_up, sqrtf(3.0f / (float)spec->latent_size), false);
    test_weight_put(rig, &run.value_up, sqrtf(3.0f / (float)spec->latent_size), false);
    rig_norm norm = rig_put_norm(rig, NORM_RMS, spec->latent_size, false);
    size_t positions = (size_t)SEQUENCES * run.capacity;
    run.keys = rig_host(rig, positions * size * sizeof *run.keys);
    run.args = (latent_args){
        .shape = shape,
        .latent_norm = norm.device,
        .scale = 3 / sqrtf((float)(spec->plain_size + spec->rotated_size)),
        .key_up = &run.key_up.weight,
        .value_up = &run.value_up.weight,
        .cache = rig_filled(rig, positions * size * dtype_bytes(spec->type), RIG_POISON),
        .block_stride_bytes = dtype_bytes(spec->type) * BLOCK_SIZE * size,
        .scratch = rig_filled(rig, rig->ops->attention_scratch_bytes(rig->dev, &shape), 0),
    };
    for (int step = 0; step < STEPS; step++)
        check_step(rig, &run, &norm, counts[step]);
    rig_end(rig, level);
}

static void latent_cases(ops_rig *rig)
{
    static const latent_case cases[] = {
        {3, 20, 6, 7, 5, DTYPE_F32, 70},
        {4, 40, 8, 16, 24, DTYPE_BF16, 270},
        {20, 32, 16, 8, 8, DTYPE_F16, 40},
        /* For the GPU. */
        {16, 512, 64, 128, 128, DTYPE_BF16, 1100},
    };
    for (size_t i = 0; i < COUNT_OF(cases) - !rig->is_gpu; i++)
        check_case(rig, &cases[i]);
}

static void test_latent_attention(void **state)
{
    (void)state;
    rig_run(latent_cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_latent_attention)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
