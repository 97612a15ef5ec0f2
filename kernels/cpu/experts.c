/* The experts op. Each row's choices are sorted by expert, so that an expert's weights are read once for all
 * of its rows. A row's results are added in the order of its choices, whatever the batch. */
#include <math.h>

#include "kernels/cpu/panels.h"

enum {
    TASK_ROWS = 16,
    SCRATCH_ALIGNMENT = 64
};

/* A pair is one row with one of its chosen experts. */
typedef struct {
    int32_t expert;
    int32_t place; /* among the pairs, once they are sorted by expert; NO_INDEX if its expert is elsewhere */
    float weight;
} choice;

typedef struct {
    const kernel_set *kernels;
    const experts_args *args;
    float *logits;
    choice *choices;    /* [row][rank] */
    int32_t *pair_rows; /* sorted, as are the next three */
    float *pair_weights;
    float *inner;
    float *results;
    int32_t *starts; /* of each expert's pairs, and the end of the last */
    matrix *weights; /* one for each expert in use */
    linear_args *products;
    char *packed;
    size_t bytes;
} experts_job;

static void *take(experts_job *job, size_t bytes)
{
    char *piece = job->args->scratch ? (char *)job->args->scratch + job->bytes : NULL;
    job->bytes += ROUND_UP(bytes, SCRATCH_ALIGNMENT);
    return piece;
}

/* Each expert in use may leave a tile nearly empty. */
static size_t grouped_scratch_bytes(const device *dev, const matrix *weight, int pairs)
{
    return MIN(pairs, weight->expert_count) * cpu_linear_scratch_bytes(dev, weight, 1) +
           cpu_linear_scratch_bytes(dev, weight, pairs);
}

static experts_job lay_out(const device *dev, const experts_args *args)
{
    experts_job job = {.kernels = dev->kernels, .args = args};
    size_t experts = (size_t)args->up->expert_count;
    int pairs = args->row_count * args->routing.chosen_count;
    job.logits = take(&job, sizeof(float) * args->row_count * args->router->rows);
    job.choices = take(&job, pairs * sizeof(choice));
    job.pair_rows = take(&job, pairs * sizeof(int32_t));
    job.pair_weights = take(&job, pairs * sizeof(float));
    job.inner = take(&job, (size_t)pairs * args->down->columns * sizeof(float));
    job.results = take(&job, (size_t)pairs * args->down->rows * sizeof(float));
    job.starts = take(&job, (experts + 1) * sizeof(int32_t));
    job.weights = take(&job, experts * sizeof(matrix));
    job.products = take(&job, experts * sizeof(linear_args));
    size_t up = grouped_scratch_bytes(dev, args->up, pairs);
    size_t down = grouped_scratch_bytes(dev, args->down, pairs);
    size_t router = cpu_linear_scratch_bytes(dev, args->router, args->row_count);
    job.packed = take(&job, MAX(MAX(up, down), router));
    return job;
}

size_t cpu_experts_scratch_bytes(const device *dev, const experts_args *args)
{
    experts_args sized = *args;
    sized.scratch = NULL;
    return lay_out(dev, &sized).bytes;
}

/* Finds the best of the merits and marks it as taken. One that is not a number ranks last. */
static int take_best(float *merits, int count)
{
    int best = 0;
    for (int i = 1; i < count; i++)
        if (merits[i] > merits[best] || isnan(merits[best]))
            best = i;
    merits[best] = NAN;
    return best;
}

static void keep_best_groups(const routing_rule *rule, float *merits, int expert_count)
{
    int size = expert_count / rule->group_count;
    float group_merits[MAX_EXPERT_GROUPS] = {0};
    for (int group = 0; group < rule->group_count; group++) {
        float first = -INFINITY;
        float second = -INFINITY;
        for (const float *merit = merits + group * size; merit < merits + (group + 1) * size; merit++) {
            second = fmaxf(second, fminf(first, *merit));
            first = fmaxf(first, *merit);
        }
        group_merits[group] = rule->group_terms == 2 ? first + second : first;
    }
    for (int i = 0; i < rule->chosen_groups; i++)
        take_best(group_merits, rule->group_count);
    for (int group = 0; group < rule->group_count; group++)
        for (int i = 0; i < size && !isnan(group_merits[group]); i++)
            merits[group * size + i] = -INFINITY;
}

static void route_row(const experts_job *job, int row)
{
    const routing_rule *rule = &job->args->routing;
    int count = job->args->router->rows;
    const float *logits = job->logits + (size_t)row * count;
    float scores[MAX_EXPERTS] = {0};
    float merits[MAX_EXPERTS] = {0};
    float total = 1;
    if (!rule->sigmoid)
        total = (float)job->kernels->exponentiate(logits, count, job->kernels->maximum(logits, count), 1,
                                                  -INFINITY, scores);
    for (int i = 0; i < count; i++) {
        scores[i] = rule->sigmoid ? 1 / (1 + expf(-logits[i])) : scores[i] / total;
        merits[i] = scores[i] + (rule->choice_bias ? rule->choice_bias[i] : 0);
        merits[i] = isnan(merits[i]) ? -INFINITY : merits[i];
    }
    if (rule->group_count)
        keep_best_groups(rule, merits, count);
    choice *choices = job->choices + (size_t)row * rule->chosen_count;
    float chosen_total = 0;
    for (int rank = 0; rank < rule->chosen_count; rank++) {
        choices[rank].expert = take_best(merits, count);
        chosen_total += scores[choices[rank].expert];
    }
    float scale = rule->renormalize ? rule->scale / (chosen_total + 1e-20f) : rule->scale;
    for (int rank = 0; rank < rule->chosen_count; rank++)
        choices[rank].weight = scale * scores[choices[rank].expert];
}

