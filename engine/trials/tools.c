/* The trials behind `stoker tune` and `stoker bench`. They run on the step thread, which owns the
 * device. */
#include "engine/tools.h"

#include <math.h>

#include "base/array.h"
#include "engine/core/runner.h"
#include "engine/model/op_shapes.h"
#include "engine/parallel/ranks.h"
#include "engine/trials/attention_trial.h"
#include "engine/trials/experts_trial.h"
#include "engine/trials/product_trial.h"

typedef struct job job;
struct job {
    void (*run)(job *self, trial *on, const model *shapes);
    tools_tune_progress *progress;
    void *context;
    char *path;
    tools_kernel_time *times;
    int time_count;
    tools_products *products;

    const model *shapes;
    stk_error *err;
    bool succeeded;
};

static void run_job(stk_engine *engine, void *context)
{
    job *self = context;
    for (runner *one = engine->runners; one; one = one->next)
        runner_drain(one);
    trial on;
    trial_open(&on, &engine->target, self->err);
    if (!on.failed)
        self->run(self, &on, self->shapes);
    self->succeeded = !on.failed;
    trial_close(&on);
}

static bool run_on_shapes(stk_engine *engine, const stk_model_options *options, job *self)
{
    served_model *served = served_create(options, self->err);
    model *shapes = NULL;
    if (served && engine->ranks)
        served->sizes.share = &engine->ranks->own.share;
    if (served && served_read_config(served, &engine->target, engine->budget_bytes,
                                     &(hub_options){.without_weights = true}, self->err))
        shapes = model_create(&engine->target, served->folder.config, &served->sizes, self->err);
    self->shapes = shapes;
    if (shapes)
        step_loop_call(engine, run_job, self);
    model_free(shapes);
    served_release(served);
    return self->succeeded;
}

static void name_table(const trial *on, const experts_args *shape, char name[NAME_MAX])
{
    device_info info;
    on->ops->describe(on->dev, &info);
    expert_table_name(name, shape->up, info.name);
}

static void tune(job *self, trial *on, const model *shapes)
{
    experts_args shape;
    if (!model_experts_shape(shapes, &shape)) {
        on->failed = !FAIL(on->err, STK_INVALID, "the model has no experts, so there is nothing to tune");
        return;
    }
    if (!on->ops->expert_tilings) {
        on->failed = !FAIL(on->err, STK_UNSUPPORTED, "only a GPU's kernels have variants to tune");
        return;
    }
    experts_trial experts;
    expert_table table;
    char name[NAME_MAX];
    experts_trial_prepare(&experts, on, &shape, MAX_TUNED_ROWS);
    experts_trial_tune(&experts, &table, self->progress, self->context);
    name_table(on, &shape, name);
    on->failed = on->failed || !expert_table_write(&table, name, self->path, on->err);
}

bool tools_tune_experts(stk_engine *engine, const stk_model_options *options, tools_tune_progress *progress,
                        void *context, char path[PATH_MAX], stk_error *err)
{
    return run_on_shapes(
        engine, options,
        &(job){.run = tune, .progress = progress, .context = context, .path = path, .err = err});
}

/* A processor gets cases this many times smaller than a GPU's. */
static int shrinkage(const trial *on)
{
    return trial_is_on_cpu(on) ? 16 : 1;
}

typedef struct {
    const char *name;
    int sequence_count;
    int context_length;
    int shared_length;
    bool decodes;
    bool cascades;
} attention_row;

static const attention_row PLAIN_ROWS[] = {
    {"prefill attention", 16, 1024, 0, false, false},
    {"prefill attention", 4, 4096, 0, false, false},
    {"prefill attention", 1, 16384, 0, false, false},
    {"decode attention", 1, 32768, 0, true, false},
    {"decode attention", 64, 2048, 0, true, false},
    {"decode attention", 256, 1024, 0, true, false},
    {"shared prefix", 64, 4096, 3840, true, false},
    {"the same, cascaded", 64, 4096, 3840, true, true},
    {"shared prefix", 128, 2048, 1792, true, false},
    {"the same, cascaded", 128, 2048, 1792, true, true},
    {NULL, 0, 0, 0, false, false},
};

