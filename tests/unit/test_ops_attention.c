/* The attention op against a plain reference. A cache's layout is the back end's own, so each case fills it
 * through the op: a step of histories, a mixed step, then three steps of one token each. */
#include <math.h>

#include "base/hash.h"
#include "tests/unit/check.h"
#include "tests/unit/ops_rig.h"

enum {
    MAX_SEQUENCES = 70,
    DECODE_STEPS = 3,
    MAX_HEAD_SIZE = 256,
    OTHER_LAYER_BYTES = 512,
    INVALID_BLOCK = 1 << 30
};

/* Past this many multiply-adds in a step, only a sample of the heads is worked out. The rest must be finite.
 */
static const double CPU_REFERENCE_BUDGET = 1e6;
static const double GPU_REFERENCE_BUDGET = 1e8;

typedef struct {
    int history; /* -1 is padding */
    int added;   /* 0 ends a list */
} sequence_spec;

typedef struct {
    attention_shape shape; /* without the cache type */
    int rope_pair_count;
    bool has_norms;
    float soft_cap;
    const sequence_spec *sequences;
} attention_case;

typedef struct {
    dtype type;
    bool fp8_cache;
    bool has_sinks;
    bool scales_queries;
    bool independent; /* the mixed step promises it */
    int span;         /* runs of so many positions attend both ways, as far as the step has them; or 0 */
    int shared; /* positions, in whole blocks, that the sequences with longer histories take from the first */
} attention_variant;

typedef struct {
    int start; /* of its positions in the arrays of the run */
    int length;
    int computed;
    int table_start;
} sequence_state;

typedef struct {
    const attention_case *spec;
    attention_args args;
    dtype activation_type;
    const float *sinks; /* or NULL */
    attention_variant how;
    size_t row_width;
    int sequence_count;
    sequence_state sequences[MAX_SEQUENCES];
    int block_count; /* the cache has one more, which nobody owns */
    int32_t *blocks;
    const float *qkv;
    const float *angles;
    rig_norm query_norm;
    double *keys;            /* normed and rotated */
    uint64_t first_row_hash; /* of the latest step's output */
} attention_run;

static void prepare_head(const attention_run *run, const norm_weights *norm, int row, int head,
                         double *output)
{
    int pairs = run->spec->rope_pair_count;
    int size = run->args.shape.head_size;
    reference_norm(norm, run->qkv + row * run->row_width + (size_t)head * size, size, output);
    const float *angles = run->angles + (size_t)row * 2 * pairs;
    for (int i = 0; i < pairs; i++) {
        double first = output[i];
        output[i] = first * angles[i] - output[pairs + i] * angles[pairs + i];
        output[pairs + i] = output[pairs + i] * angles[i] + first * angles[pairs + i];
    }
}

static float query_scale(const attention_run *run, int position)
{
    return run->how.scales_queries ? 0.5f + 0.2f * (float)(position % 4) : 1;
}

static int last_visible(const attention_run *run, int position, int context_length)
{
    return run->how.span ? MIN(ROUND_UP(position + 1, run->how.span), context_length) - 1 : position;
}

static void check_head(ops_rig *rig, const attention_run *run, const sequence_state *sequence, int position,
                       int last, int head, const float *output)
{
    const attention_shape *shape = &run->args.shape;
    size_t size = (size_t)shape->head_size;
    int kv_head = head / (shape->head_count / shape->kv_head_count);
    double query[MAX_HEAD_SIZE];
    prepare_head(run, &run->query_norm.host, sequence->start + position, head, query);
    int first = shape->window ? MAX(position + 1 - shape->window, 0) : 0;
    if (shape->window && shape->chunked)
        first = position / shape->window * shape->window;
    double total = run->sinks ? exp((double)run->sinks[head]) : 0;
    double squares = 0;
    double expected[MAX_HEAD_SIZE] = {0};
    for (int seen = first; seen <= last; seen++) {
        size_t row = (size_t)sequence->start + seen;
        const double *key = run->keys + (row * shape->kv_head_count + kv_head) * size;
        const float *value =
            run->qkv + row * run->row_width + (shape->head_count + shape->kv_head_count + kv_head) * size;
        double score = 0;
        for (size_t i = 0; i < size; i++)
            score += query[i] * key[i] * run->args.scale * query_scale(run, position);
        double weight =
            exp(run->args.soft_cap ? run->args.soft_cap * tanh(score / run->args.soft_cap) : score);
        total += weight;
        squares += weight * weight;
        for (size_t i = 0; i < size; i++)
            expected[i] += weight * value[i];
    }
    /* What goes into an FP8 cache is exact in it, unless it is normed or rotated on the way. */
    bool exact = shape->cache_type == DTYPE_FP8 && !run->spec->has_norms && !run->spec->rope_pair_count;
    double rounding =
        fmax(rounding_error(run->activation_type), exact ? 0 : rounding_error(shape->cache_type));
    for (size_t i = 0; i < size; i++)
        rig_expect_near(rig, output[i], expected[i] / total,
                        rounding * (12 * sqrt(squares) + 2 * fabs(expected[i])) / total, position,
                        (int)(head * size + i));
}

