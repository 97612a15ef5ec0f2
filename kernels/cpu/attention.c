/* Plans attention and shares it out among the threads.
 *
 * A piece is a few consecutive tokens of one sequence, and a task is a piece for one key head. The context is
 * always summed in segments that start at fixed positions and are merged in order. So when a step has too few
 * tasks, and each segment becomes a task of its own, the result is the same to the bit. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/device.h"

enum {
    PIECE_ROWS = 96, /* tokens times the query heads that share a key head */
    MAX_SPLIT_TASKS = 2048,
    ENOUGH_TASKS_PER_THREAD = 4,
    LINE_FLOATS = 16
};

typedef struct {
    int32_t sequence;
    int32_t first_row; /* of the batch */
    int32_t token_count;
    int32_t position; /* of the first token, or -1 for padding */
    int32_t start;    /* the positions that some token of the piece sees */
    int32_t end;
    int32_t first_segment; /* in a split plan, how many segments the earlier pieces have */
} piece;

typedef struct {
    int32_t piece_count;
    int32_t segment_count; /* of all the pieces; 0 unless the plan is split, and then each is one token */
    piece pieces[];
} work_plan;

typedef struct {
    const device *dev;
    const attention_args *args;
    const work_plan *plan;
} attention_job;

/* One thread's part of the scratch. */
typedef struct {
    attention_tile tile;
    float *queries;
    softmax_state segment;
    softmax_state total;
} workspace;

bool cpu_check_attention(const attention_shape *shape, stk_error *err)
{
    if (shape->kv_head_count < 1 || shape->head_count < 1 || shape->head_count % shape->kv_head_count != 0)
        return FAIL(err, STK_UNSUPPORTED, "%d query heads are not a multiple of %d key heads",
                    shape->head_count, shape->kv_head_count);
    if (shape->head_size < 1 || shape->head_size > MAX_HEAD_SIZE)
        return FAIL(err, STK_UNSUPPORTED, "the head size is %d; the CPU takes 1 to %d", shape->head_size,
                    MAX_HEAD_SIZE);
    if (shape->block_size < 1 || (shape->block_size & (shape->block_size - 1)) != 0)
        return FAIL(err, STK_INVALID, "--block-size is %d; give a power of two", shape->block_size);
    return true;
}

/* ---- Sizes ---- */

static int group_size(const attention_shape *shape)
{
    return shape->head_count / shape->kv_head_count;
}

static int piece_tokens(const attention_shape *shape)
{
    return MAX(PIECE_ROWS / group_size(shape), 1);
}

static int padded_size(const attention_shape *shape)
{
    return ROUND_UP(shape->head_size, HEAD_ALIGNMENT);
}

static size_t state_floats(const attention_shape *shape, int row_count)
{
    return (size_t)row_count * padded_size(shape) + ROUND_UP(2 * (size_t)row_count, LINE_FLOATS);
}

static softmax_state state_at(float *memory, const attention_shape *shape, int row_count)
{
    float *maxima = memory + (size_t)row_count * padded_size(shape);
    return (softmax_state){.values = memory, .maxima = maxima, .sums = maxima + row_count};
}

static size_t stage_floats(const attention_shape *shape)
{
    return (size_t)MAX(STAGE_POSITIONS, SEGMENT_POSITIONS / 2) * padded_size(shape);
}

static size_t workspace_floats(const attention_shape *shape)
{
    int row_count = piece_tokens(shape) * group_size(shape);
    return 2 * stage_floats(shape) + (size_t)row_count * (padded_size(shape) + STAGE_POSITIONS) +
           2 * state_floats(shape, row_count);
}

size_t cpu_attention_scratch_bytes(const device *dev, const attention_shape *shape)
{
    size_t split_floats = MAX_SPLIT_TASKS * state_floats(shape, group_size(shape));
    return (dev->thread_count * workspace_floats(shape) + split_floats) * sizeof(float);
}

