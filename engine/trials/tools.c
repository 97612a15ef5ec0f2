/* The trials behind `stoker tune` and `stoker bench kernels`. They run on the step thread, which owns the
 * device. */
#include "engine/tools.h"

#include <string.h>

#include "base/array.h"
#include "engine/core/runner.h"
#include "engine/parallel/ranks.h"
#include "engine/trials/attention_trial.h"
#include "engine/trials/experts_trial.h"

typedef struct job job;
struct job {
    void (*run)(job *self, trial *on, const model *shapes);
    tools_tune_progress *progress;
    void *context;
    char *path;
    tools_kernel_time *times;
    int time_count;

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
    return strcmp(on->ops->name, "cpu") == 0 ? 16 : 1;
}

static void time_attention(job *self, trial *on, const model *shapes)
{
    static const struct {
        const char *name;
        int sequence_count;
        int context_length;
        int shared_length;
        bool decodes;
        bool cascades;
    } cases[] = {
        {"prefill attention", 16, 1024, 0, false, false}, {"prefill attention", 4, 4096, 0, false, false},
        {"prefill attention", 1, 16384, 0, false, false}, {"decode attention", 1, 32768, 0, true, false},
        {"decode attention", 64, 2048, 0, true, false},   {"decode attention", 256, 1024, 0, true, false},
        {"shared prefix", 24, 4096, 3840, true, false},   {"the same, cascaded", 24, 4096, 3840, true, true},
        {"shared prefix", 128, 2048, 1792, true, false},  {"the same, cascaded", 128, 2048, 1792, true, true},
    };
    attention_case wanted = {.shape = model_attention_shape(shapes)};
    wanted.shape.window = 0;
    on->failed |= !on->ops->activation_type(model_describe(shapes)->type, &wanted.activation_type, on->err);
    for (size_t i = 0; i < COUNT_OF(cases) && !on->failed; i++) {
        wanted.sequence_count = cases[i].sequence_count;
        wanted.context_length = cases[i].context_length / shrinkage(on);
        wanted.decodes = cases[i].decodes;
        wanted.shared_length = cases[i].shared_length / shrinkage(on);
        wanted.tells_of_sharing = cases[i].cascades;
        double elements = (double)wanted.sequence_count * wanted.context_length * wanted.shape.head_size;
        self->times[self->time_count++] = (tools_kernel_time){
            .kernel = cases[i].name,
            .batch_size = wanted.sequence_count,
            .context_length = wanted.context_length,
            .seconds = attention_trial_time(on, &wanted),
            .operations =
                elements * wanted.shape.head_count * (wanted.decodes ? 4 : 2 * wanted.context_length),
            .bytes = elements * wanted.shape.kv_head_count * 2 * (double)dtype_bytes(wanted.shape.cache_type),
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