/* The step's batch, in host memory. `owners` gets the sequence that each of the batch's is. */
static attention_batch build_batch(ops_rig *rig, const attention_run *run, const int *counts, int *owners)
{
    const attention_shape *shape = &run->args.shape;
    int32_t *query_starts = rig_host(rig, (MAX_SEQUENCES + 1) * sizeof(int32_t));
    int32_t *context_lengths = rig_host(rig, MAX_SEQUENCES * sizeof(int32_t));
    int32_t *table_starts = rig_host(rig, MAX_SEQUENCES * sizeof(int32_t));
    int32_t *blocks = rig_host(rig, (size_t)(run->block_count + 1) * sizeof(int32_t));
    for (int i = 0; i <= run->block_count; i++)
        blocks[i] = INVALID_BLOCK;
    int count = 0;
    for (int i = 0; i < run->sequence_count; i++) {
        const sequence_state *sequence = &run->sequences[i];
        if (counts[i] <= 0)
            continue;
        owners[count] = i;
        query_starts[count + 1] = query_starts[count] + counts[i];
        context_lengths[count] = sequence->length ? sequence->computed + counts[i] : 0;
        table_starts[count] = sequence->length ? sequence->table_start : run->block_count;
        int first = shape->window ? MAX(sequence->computed + 1 - shape->window, 0) / shape->block_size : 0;
        for (int block = first; block < CEIL_DIV(context_lengths[count], shape->block_size); block++)
            blocks[sequence->table_start + block] = run->blocks[sequence->table_start + block];
        count++;
    }
    int32_t *visible = run->how.span ? rig_host(rig, query_starts[count] * sizeof *visible) : NULL;
    for (int i = 0; visible && i < count; i++)
        for (int row = query_starts[i]; row < query_starts[i + 1]; row++)
            visible[row] =
                last_visible(run, context_lengths[i] - (query_starts[i + 1] - row), context_lengths[i]);
    return (attention_batch){.token_count = query_starts[count],
                             .sequence_count = count,
                             .query_starts = query_starts,
                             .context_lengths = context_lengths,
                             .table_starts = table_starts,
                             .blocks = blocks,
                             .last_visible = visible,
                             .shares_prefixes = run->how.shared > 0};
}