static workspace open_workspace(const attention_job *job, int thread)
{
    const attention_shape *shape = &job->args->shape;
    int row_count = piece_tokens(shape) * group_size(shape);
    size_t padded = (size_t)padded_size(shape);
    workspace space = {
        .tile = {.args = job->args, .group_size = group_size(shape), .padded_size = (int)padded}};
    space.tile.keys = (float *)job->args->scratch + thread * workspace_floats(shape);
    space.tile.values = space.tile.keys + stage_floats(shape);
    space.tile.scores = space.tile.values + stage_floats(shape);
    space.queries = space.tile.scores + (size_t)row_count * STAGE_POSITIONS;
    float *states = space.queries + row_count * padded;
    space.segment = state_at(states, shape, row_count);
    space.total = state_at(states + state_floats(shape, row_count), shape, row_count);
    return space;
}

/* Where a split plan keeps one segment's result for one key head. */
static softmax_state split_state(const attention_job *job, int segment, int kv_head)
{
    const attention_shape *shape = &job->args->shape;
    float *states = (float *)job->args->scratch + job->dev->thread_count * workspace_floats(shape);
    size_t index = (size_t)segment * shape->kv_head_count + kv_head;
    return state_at(states + index * state_floats(shape, group_size(shape)), shape, group_size(shape));
}

/* ---- The plan ---- */

static int segment_count(const piece *work)
{
    return CEIL_DIV(work->end, SEGMENT_POSITIONS) - work->start / SEGMENT_POSITIONS;
}

size_t cpu_attention_plan_bytes(const device *dev, const attention_shape *shape, int token_count,
                                int sequence_count)
{
    (void)dev;
    return sizeof(work_plan) + ((size_t)token_count / piece_tokens(shape) + sequence_count) * sizeof(piece);
}

void cpu_attention_plan(const device *dev, const attention_shape *shape, const attention_batch *batch,
                        void *plan)
{
    work_plan *out = plan;
    int piece_count = 0;
    int64_t segments = 0;
    for (int sequence = 0; sequence < batch->sequence_count; sequence++) {
        int first_row = batch->query_starts[sequence];
        int token_count = batch->query_starts[sequence + 1] - first_row;
        /* The last tokens see the most, so they go first. */
        for (int index = CEIL_DIV(token_count, piece_tokens(shape)) - 1; index >= 0; index--) {
            int offset = index * piece_tokens(shape);
            piece *work = &out->pieces[piece_count++];
            *work = (piece){.sequence = sequence,
                            .first_row = first_row + offset,
                            .token_count = MIN(piece_tokens(shape), token_count - offset),
                            .position = batch->context_lengths[sequence] - token_count + offset,
                            .first_segment = (int32_t)segments};
            work->start = first_visible(shape, work->position);
            work->end = batch->last_visible && work->position >= 0
                            ? batch->last_visible[work->first_row + work->token_count - 1] + 1
                            : work->position + work->token_count;
            segments += segment_count(work);
        }
    }
    bool split = dev->thread_count > 1 && piece_count == batch->token_count && segments > piece_count &&
                 piece_count * shape->kv_head_count < dev->thread_count * ENOUGH_TASKS_PER_THREAD &&
                 segments * shape->kv_head_count <= MAX_SPLIT_TASKS;
    out->piece_count = piece_count;
    out->segment_count = split ? (int32_t)segments : 0;
}

/* ---- Rotation and the cache ---- */

static void rope_row(const void *context, int token, int thread)
{
    (void)thread;
    const rope_table_args *args = context;
    float *cosines = args->output + (size_t)token * 2 * args->pair_count;
    for (int pair = 0; pair < args->pair_count; pair++) {
        int axis = args->pair_axes ? args->pair_axes[pair] : 0;
        float angle = (float)args->positions[axis * args->token_count + token] * args->frequencies[pair];
        cosines[pair] = args->scale * cosf(angle);
        cosines[args->pair_count + pair] = args->scale * sinf(angle);
    }
}

void cpu_rope_table(device *dev, const rope_table_args *args)
{
    thread_pool_run(dev->pool, rope_row, args, args->token_count);
}

static const float *head_of(const attention_args *args, int row, int head)
{
    const attention_shape *shape = &args->shape;
    size_t heads_per_row = (size_t)shape->head_count + 2 * (size_t)shape->kv_head_count;
    return (const float *)args->qkv.data + (row * heads_per_row + head) * shape->head_size;
}

