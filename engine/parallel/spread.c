/* A spread model's life: sized here, loaded on every rank, freed. */
#include <stdlib.h>

#include "engine/parallel/spread_state.h"

enum {
    MOST_SUGGESTED_RANKS = 64
};

/* A draft head is sized against the base's sample of the same index. */
static bool size_sample(sample_rank *self, int index, const backend *target, const json_t *config,
                        const model_options *given, stk_error *err)
{
    model_options options = *given;
    options.base = given->base ? given->base->spread->whole->samples[index].sized : NULL;
    options.share = &self->share;
    self->sized = model_create(target, config, &options, err);
    return self->sized != NULL;
}

/* Adds to the message the tensor sizes that the model would take, unless even 1 is refused. */
static void suggest_sizes(const spread *self, const backend *target, const json_t *config,
                          const model_options *options, stk_error *err)
{
    buffer sizes = {0};
    sample_rank trial = {.share = self->samples[0].share};
    for (int count = 1; count <= MOST_SUGGESTED_RANKS; count++) {
        trial.share.counts[AXIS_TENSOR] = count;
        if (size_sample(&trial, 0, target, config, options, count == 1 ? err : NULL))
            buffer_printf(&sizes, "%s%d", count == 1 ? "" : ", ", count);
        else if (count == 1)
            return;
        model_free(trial.sized);
    }
    stk_error reason = *err;
    error_set(err, STK_INVALID, "--tensor-parallel-size %d: %s; the sizes that would do are %s",
              ranks_count_along(self->group, AXIS_TENSOR), reason.message, buffer_text(&sizes));
    buffer_free(&sizes);
}

static bool size_samples(spread *self, const backend *target, const json_t *config,
                         const model_options *options, stk_error *err)
{
    const rank_settings *settings = &self->group->met.settings;
    self->samples = calloc(2 * (size_t)settings->counts[AXIS_STAGE], sizeof *self->samples);
    if (!self->samples)
        return FAIL_NO_MEMORY(err);
    do {
        sample_rank *one = &self->samples[self->sample_count];
        one->share = meeting_share(settings, self->sample_count % 2 ? ranks_all(self->group).count - 1 : 0);
        one->share.indices[AXIS_STAGE] = self->sample_count / 2;
        stk_error problem;
        if (!size_sample(one, self->sample_count, target, config, options, &problem)) {
            suggest_sizes(self, target, config, options, &problem);
            return FAIL(err, problem.status, "%s", problem.message);
        }
    } while (++self->sample_count < 2 * settings->counts[AXIS_STAGE]);
    return true;
}

/* They are handed over as floats. */
static bool check_blocks(const spread *self, stk_error *err)
{
    for (int i = 0; ranks_prefill_count(self->group) > 0 && i < self->sample_count; i++) {
        const model_info *info = model_describe(self->samples[i].sized);
        for (int group = 0; group < info->group_count; group++)
            if (info->groups[group].block_bytes % sizeof(float) != 0)
                return FAIL(
                    err, STK_UNSUPPORTED,
                    "--prefill-replicas needs cache blocks of a multiple of 4 bytes; raise --block-size");
    }
    return true;
}

static void describe_faces(spread *self)
{
    model_info most = *model_describe(self->samples[0].sized);
    for (const sample_rank *one = self->samples; one < self->samples + self->sample_count; one++) {
        const model_info *info = model_describe(one->sized);
        most.weight_bytes = MAX(most.weight_bytes, info->weight_bytes);
        most.step_read_bytes = MAX(most.step_read_bytes, info->step_read_bytes);
        most.workspace_bytes = MAX(most.workspace_bytes, info->workspace_bytes);
        for (int group = 0; group < most.group_count; group++)
            most.groups[group].block_bytes =
                MAX(most.groups[group].block_bytes, info->groups[group].block_bytes);
    }
    self->steps_together = model_pools_experts(self->samples[0].sized);
    for (int i = 0; i < self->replica_count; i++) {
        self->replicas[i].face->info = most;
        self->replicas[i].face->design = self->samples[0].sized->design;
    }
}

static void spread_survey(replica *self, const char *folder)
{
    for (int i = 0; i < self->whole->sample_count; i++)
        model_survey(self->whole->samples[i].sized, folder);
    describe_faces(self->whole);
}

static void spread_free(replica *self)
{
    spread *whole = self->whole;
    if (whole->number != NO_INDEX) {
        if (!wire_of(self)->failed)
            ranks_order(whole->group, ranks_all(whole->group),
                        (order){.kind = ORDER_FREE, .model = whole->number});
        whole->group->model_numbers[whole->number] = false;
    }
    for (replica *one = whole->replicas; one < whole->replicas + whole->replica_count; one++) {
        buffer_free(&one->held_forward);
        buffer_free(&one->held_sample);
        buffer_free(&one->incoming);
        buffer_free(&one->collected);
        free(one->face);
    }
    for (int i = 0; i < whole->sample_count; i++)
        model_free(whole->samples[i].sized);
    free(whole->samples);
    free(whole->expert_loads);
    buffer_free(&whole->recipe);
    free(whole);
}

typedef struct {
    const spread *whole;
    model_progress *progress; /* or NULL */
    void *context;
    size_t done_bytes;
    adapter_info adapter;
} load_watch;