static const float *launch(ops_rig *rig, const attention_run *run, const attention_batch *batch,
                           const int *owners)
{
    attention_args args = run->args;
    size_t tokens = (size_t)batch->token_count;
    size_t angle_width = 2 * (size_t)args.rope_pair_count;
    float *qkv = rig_random(rig, tokens * run->row_width, 1, DTYPE_F32);
    float *angles = rig_host(rig, tokens * angle_width * sizeof *angles);
    float *scales = rig_host(rig, tokens * sizeof *scales);
    for (int i = 0; i < batch->sequence_count; i++) {
        const sequence_state *sequence = &run->sequences[owners[i]];
        size_t source = (size_t)sequence->start + sequence->computed;
        size_t row = (size_t)batch->query_starts[i];
        size_t count = sequence->length ? batch->query_starts[i + 1] - row : 0;
        for (size_t j = 0; j < count; j++)
            scales[row + j] = query_scale(run, sequence->computed + (int)j);
        memcpy(qkv + row * run->row_width, run->qkv + source * run->row_width,
               count * run->row_width * sizeof *qkv);
        memcpy(angles + row * angle_width, run->angles + source * angle_width,
               count * angle_width * sizeof *angles);
    }
    size_t plan_bytes =
        rig->ops->attention_plan_bytes(rig->dev, &args.shape, batch->token_count, batch->sequence_count);
    char *plan = rig_host(rig, plan_bytes + 1);
    plan[plan_bytes] = 'x';
    rig->ops->attention_plan(rig->dev, &args.shape, batch, plan);
    rig_expect(rig, plan[plan_bytes] == 'x', "the plan overran its %zu bytes", plan_bytes);

    size_t sequence_bytes = (size_t)batch->sequence_count * sizeof(int32_t);
    size_t output_count = tokens * args.shape.head_count * args.shape.head_size;
    dtype type = run->activation_type;
    args.plan = rig_put(rig, plan, plan_bytes);
    args.batch = *batch;
    args.batch.query_starts = rig_put(rig, batch->query_starts, sequence_bytes + sizeof(int32_t));
    args.batch.context_lengths = rig_put(rig, batch->context_lengths, sequence_bytes);
    args.batch.table_starts = rig_put(rig, batch->table_starts, sequence_bytes);
    args.batch.blocks = rig_put(rig, batch->blocks, (size_t)(run->block_count + 1) * sizeof(int32_t));
    if (batch->last_visible)
        args.batch.last_visible = rig_put(rig, batch->last_visible, tokens * sizeof(int32_t));
    args.query_scales = run->how.scales_queries ? rig_put(rig, scales, tokens * sizeof *scales) : NULL;
    args.qkv = (activations){rig_put_floats(rig, qkv, tokens * run->row_width, type), type};
    args.rope_table = angle_width ? rig_put(rig, angles, tokens * angle_width * sizeof *angles) : NULL;
    args.output = (activations){rig_filled(rig, output_count * dtype_bytes(type), RIG_POISON), type};
    rig->ops->attention(rig->dev, &args);
    return rig_get_floats(rig, args.output.data, output_count, type);
}

static void check_step(ops_rig *rig, attention_run *run, const char *name, const int *counts)
{
    const attention_shape *shape = &run->args.shape;
    rig_level level = rig_begin(
        rig,
        "%s step, %s, %s cache, %d/%d heads of %d, window %d, blocks of %d, %d pairs, norms %d, cap %g, "
        "sinks %d, spans of %d, %d sequences from %d+%d",
        name, dtype_name(run->activation_type), dtype_name(shape->cache_type), shape->head_count,
        shape->kv_head_count, shape->head_size, shape->window, shape->block_size, run->spec->rope_pair_count,
        run->spec->has_norms, run->spec->soft_cap, run->sinks != NULL, run->how.span, run->sequence_count,
        run->spec->sequences->history, run->spec->sequences->added);
    int owners[MAX_SEQUENCES] = {0};
    attention_batch batch = build_batch(rig, run, counts, owners);
    batch.independent = strcmp(name, "independent") == 0;
    const float *output = batch.token_count ? launch(rig, run, &batch, owners) : NULL;
    if (output)
        run->first_row_hash = hash_floats(output, (size_t)shape->head_count * shape->head_size);
    double budget =
        (rig->is_gpu ? GPU_REFERENCE_BUDGET : CPU_REFERENCE_BUDGET) / MAX(batch.sequence_count, 1);
    for (int i = 0; output && i < batch.sequence_count; i++) {
        sequence_state *sequence = &run->sequences[owners[i]];
        int count = counts[owners[i]];
        double work = (double)count * batch.context_lengths[i] * shape->head_count * shape->head_size;
        uint64_t stride = (uint64_t)(work / budget) + 1;
        for (int index = 0; index < count * shape->head_count; index++, output += shape->head_size) {
            int position = sequence->computed + index / shape->head_count;
            if (sequence->length && hash_mix(0, (uint64_t)index) % stride == 0)
                check_head(rig, run, sequence, position,
                           last_visible(run, position, batch.context_lengths[i]), index % shape->head_count,
                           output);
            for (int element = 0; element < shape->head_size; element++)
                rig_expect_near(rig, output[element], 0, sequence->length ? 1.05 : 0, position, element);
        }
        sequence->computed += sequence->length ? count : 0;
    }
    rig_end(rig, level);
}

/* Gives each sequence its positions, and its blocks in a random order. Returns the number of positions. */
static int lay_out(ops_rig *rig, attention_run *run)
{
    int position_count = 0;
    for (const sequence_spec *spec = run->spec->sequences; spec->added; spec++) {
        int length = spec->history < 0 ? 0 : spec->history + spec->added + DECODE_STEPS;
        run->sequences[run->sequence_count++] = (sequence_state){position_count, length, 0, run->block_count};
        position_count += length;
        run->block_count += CEIL_DIV(length, run->args.shape.block_size);
    }
    run->blocks = rig_host(rig, (size_t)run->block_count * sizeof *run->blocks);
    for (int i = 0; i < run->block_count; i++) {
        uint32_t other = rig_draw(rig, (uint32_t)i + 1);
        run->blocks[i] = run->blocks[other];
        run->blocks[other] = i + 1;
    }
    return position_count;
}