static void norm_and_rotate(const attention_job *job, const norm_weights *norm, int row, int head,
                            float *output)
{
    const attention_args *args = job->args;
    job->dev->kernels->normalize(norm, head_of(args, row, head), args->shape.head_size, false, output);
    if (args->rope_table)
        job->dev->kernels->rotate(output, args->rope_table + (size_t)row * 2 * args->rope_pair_count,
                                  args->rope_pair_count);
}

static void write_cache(const attention_job *job, const piece *work, int kv_head)
{
    const attention_args *args = job->args;
    const attention_shape *shape = &args->shape;
    const int32_t *blocks = args->batch.blocks + args->batch.table_starts[work->sequence];
    size_t bytes = dtype_bytes(shape->cache_type);
    for (int token = 0; work->position >= 0 && token < work->token_count; token++) {
        int row = work->first_row + token;
        int position = work->position + token;
        int offset = position % shape->block_size;
        char *keys = cache_head(args, blocks[position / shape->block_size], kv_head);
        char *values = keys + (size_t)(shape->block_size + offset) * shape->head_size * bytes;
        if (!shape->latent_size)
            dtype_convert(values, shape->cache_type,
                          head_of(args, row, shape->head_count + shape->kv_head_count + kv_head), DTYPE_F32,
                          (size_t)shape->head_size);

        float key[MAX_HEAD_SIZE];
        norm_and_rotate(job, &args->key_norm, row, shape->head_count + kv_head, key);
        if (shape->cache_type == DTYPE_F32) {
            for (int i = 0; i < shape->head_size; i++)
                ((float *)keys)[i * shape->block_size + offset] = key[i];
            continue;
        }
        uint16_t narrow[MAX_HEAD_SIZE];
        dtype_convert(narrow, shape->cache_type, key, DTYPE_F32, (size_t)shape->head_size);
        for (int i = 0; i < shape->head_size; i++) {
            if (shape->cache_type == DTYPE_FP8)
                keys[i * shape->block_size + offset] = ((const char *)narrow)[i];
            else
                ((uint16_t *)keys)[i * shape->block_size + offset] = narrow[i];
        }
    }
}

static void write_piece(const void *context, int task, int thread)
{
    (void)thread;
    const attention_job *job = context;
    for (int kv_head = 0; kv_head < job->args->shape.kv_head_count; kv_head++)
        write_cache(job, &job->plan->pieces[task], kv_head);
}

/* ---- Attending ---- */

static void load_queries(const attention_job *job, const piece *work, int kv_head, workspace *space)
{
    const attention_args *args = job->args;
    attention_tile *tile = &space->tile;
    tile->blocks = args->batch.blocks + args->batch.table_starts[work->sequence];
    tile->kv_head = kv_head;
    tile->row_count = work->token_count * tile->group_size;
    tile->query_position = work->position;
    tile->last_visible = args->batch.last_visible ? args->batch.last_visible + work->first_row : NULL;
    tile->query_scales = args->query_scales ? args->query_scales + work->first_row : NULL;
    tile->queries = space->queries;
    for (int row = 0; row < tile->row_count; row++)
        norm_and_rotate(job, &args->query_norm, work->first_row + row / tile->group_size,
                        kv_head * tile->group_size + row % tile->group_size,
                        space->queries + row * tile->padded_size);
}

static void clear_state(const softmax_state *state, int row_count, int padded)
{
    memset(state->values, 0, (size_t)row_count * padded * sizeof(float));
    for (int row = 0; row < row_count; row++) {
        state->maxima[row] = -INFINITY;
        state->sums[row] = 0;
    }
}

static attention_kernel *choose_kernel(const kernel_set *kernels, const attention_shape *shape)
{
    bool suits_unit = shape->cache_type == DTYPE_BF16 && shape->block_size >= kernels->lanes;
    return kernels->unit && suits_unit ? kernels->unit->attend : kernels->attend;
}