static void route_rows(const void *context, int task, int thread)
{
    (void)thread;
    const experts_job *job = context;
    for (int row = task * TASK_ROWS; row < MIN((task + 1) * TASK_ROWS, job->args->row_count); row++)
        route_row(job, row);
}

static void sort_pairs(const experts_job *job)
{
    const experts_args *args = job->args;
    int pairs = args->row_count * args->routing.chosen_count;
    int counts[MAX_EXPERTS] = {0};
    for (choice *pair = job->choices; pair < job->choices + pairs; pair++)
        pair->place = counts[pair->expert]++;
    for (int expert = 0; args->loads && expert < args->router->rows; expert++)
        args->loads[expert] += (uint32_t)counts[expert];
    job->starts[0] = 0;
    for (int held = 0; held < args->up->expert_count; held++)
        job->starts[held + 1] = job->starts[held] + counts[args->first_expert + held];
    for (int i = 0; i < pairs; i++) {
        int held = job->choices[i].expert - args->first_expert;
        if (held < 0 || held >= args->up->expert_count) {
            job->choices[i].place = NO_INDEX;
            continue;
        }
        job->choices[i].place += job->starts[held];
        job->pair_rows[job->choices[i].place] = i / args->routing.chosen_count;
        job->pair_weights[job->choices[i].place] = job->choices[i].weight;
    }
}

/* Runs `all`, whose rows are the sorted pairs, as one product for each expert in use. */
static void run_grouped(device *dev, const experts_job *job, const linear_args *all)
{
    const matrix *weight = all->weight;
    size_t output_width = weight->gated ? weight->rows / 2 : weight->rows;
    size_t weight_bytes = expert_bytes(dev, weight);
    char *packed = job->packed;
    int count = 0;
    for (int expert = 0; expert < weight->expert_count; expert++) {
        size_t start = (size_t)job->starts[expert];
        int row_count = job->starts[expert + 1] - job->starts[expert];
        if (row_count == 0)
            continue;
        job->weights[count] = *weight;
        job->weights[count].data = (char *)weight->data + expert * weight_bytes;
        linear_args *own = &job->products[count];
        *own = *all;
        own->row_count = row_count;
        own->weight = &job->weights[count++];
        own->bias = all->bias ? all->bias + (size_t)expert * weight->rows : NULL;
        if (all->input_rows)
            own->input_rows += start;
        else
            own->input.data = (float *)all->input.data + start * weight->columns;
        own->output.data = (float *)all->output.data + start * output_width;
        own->row_scales = all->row_scales ? all->row_scales + start : NULL;
        own->scratch = packed;
        packed += cpu_linear_scratch_bytes(dev, weight, row_count);
    }
    if (count > 0)
        cpu_run_products(dev, job->products, count, true);
}

static void combine_rows(const void *context, int task, int thread)
{
    (void)thread;
    const experts_job *job = context;
    const experts_args *args = job->args;
    int width = args->down->rows;
    for (int row = task * TASK_ROWS; row < MIN((task + 1) * TASK_ROWS, args->row_count); row++) {
        const choice *choices = job->choices + (size_t)row * args->routing.chosen_count;
        for (int rank = 0; rank < args->routing.chosen_count; rank++)
            if (choices[rank].place != NO_INDEX)
                job->kernels->blend(args->output + (size_t)row * width, 1,
                                    job->results + (size_t)choices[rank].place * width,
                                    args->weighs_input ? 1 : choices[rank].weight, width);
    }
}

void cpu_experts(device *dev, const experts_args *args)
{
    if (args->row_count == 0)
        return;
    const experts_job job = lay_out(dev, args);
    const activations input = {(void *)args->input, DTYPE_F32};
    const activations inner = {job.inner, DTYPE_F32};
    int task_count = CEIL_DIV(args->row_count, TASK_ROWS);
    cpu_linear(dev, &(linear_args){.row_count = args->row_count,
                                   .input = input,
                                   .norm = args->norm,
                                   .weight = args->router,
                                   .bias = args->router_bias,
                                   .scale = 1,
                                   .output = {job.logits, DTYPE_F32},
                                   .scratch = job.packed});
    thread_pool_run(dev->pool, route_rows, &job, task_count);
    sort_pairs(&job);
    run_grouped(dev, &job,
                &(linear_args){.input = input,
                               .input_rows = job.pair_rows,
                               .norm = args->norm,
                               .weight = args->up,
                               .bias = args->up_bias,
                               .activation = args->activation,
                               .scale = 1,
                               .row_scales = args->weighs_input ? job.pair_weights : NULL,
                               .output = inner});
    run_grouped(dev, &job,
                &(linear_args){.input = inner,
                               .weight = args->down,
                               .bias = args->down_bias,
                               .scale = 1,
                               .output = {job.results, DTYPE_F32}});
    thread_pool_run(dev->pool, combine_rows, &job, task_count);
}