static void share_prefixes(attention_run *run, float *qkv, float *angles)
{
    size_t shared = (size_t)run->how.shared;
    size_t angle_width = 2 * (size_t)run->spec->rope_pair_count;
    for (int i = 1; i < run->sequence_count; i++) {
        sequence_state *sequence = &run->sequences[i];
        if (run->spec->sequences[i].history < run->how.shared)
            continue;
        memcpy(qkv + sequence->start * run->row_width, qkv, shared * run->row_width * sizeof *qkv);
        memcpy(angles + sequence->start * angle_width, angles, shared * angle_width * sizeof *angles);
        memcpy(run->blocks + sequence->table_start, run->blocks,
               shared / run->args.shape.block_size * sizeof *run->blocks);
        sequence->computed = run->how.shared;
    }
}

static void prepare_run(ops_rig *rig, attention_run *run)
{
    attention_args *args = &run->args;
    const attention_shape *shape = &args->shape;
    size_t size = (size_t)shape->head_size;
    int position_count = lay_out(rig, run);
    int pairs = run->spec->rope_pair_count;
    run->row_width = (shape->head_count + 2 * (size_t)shape->kv_head_count) * size;
    float *qkv = rig_random(rig, position_count * run->row_width, 1,
                            shape->cache_type == DTYPE_FP8 ? DTYPE_FP8 : run->activation_type);
    float *angles = rig_random(rig, (size_t)position_count * 2 * pairs, 3, DTYPE_F32);
    for (int i = 0; i < position_count * pairs; i++) {
        float *cosine = angles + i / pairs * 2 * pairs + i % pairs;
        cosine[pairs] = sinf(*cosine);
        *cosine = cosf(*cosine);
    }
    share_prefixes(run, qkv, angles);
    run->qkv = qkv;
    run->angles = angles;
    norm_kind kind = run->spec->has_norms ? NORM_RMS : NORM_NONE;
    run->query_norm = rig_put_norm(rig, kind, shape->head_size, false);
    rig_norm key_norm = rig_put_norm(rig, kind, shape->head_size, false);
    run->keys = rig_host(rig, (size_t)position_count * shape->kv_head_count * size * sizeof *run->keys);
    for (int i = 0; i < position_count * shape->kv_head_count; i++)
        prepare_head(run, &key_norm.host, i / shape->kv_head_count,
                     shape->head_count + i % shape->kv_head_count, run->keys + i * size);

    args->query_norm = run->query_norm.device;
    args->key_norm = key_norm.device;
    args->rope_pair_count = pairs;
    /* Scores deviate by about 2, so that a few positions matter even in a long context. */
    args->scale = (run->spec->has_norms ? 2.0f : 6.0f) / sqrtf((float)size);
    args->soft_cap = run->spec->soft_cap;
    args->block_stride_bytes =
        2 * size * shape->kv_head_count * shape->block_size * dtype_bytes(shape->cache_type) +
        OTHER_LAYER_BYTES;
    args->cache = rig_filled(rig, (run->block_count + 1) * args->block_stride_bytes, RIG_POISON);
    args->scratch = rig_filled(rig, rig->ops->attention_scratch_bytes(rig->dev, shape), 0);
}