/* The first rank's progress stands for all. */
static bool read_answer(void *context, int rank, const order_answer *answer)
{
    (void)rank;
    load_watch *self = context;
    if (answer) {
        size_t bytes = MAX(self->adapter.bytes, answer->adapter.bytes);
        self->adapter = answer->adapter;
        self->adapter.bytes = bytes;
        return true;
    }
    size_t done_bytes = self->whole->group->own.load.done_bytes;
    self->done_bytes = MAX(self->done_bytes, done_bytes);
    return !self->progress ||
           self->progress(self->context, self->done_bytes, self->whole->samples[0].sized->info.weight_bytes);
}

static bool load_everywhere(order given, const char *folder, load_watch *watching, stk_error *err)
{
    const spread *whole = watching->whole;
    char path[PATH_MAX];
    buffer message = {0};
    MESSAGE_PUT(&message, given);
    if (given.kind == ORDER_LOAD)
        message_put(&message, whole->recipe.data, whole->recipe.length);
    message_put_text(&message, folder && realpath(folder, path) ? path : folder);
    wire_send(&whole->group->met.link, ranks_all(whole->group), TAG_ORDER, &message);
    return ranks_await(whole->group, ranks_all(whole->group), TAG_LOADER_ANSWER, read_answer, watching, err);
}

static bool spread_load(replica *self, const char *folder, model_progress *progress, void *context,
                        stk_error *err)
{
    spread *whole = self->whole;
    for (int number = 0; whole->number == NO_INDEX; number++) {
        if (number == MAX_SPREAD_MODELS)
            return FAIL(err, STK_BUSY, "the ranks have %d models, which is the most; unload one first",
                        number);
        if (!atomic_exchange(&whole->group->model_numbers[number], true))
            whole->number = number;
    }
    load_watch watching = {.whole = whole, .progress = progress, .context = context};
    return load_everywhere((order){.kind = ORDER_LOAD, .model = whole->number, .subject = whole->base_number},
                           folder, &watching, err);
}

static void spread_adapter_free(replica *self, model_adapter *adapter)
{
    spread *whole = self->whole;
    if (!wire_of(self)->failed)
        ranks_order(whole->group, ranks_all(whole->group),
                    (order){.kind = ORDER_FREE_ADAPTER, .model = whole->number, .subject = adapter->place});
    free(adapter);
}

/* Its place is its number. */
static model_adapter *spread_adapter_load(replica *self, const char *folder, stk_error *err)
{
    spread *whole = self->whole;
    model_adapter *adapter = malloc(sizeof *adapter);
    if (!adapter) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    load_watch watching = {.whole = whole};
    order given = {.kind = ORDER_LOAD_ADAPTER, .model = whole->number, .subject = whole->adapter_count++};
    bool loaded = load_everywhere(given, folder, &watching, err);
    *adapter = (model_adapter){.owner = self->face, .info = watching.adapter, .place = given.subject};
    if (loaded)
        return adapter;
    spread_adapter_free(self, adapter);
    return NULL;
}

/* Those of this file take the first replica, and hold for all. */
static const model_delegate DELEGATE = {
    .survey = spread_survey,
    .load = spread_load,
    .free = spread_free,
    .adapter_load = spread_adapter_load,
    .adapter_free = spread_adapter_free,
    .expert_loads = spread_expert_loads,
    .resize_cache = spread_resize_cache,
    .resize_features = spread_resize_features,
    .workspace_bytes = spread_workspace_bytes,
    .encode = spread_encode,
    .forward = spread_forward,
    .sample = spread_sample,
    .step_finished = spread_step_finished,
    .collect = spread_collect,
    .pooled_rows = spread_pooled_rows,
};

static bool add_replicas(spread *self, stk_error *err)
{
    const model *first = self->samples[0].sized;
    int member_count = ranks_all(self->group).count / self->replica_count;
    size_t load_count = expert_load_count(model_describe(first));
    self->expert_loads = calloc(MAX(load_count * (self->replica_count + 1), 1), sizeof *self->expert_loads);
    if (!self->expert_loads)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < self->replica_count; i++) {
        replica *one = &self->replicas[i];
        one->members = (index_range){i * member_count, member_count};
        one->expert_loads = self->expert_loads + (i + 1) * load_count;
        one->face = calloc(1, sizeof *one->face);
        if (!one->face)
            return FAIL_NO_MEMORY(err);
        one->face->delegate = &DELEGATE;
        one->face->spread = one;
    }
    describe_faces(self);
    return true;
}

model *spread_create(const backend *target, const json_t *config, const model_options *options,
                     stk_error *err)
{
    if (!options->ranks)
        return model_create(target, config, options, err);
    int replica_count = ranks_count_along(options->ranks, AXIS_REPLICA);
    spread *self = calloc(1, sizeof *self + replica_count * sizeof *self->replicas);
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    *self = (spread){.group = options->ranks,
                     .number = NO_INDEX,
                     .block_size = options->block_size,
                     .replica_count = replica_count};
    for (int i = 0; i < replica_count; i++)
        self->replicas[i].whole = self;
    /* The other ranks may have been started in another folder. */
    char folder[PATH_MAX];
    model_options sent = *options;
    sent.folder = options->folder && realpath(options->folder, folder) ? folder : options->folder;
    self->base_number = options->base ? options->base->spread->whole->number : NO_INDEX;
    orders_put_recipe(&self->recipe, config, &sent);
    if ((!self->recipe.failed || FAIL_NO_MEMORY(err)) && size_samples(self, target, config, options, err) &&
        check_blocks(self, err) && add_replicas(self, err))
        return self->replicas[0].face;
    spread_free(self->replicas);
    return NULL;
}

model *spread_replica(model *first, int index)
{
    return first && index > 0 ? first->spread->whole->replicas[index].face : first;
}