static const attention_row LATENT_ROWS[] = {
    {"latent prefill", 4, 4096, 0, false, false},
    {"latent decode", 1, 32768, 0, true, false},
    {"latent decode", 64, 4096, 0, true, false},
    {"latent decode", 256, 1024, 0, true, false},
    {NULL, 0, 0, 0, false, false},
};

static void time_attention(job *self, trial *on, const model *shapes)
{
    attention_case wanted = {.shape = model_attention_shape(shapes), .latent = model_latent_shape(shapes)};
    attention_shape *shape = &wanted.shape;
    shape->window = 0;
    int used_size = shape->head_size + (shape->latent_size ? shape->latent_size : shape->head_size);
    int stored_size = shape->latent_size ? shape->head_size : used_size; /* of a key and its value */
    on->failed |= !on->ops->activation_type(model_describe(shapes)->type, &wanted.activation_type, on->err);
    for (const attention_row *row = shape->latent_size ? LATENT_ROWS : PLAIN_ROWS; row->name && !on->failed;
         row++) {
        wanted.sequence_count = row->sequence_count;
        wanted.context_length = row->context_length / shrinkage(on);
        wanted.decodes = row->decodes;
        wanted.shared_length = row->shared_length / shrinkage(on);
        wanted.tells_of_sharing = row->cascades;
        double positions = (double)wanted.sequence_count * wanted.context_length;
        self->times[self->time_count++] = (tools_kernel_time){
            .kernel = row->name,
            .batch_size = wanted.sequence_count,
            .context_length = wanted.context_length,
            .seconds = attention_trial_time(on, &wanted),
            .operations =
                positions * used_size * shape->head_count * (wanted.decodes ? 2 : wanted.context_length),
            .bytes = positions * stored_size * shape->kv_head_count * (double)dtype_bytes(shape->cache_type),
        };
    }
}

static void time_experts(job *self, trial *on, const experts_args *shape)
{
    static const int row_counts[] = {1, 16, 64, 256, 1024, MAX_TUNED_ROWS};
    int most_rows = MAX_TUNED_ROWS / shrinkage(on);
    experts_trial experts;
    expert_table table = {0};
    char name[NAME_MAX];
    name_table(on, shape, name);
    on->failed = on->failed || !expert_table_read(&table, name, on->err);
    experts_trial_prepare(&experts, on, shape, most_rows);
    double bytes =
        (double)(on->ops->matrix_bytes(on->dev, shape->up) + on->ops->matrix_bytes(on->dev, shape->down));
    double chosen = shape->routing.chosen_count;
    for (size_t i = 0; i < COUNT_OF(row_counts) && row_counts[i] <= most_rows; i++)
        self->times[self->time_count++] = (tools_kernel_time){
            .kernel = "experts",
            .batch_size = row_counts[i],
            .seconds = experts_trial_time(&experts, row_counts[i], expert_table_find(&table, row_counts[i])),
            .operations = 3.0 * row_counts[i] * chosen * shape->up->rows * shape->up->columns,
            .bytes = bytes * (1 - pow(1 - chosen / shape->router->rows,
                                      row_counts[i])), /* the mean for even routing */
        };
}

static void time_kernels(job *self, trial *on, const model *shapes)
{
    experts_args shape;
    on->round_seconds = 0.02; /* so that a card's clock settles to this work, whatever ran before */
    time_attention(self, on, shapes);
    if (model_experts_shape(shapes, &shape))
        time_experts(self, on, &shape);
}

int tools_time_kernels(stk_engine *engine, const stk_model_options *options,
                       tools_kernel_time times[TOOLS_MAX_TIMES], stk_error *err)
{
    job timing = {.run = time_kernels, .times = times, .err = err};
    return run_on_shapes(engine, options, &timing) ? timing.time_count : 0;
}

static void measure_products(job *self, trial *on, const model *shapes)
{
    *self->products =
        (tools_products){.operations_per_second = product_trial_rate(on, model_describe(shapes)->type),
                         .layer_operations = model_layer_operations(shapes),
                         .head_operations = model_head_operations(shapes)};
}

bool tools_measure_products(stk_engine *engine, const stk_model_options *options, tools_products *products,
                            stk_error *err)
{
    return run_on_shapes(engine, options, &(job){.run = measure_products, .products = products, .err = err});
}