/* Returns a hash of the first sequence's last output. */
static uint64_t check_variant(ops_rig *rig, const attention_case *spec, attention_variant how)
{
    attention_run run = {.spec = spec, .how = how, .args.shape = spec->shape};
    run.args.shape.cache_type = how.fp8_cache ? DTYPE_FP8 : how.type;
    if (!rig->ops->activation_type(how.type, &run.activation_type, NULL) ||
        !rig->ops->check_attention(&run.args.shape, NULL))
        return 0;
    rig_level level = rig_begin(rig, "preparing heads of %d", spec->shape.head_size);
    prepare_run(rig, &run);
    if (how.has_sinks) {
        run.sinks = rig_random(rig, (size_t)spec->shape.head_count, 8, DTYPE_F32);
        run.args.sinks = rig_put(rig, run.sinks, spec->shape.head_count * sizeof *run.sinks);
    }
    int counts[MAX_SEQUENCES] = {0};
    for (int i = 0; i < run.sequence_count; i++)
        counts[i] = spec->sequences[i].history - run.sequences[i].computed;
    check_step(rig, &run, "history", counts);
    for (int i = 0; i < run.sequence_count; i++)
        counts[i] = spec->sequences[i].added;
    check_step(rig, &run, how.independent ? "independent" : "mixed", counts);
    for (int i = 0; i < run.sequence_count; i++)
        counts[i] = 1;
    for (int step = 0; step < DECODE_STEPS; step++)
        check_step(rig, &run, step == 1 ? "decode" : "independent", counts);

    size_t stride = run.args.block_stride_bytes;
    const unsigned char *cache = rig_get(rig, run.args.cache, (run.block_count + 1) * stride);
    for (int block = 0; block <= run.block_count; block++)
        for (size_t i = block == 0 ? 0 : stride - OTHER_LAYER_BYTES; i < stride; i++)
            if (cache[block * stride + i] != RIG_POISON)
                rig_expect(rig, false, "byte %zu of block %d is not this layer's to write", i, block);
    rig_end(rig, level);
    return run.first_row_hash;
}

static uint64_t check_case(ops_rig *rig, const attention_case *spec, dtype type)
{
    return check_variant(rig, spec, (attention_variant){.type = type});
}

/* One context, reached in two ways: alone it is split among the threads, and among others it is not. */
static void check_batch_invariance(ops_rig *rig, dtype type)
{
    static const sequence_spec alone[] = {{520, 1}, {0, 0}};
    static const sequence_spec among_others[] = {{77, 444}, {-1, 1}, {-1, 1}, {-1, 1},
                                                 {-1, 1},   {-1, 1}, {0, 0}};
    attention_case spec = {{4, 2, 16, 300, .block_size = 16}, 8, true, 0, alone};
    uint64_t draws = rig->draws;
    uint64_t expected = check_case(rig, &spec, type);
    rig->draws = draws;
    spec.sequences = among_others;
    rig_expect(rig, check_case(rig, &spec, type) == expected, "the output depends on the batch");
}

static void awkward_cases(ops_rig *rig)
{
    static const sequence_spec mixed[] = {{0, 1}, {15, 1}, {17, 37}, {0, 70}, {63, 2}, {-1, 1}, {0, 0}};
    static const sequence_spec across_segments[] = {{250, 9}, {-1, 1}, {0, 0}};
    static const sequence_spec windowed[] = {{270, 3}, {3, 45}, {0, 0}};
    static const attention_case cases[] = {
        {{3, 1, 64, 0, .block_size = 16}, 32, false, 0, mixed},
        {{2, 2, 16, 0, .block_size = 32}, 0, false, 0, mixed},
        {{4, 2, 32, 21, .block_size = 16}, 8, true, 3, mixed},
        {{7, 1, 6, 5, .block_size = 1}, 3, true, 0, mixed},
        {{2, 1, 20, 1, .block_size = 4}, 5, false, 0, mixed},
        {{2, 1, 21, 0, .block_size = 16}, 5, false, 0, mixed},
        {{1, 1, 80, 0, .block_size = 128}, 40, true, 0, mixed},
        {{17, 1, 16, 0, .block_size = 16}, 8, false, 0, mixed},
        {{2, 1, 16, 0, .block_size = 16}, 8, false, 0, across_segments},
        {{5, 1, 16, 40, .block_size = 16}, 8, false, 2, windowed},
    };
    for (dtype type = DTYPE_F32; type <= DTYPE_F16; type++)
        for (size_t i = 0; i < COUNT_OF(cases); i++)
            check_case(rig, &cases[i], type);
    for (dtype type = DTYPE_F32; rig->deterministic && type <= DTYPE_BF16; type++)
        check_batch_invariance(rig, type);
}