static void attend_segment(const attention_job *job, const piece *work, const attention_tile *tile,
                           int segment, const softmax_state *state)
{
    int start = (work->start / SEGMENT_POSITIONS + segment) * SEGMENT_POSITIONS;
    clear_state(state, tile->row_count, tile->padded_size);
    attention_kernel *attend = choose_kernel(job->dev->kernels, &job->args->shape);
    attend(tile, MAX(start, work->start), MIN(start + SEGMENT_POSITIONS, work->end), state);
}

static void merge_state(const kernel_set *kernels, const softmax_state *total, const softmax_state *part,
                        int row_count, int padded)
{
    for (int row = 0; row < row_count; row++) {
        if (part->sums[row] == 0)
            continue;
        float maximum = fmaxf(total->maxima[row], part->maxima[row]);
        float total_weight = expf(total->maxima[row] - maximum);
        float part_weight = expf(part->maxima[row] - maximum);
        total->maxima[row] = maximum;
        total->sums[row] = total->sums[row] * total_weight + part->sums[row] * part_weight;
        kernels->blend(total->values + row * padded, total_weight, part->values + row * padded, part_weight,
                       padded);
    }
}

static void write_output(const attention_job *job, const piece *work, int kv_head, const softmax_state *total)
{
    const attention_shape *shape = &job->args->shape;
    int group = group_size(shape);
    for (int row = 0; row < work->token_count * group; row++) {
        size_t head =
            (size_t)(work->first_row + row / group) * shape->head_count + kv_head * group + row % group;
        float *output = (float *)job->args->output.data + head * value_size(shape);
        memset(output, 0, (size_t)value_size(shape) * sizeof *output);
        if (work->position >= 0)
            job->dev->kernels->blend(output, 0, total->values + row * padded_size(shape),
                                     1 / total->sums[row], value_size(shape));
    }
}

/* Sums a piece's segments, which in a split plan are already there, and writes its output. */
static void attend_piece(const void *context, int task, int thread)
{
    const attention_job *job = context;
    int kv_head = task % job->args->shape.kv_head_count;
    const piece *work = &job->plan->pieces[task / job->args->shape.kv_head_count];
    bool split = job->plan->segment_count > 0;
    workspace space = open_workspace(job, thread);
    int row_count = work->token_count * space.tile.group_size;
    if (!split && work->position >= 0)
        load_queries(job, work, kv_head, &space);
    clear_state(&space.total, row_count, space.tile.padded_size);
    for (int row = 0; job->args->sinks && row < row_count; row++) {
        space.total.maxima[row] =
            job->args->sinks[kv_head * space.tile.group_size + row % space.tile.group_size];
        space.total.sums[row] = 1;
    }
    for (int segment = 0; segment < segment_count(work); segment++) {
        softmax_state part = split ? split_state(job, work->first_segment + segment, kv_head) : space.segment;
        if (!split)
            attend_segment(job, work, &space.tile, segment, &part);
        merge_state(job->dev->kernels, &space.total, &part, row_count, space.tile.padded_size);
    }
    write_output(job, work, kv_head, &space.total);
}

static void attend_split_segment(const void *context, int task, int thread)
{
    const attention_job *job = context;
    int kv_head = task % job->args->shape.kv_head_count;
    int segment = task / job->args->shape.kv_head_count;
    const piece *work = job->plan->pieces;
    while (segment >= work->first_segment + segment_count(work))
        work++;
    workspace space = open_workspace(job, thread);
    load_queries(job, work, kv_head, &space);
    softmax_state state = split_state(job, segment, kv_head);
    attend_segment(job, work, &space.tile, segment - work->first_segment, &state);
}

void cpu_attention(device *dev, const attention_args *args)
{
    const work_plan *plan = args->plan;
    attention_job job = {dev, args, plan};
    int kv_head_count = args->shape.kv_head_count;
    thread_pool_run(dev->pool, write_piece, &job, plan->piece_count);
    thread_pool_run(dev->pool, attend_split_segment, &job, plan->segment_count * kv_head_count);
    thread_pool_run(dev->pool, attend_piece, &job, plan->piece_count * kv_head_count);
}
