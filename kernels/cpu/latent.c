/* Latent attention in its absorbed form: each head's query goes up into the latent space, ordinary attention
 * runs there with one key head, and each head's result goes up into its values. */
#include <string.h>

#include "kernels/cpu/panels.h"

enum {
    WORK_ALIGNMENT = 64
};

typedef struct {
    const kernel_set *kernels;
    const latent_args *args;
    float *rows;     /* as attention takes them */
    float *attended; /* as it gives them */
    float *inputs;   /* of the heads' products: [head][token][element] */
    float *outputs;  /* the same */
    matrix *weights;
    linear_args *products;
    char *packed;
    size_t bytes;
} latent_job;

static void *take(latent_job *job, size_t bytes)
{
    char *piece = job->args->work ? (char *)job->args->work + job->bytes : NULL;
    job->bytes += ROUND_UP(bytes, WORK_ALIGNMENT);
    return piece;
}

static latent_job lay_out(const device *dev, const latent_args *args)
{
    latent_job job = {.kernels = dev->kernels, .args = args};
    const attention_shape *shape = &args->shape;
    int tokens = args->batch.token_count;
    size_t heads = (size_t)shape->head_count;
    size_t widest = (size_t)MAX(shape->latent_size, MAX(args->key_up->columns, args->value_up->rows));
    job.rows = take(&job, tokens * (heads + 2) * shape->head_size * sizeof(float));
    job.attended = take(&job, tokens * heads * shape->latent_size * sizeof(float));
    job.inputs = take(&job, tokens * heads * widest * sizeof(float));
    job.outputs = take(&job, tokens * heads * widest * sizeof(float));
    job.weights = take(&job, heads * sizeof(matrix));
    job.products = take(&job, heads * sizeof(linear_args));
    size_t keys = cpu_linear_scratch_bytes(dev, args->key_up, tokens);
    size_t values = cpu_linear_scratch_bytes(dev, args->value_up, tokens);
    job.packed = take(&job, heads * MAX(keys, values));
    return job;
}

size_t cpu_latent_work_bytes(const device *dev, const latent_args *args)
{
    latent_args sizes = *args;
    sizes.work = NULL;
    return lay_out(dev, &sizes).bytes;
}

/* Heads that lie `stride` apart in rows of `row_heads`. */
typedef struct {
    float *data;
    size_t stride;
    size_t row_heads;
} head_rows;

static float *head_at(head_rows rows, size_t token, size_t head)
{
    return rows.data + (token * rows.row_heads + head) * rows.stride;
}

static void multiply_heads(device *dev, const latent_job *job, const matrix *weight, head_rows input,
                           head_rows output)
{
    size_t tokens = (size_t)job->args->batch.token_count;
    for (size_t head = 0; head < (size_t)weight->expert_count; head++) {
        float *inputs = job->inputs + head * tokens * weight->columns;
        for (size_t token = 0; token < tokens; token++)
            memcpy(inputs + token * weight->columns, head_at(input, token, head),
                   weight->columns * sizeof(float));
        job->weights[head] = *weight;
        job->weights[head].data = (char *)weight->data + head * expert_bytes(dev, weight);
        job->products[head] = (linear_args){
            .row_count = (int)tokens,
            .input = {inputs, DTYPE_F32},
            .weight = &job->weights[head],
            .scale = 1,
            .output = {job->outputs + head * tokens * weight->rows, DTYPE_F32},
            .scratch = job->packed + head * cpu_linear_scratch_bytes(dev, weight, (int)tokens),
        };
    }
    cpu_run_products(dev, job->products, weight->expert_count, false);
    for (size_t head = 0; head < (size_t)weight->expert_count; head++)
        for (size_t token = 0; token < tokens; token++)
            memcpy(head_at(output, token, head), job->outputs + (head * tokens + token) * weight->rows,
                   weight->rows * sizeof(float));
}

/* Makes the key, and the rotated end of each query. */
static void prepare_token(const void *context, int token, int thread)
{
    (void)thread;
    const latent_job *job = context;
    const latent_args *args = job->args;
    const attention_shape *shape = &args->shape;
    size_t rotated = (size_t)(shape->head_size - shape->latent_size);
    head_rows queries = {args->queries.data, args->key_up->columns + rotated, shape->head_count};
    head_rows rows = {job->rows, shape->head_size, shape->head_count + 2};
    const float *latent = (const float *)args->latents.data + (size_t)token * shape->head_size;
    job->kernels->normalize(&args->latent_norm, latent, shape->latent_size, false,
                            head_at(rows, token, shape->head_count));
    for (int head = 0; head <= shape->head_count; head++) {
        float *target = head_at(rows, token, head) + shape->latent_size;
        const float *source = head < shape->head_count ? head_at(queries, token, head) + args->key_up->columns
                                                       : latent + shape->latent_size;
        memcpy(target, source, rotated * sizeof *target);
        job->kernels->rotate(target, args->rope_table + token * rotated, (int)rotated / 2);
    }
}

void cpu_latent_attention(device *dev, const latent_args *args)
{
    const latent_job job = lay_out(dev, args);
    const attention_shape *shape = &args->shape;
    size_t heads = (size_t)shape->head_count;
    size_t query_size = (size_t)args->key_up->columns + shape->head_size - shape->latent_size;
    thread_pool_run(dev->pool, prepare_token, &job, args->batch.token_count);
    multiply_heads(dev, &job, args->key_up, (head_rows){args->queries.data, query_size, heads},
                   (head_rows){job.rows, shape->head_size, heads + 2});
    cpu_attention(dev, &(attention_args){
                           .shape = *shape,
                           .batch = args->batch,
                           .plan = args->plan,
                           .qkv = {job.rows, DTYPE_F32},
                           .scale = args->scale,
                           .cache = args->cache,
                           .block_stride_bytes = args->block_stride_bytes,
                           .output = {job.attended, DTYPE_F32},
                           .scratch = args->scratch,
                       });
    multiply_heads(dev, &job, args->value_up, (head_rows){job.attended, shape->latent_size, heads},
                   (head_rows){args->output.data, args->value_up->rows, heads});
}