static void real_cases(ops_rig *rig)
{
    static const sequence_spec alone[] = {{4997, 1}, {0, 0}};
    static const sequence_spec long_mixed[] = {{4000, 1}, {1300, 700}, {0, 513}, {127, 1},
                                               {2047, 4}, {-1, 1},     {-1, 1},  {0, 0}};
    static const sequence_spec medium[] = {{1500, 1}, {300, 200}, {0, 129}, {31, 1}, {-1, 1}, {0, 0}};
    sequence_spec many[MAX_SEQUENCES] = {0};
    for (int i = 0; i < MAX_SEQUENCES - 1; i++)
        many[i] = (sequence_spec){i < 64 ? (int)rig_draw(rig, 300) : -1, 1};
    const attention_case cases[] = {
        {{32, 8, 128, 0, .block_size = 16}, 64, false, 0, alone},
        {{32, 8, 128, 0, .block_size = 16}, 64, false, 0, long_mixed},
        {{32, 8, 128, 0, .block_size = 16}, 64, true, 0, many},
        {{32, 8, 128, 1000, .block_size = 64}, 64, false, 0, long_mixed},
        {{32, 4, 128, 0, .block_size = 32}, 64, true, 0, medium},
        {{28, 4, 128, 0, .block_size = 16}, 64, false, 0, medium},
        {{9, 3, 64, 0, .block_size = 16}, 32, false, 0, long_mixed},
        {{14, 2, 64, 0, .block_size = 16}, 32, false, 0, many},
        {{12, 12, 64, 0, .block_size = 16}, 0, false, 0, medium},
        {{8, 8, 96, 511, .block_size = 16}, 48, false, 0, medium},
        {{24, 8, 128, 0, .block_size = 256}, 48, false, 0, medium},
        {{8, 4, 256, 0, .block_size = 16}, 128, false, 4, medium},
        {{4, 1, 256, 512, .block_size = 16}, 128, true, 0, alone},
        {{4, 1, 256, 512, .block_size = 16}, 128, true, 0, medium},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check_case(rig, &cases[i], DTYPE_BF16);
        if (cases[i].sequences == medium)
            check_case(rig, &cases[i], DTYPE_F16);
    }
}

/* Sinks, an FP8 cache, and both; then chunks and scaled queries. */
static void variant_cases(ops_rig *rig)
{
    static const sequence_spec mixed[] = {{0, 1}, {15, 1}, {17, 37}, {63, 2}, {-1, 1}, {0, 0}};
    static const sequence_spec across_segments[] = {{260, 2}, {0, 0}};
    static const sequence_spec long_mixed[] = {{4000, 1}, {900, 300}, {0, 129}, {2047, 4}, {-1, 1}, {0, 0}};
    static const attention_case cases[] = {
        {{2, 1, 64, 0, .block_size = 16}, 0, false, 0, mixed},
        {{4, 2, 32, 21, .block_size = 16}, 16, true, 0, mixed},
        {{3, 1, 6, 5, .block_size = 1}, 0, false, 0, mixed},
        {{2, 1, 16, 0, .block_size = 16}, 0, false, 0, across_segments},
        /* The rest are for the GPU. */
        {{32, 8, 128, 0, .block_size = 16}, 0, false, 0, long_mixed},
        {{32, 4, 128, 0, .block_size = 32}, 64, true, 0, long_mixed},
        {{64, 8, 64, 128, .block_size = 16}, 32, false, 0, long_mixed},
        {{8, 4, 256, 0, .block_size = 16}, 0, false, 4, mixed},
        {{6, 2, 80, 500, .block_size = 64}, 40, false, 3, long_mixed},
    };
    for (size_t i = 0; i < (rig->is_gpu ? COUNT_OF(cases) : 4); i++) {
        dtype type = i % 4 == 3 ? DTYPE_F16 : DTYPE_BF16;
        check_variant(rig, &cases[i], (attention_variant){.type = type, .has_sinks = true});
        check_variant(rig, &cases[i],
                      (attention_variant){.type = type, .fp8_cache = true, .has_sinks = i % 2});
    }
    attention_case chunked = {{10, 2, 16, 24, .block_size = 16, .chunked = true}, 8, true, 0, mixed};
    check_variant(rig, &chunked, (attention_variant){.type = DTYPE_BF16, .scales_queries = true});
}

/* A few tokens for each of a few sequences, as when drafts are verified. */
static void short_run_cases(ops_rig *rig)
{
    static const sequence_spec few[] = {{30, 5}, {0, 9}, {-1, 1}, {0, 0}};
    static const sequence_spec alone[] = {{2047, 5}, {0, 0}};
    static const sequence_spec uneven[] = {{766, 9}, {15, 4}, {300, 1}, {0, 0}};
    static const attention_case cases[] = {
        {{7, 1, 16, 21, .block_size = 16}, 8, true, 0, few},
        /* The rest are for the GPU. */
        {{32, 8, 128, 0, .block_size = 16}, 64, false, 0, alone},
        {{32, 4, 128, 0, .block_size = 32}, 64, true, 0, uneven},
        {{28, 4, 64, 500, .block_size = 16}, 32, false, 3, uneven},
        {{16, 2, 256, 0, .block_size = 16}, 32, true, 0, alone},
    };
    for (size_t i = 0; i < (rig->is_gpu ? COUNT_OF(cases) : 1); i++) {
        check_variant(rig, &cases[i], (attention_variant){.type = DTYPE_BF16});
        check_variant(
            rig, &cases[i],
            (attention_variant){
                .type = DTYPE_BF16, .has_sinks = i % 2, .independent = true, .span = i == 2 ? 30 : 0});
        check_variant(rig, &cases[i],
                      (attention_variant){.type = DTYPE_F16, .fp8_cache = true, .independent = true});
    }
}

/* Images within a prompt, and whole sequences as encoders have them. */
static void span_cases(ops_rig *rig)
{
    static const sequence_spec mixed[] = {{0, 1}, {3, 7}, {17, 37}, {0, 140}, {-1, 1}, {0, 0}};
    static const sequence_spec tiles[] = {{0, 1024}, {0, 729}, {0, 5}, {0, 0}};
    static const attention_case cases[] = {
        {{2, 2, 32, 0, .block_size = 16}, 0, false, 0, mixed},
        {{4, 2, 72, 21, .block_size = 16}, 16, true, 0, mixed},
        /* The rest are for the GPU. */
        {{12, 12, 64, 0, .block_size = 16}, 0, false, 0, tiles},
        {{16, 16, 80, 0, .block_size = 64}, 40, false, 0, tiles},
        {{8, 4, 256, 512, .block_size = 16}, 128, true, 0, tiles},
    };
    for (size_t i = 0; i < (rig->is_gpu ? COUNT_OF(cases) : 2); i++) {
        check_variant(rig, &cases[i], (attention_variant){.type = DTYPE_BF16, .span = 30});
        check_variant(rig, &cases[i], (attention_variant){.type = DTYPE_F16, .span = 4096});
    }
}

/* Sequences that decode from one prefix, among others that do not. */
static void prefix_cases(ops_rig *rig)
{
    /* On a GPU, enough of both for each half of them to cascade. */
    int shared = rig->is_gpu ? 576 : 288;
    int kv_heads = rig->is_gpu ? 24 : 8;
    int count = rig->is_gpu ? MAX_SEQUENCES - 1 : 7;
    sequence_spec sharing[MAX_SEQUENCES] = {0};
    for (int i = 0; i < count; i++)
        sharing[i] = (sequence_spec){shared + (int)rig_draw(rig, 20), 1};
    sharing[1].history = shared;
    sharing[2].history += rig->is_gpu ? 2000 : 0;
    sharing[count / 2].history = 40;
    sharing[count - 2].added = 9;
    sharing[count - 1].history = -1;
    attention_case spec = {
        {5 * kv_heads, kv_heads, rig->is_gpu ? 32 : 8, 0, .block_size = 16}, 4, false, 0, sharing};
    check_variant(rig, &spec, (attention_variant){.type = DTYPE_BF16, .has_sinks = true, .shared = shared});
    if (rig->is_gpu)
        check_variant(rig, &spec,
                      (attention_variant){.type = DTYPE_F16, .fp8_cache = true, .shared = shared});
}

static void test_shared_prefixes(void **state)
{
    (void)state;
    rig_run(prefix_cases);
}

static void test_short_runs(void **state)
{
    (void)state;
    rig_run(short_run_cases);
}

static void test_spans_that_attend_both_ways(void **state)
{
    (void)state;
    rig_run(span_cases);
}

static void test_sinks_and_the_fp8_cache(void **state)
{
    (void)state;
    rig_run(variant_cases);
}

static void test_awkward_sizes(void **state)
{
    (void)state;
    rig_run(awkward_cases);
}

static void test_real_shapes(void **state)
{
    (void)state;
    rig_run_on_gpu(real_cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_awkward_sizes),           cmocka_unit_test(test_short_runs),
        cmocka_unit_test(test_sinks_and_the_fp8_cache), cmocka_unit_test(test_spans_that_attend_both_ways),
        cmocka_unit_test(test_shared_prefixes),         cmocka_unit_test(test_real_shapes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
