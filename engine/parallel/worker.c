/* Orders come in the sequence in which the first rank gave them, so the members of a team meet in each
 * exchange. A step that fails on one rank would leave the others waiting there, so it ends the work of all.
 */
#include "engine/parallel/worker.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Steps ---- */

static size_t changed_load_count(held_model *held)
{
    const model_info *info = model_describe(held->weights);
    const uint32_t *loads = model_expert_loads(held->weights);
    size_t count = (size_t)info->sparse_layer_count * info->expert_count;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += loads[i];
    bool changed = total != held->load_total;
    held->load_total = total;
    return changed ? count : 0;
}

static void answer_step(worker *self, held_model *held, const sample_result *results, int output_count)
{
    const model_info *info = model_describe(held->weights);
    bool generates = info->task == MODEL_GENERATES;
    step_answer answer = {.workspace_bytes = model_workspace_bytes(held->weights),
                          .load_count = changed_load_count(held),
                          .result_count = generates ? output_count : 0,
                          .pooled_count = generates ? 0 : (size_t)output_count * info->pooling.width};
    buffer message = {0};
    MESSAGE_PUT(&message, answer);
    message_put(&message, model_expert_loads(held->weights), answer.load_count * sizeof(uint32_t));
    message_put(&message, results, answer.result_count * sizeof *results);
    if (answer.pooled_count > 0)
        message_put(&message, model_pooled_rows(held->weights), answer.pooled_count * sizeof(float));
    wire_send(self->link, (index_range){0, 1}, TAG_STEPS + (int)(held - self->models), &message);
}

/* Collects the oldest step if it has run. It never blocks on the device, which may be waiting for a dead
 * rank. */
static bool collect(worker *self, held_model *held)
{
    if (held->collected_count == held->launched_count)
        return false;
    stk_error problem;
    if (!model_step_finished(held->weights)) {
        if (!teams_check(&self->peers, &problem))
            wire_fail(self->link, &problem);
        return false;
    }
    size_t slot = held->collected_count++ % MAX_STEPS_IN_FLIGHT;
    const sample_result *results;
    if (!model_collect(held->weights, &results, &problem) || self->link->failed)
        return self->link->failed ? false : wire_fail(self->link, &problem);
    self->figures.steps++;
    if (share_is_first(&self->share, AXIS_TENSOR) && !held->is_lent[slot])
        answer_step(self, held, results, held->output_counts[slot]);
    return true;
}

/* Collects steps until no more than `most` are in flight. */
static bool wait_for_steps(worker *self, held_model *held, uint64_t most, stk_error *err)
{
    patience waiting = {0};
    while (held->launched_count - held->collected_count > most)
        if (!collect(self, held) && !wire_pause(self->link, &waiting))
            break;
    return wire_check(self->link, err);
}

/* Before memory goes. Blocks may be on their way behind the last step. */
static bool wait_for_all(worker *self, held_model *held, stk_error *err)
{
    return wait_for_steps(self, held, 0, err) && teams_wait(&self->peers, err);
}

static const model_adapter *find_adapter(const void *context, int number)
{
    const held_adapter *adapter = ((const held_model *)context)->adapters;
    while (adapter->number != number)
        adapter = adapter->next;
    return adapter->weights;
}

static bool forward(worker *self, held_model *held, message_reader *reader, int count, stk_error *err)
{
    if (!wait_for_steps(self, held, MAX_STEPS_IN_FLIGHT - 1, err))
        return false;
    table_shape shape = {model_describe(held->weights), held->block_size};
    const step_sequence *sequences = orders_take_sequences(reader, shape, count, find_adapter, held);
    size_t slot = held->launched_count % MAX_STEPS_IN_FLIGHT;
    held->is_lent[slot] = count == 0;
    held->output_counts[slot] = 0;
    for (int i = 0; i < count; i++) {
        self->figures.tokens += (uint64_t)sequences[i].token_count;
        held->output_counts[slot] += share_is_last(&self->share, AXIS_STAGE) ? sequences[i].output_count : 0;
    }
    return model_forward(held->weights, sequences, count, err);
}

static bool sample(worker *self, held_model *held, step_sampling sampling, stk_error *err)
{
    if (!share_is_last(&self->share, AXIS_STAGE))
        sampling = (step_sampling){0};
    if (!model_sample(held->weights, &sampling, err))
        return false;
    held->launched_count++;
    return true;
}

static bool join_round(worker *self, held_model *held, message_reader *reader, stk_error *err)
{
    model_share *share = &self->share;
    const int *counts = message_take(reader, share->counts[AXIS_REPLICA] * sizeof(int));
    for (int i = 0; i < share->counts[AXIS_REPLICA]; i++)
        share->round_token_counts[i] = counts[i];
    return counts[share->indices[AXIS_REPLICA]] > 0 ||
           (forward(self, held, reader, 0, err) && sample(self, held, (step_sampling){0}, err));
}

/* ---- The other orders ---- */

static void free_adapters(held_model *held, bool all, int number)
{
    for (held_adapter **link = &held->adapters; *link;) {
        held_adapter *one = *link;
        if (!all && one->number != number) {
            link = &one->next;
            continue;
        }
        *link = one->next;
        model_adapter_free(one->weights);
        free(one);
    }
}

static bool free_model(worker *self, held_model *held, stk_error *err)
{
    if (!wait_for_all(self, held, err))
        return false;
    free_adapters(held, true, 0);
    model_free(held->weights);
    *held = (held_model){0};
    return true;
}

static void answer(worker *self, int tag, bool succeeded, const stk_error *problem)
{
    order_answer reply = {0};
    if (!succeeded)
        reply.problem = *problem;
    if (self->target.dev && tag == TAG_LOADER_ANSWER)
        self->target.ops->describe(self->target.dev, &reply.device);
    snprintf(reply.kernels, sizeof reply.kernels, "%s", reply.device.kernels ? reply.device.kernels : "");
    wire_send_bytes(self->link, 0, tag, &reply, sizeof reply);
}

static bool resize_cache(worker *self, held_model *held, const order *given, stk_error *err)
{
    int *count = &held->block_counts[given->subject];
    if ((given->count < *count && !wait_for_all(self, held, err)) ||
        !model_resize_cache(held->weights, given->subject, given->count, err))
        return false;
    *count = given->count;
    return true;
}

/* Fails only for what ends the ranks' work. */
static bool obey(worker *self, buffer *message, stk_error *err)
{
    message_reader reader = {message->data};
    order given = MESSAGE_TAKE(&reader, order);
    held_model *held = &self->models[given.model];
    switch (given.kind) {
    case ORDER_JOIN:
        if (!teams_join(&self->peers, given.count, err))
            return false;
        answer(self, TAG_LOADER_ANSWER, true, err);
        return true;
    case ORDER_LOAD:
    case ORDER_LOAD_ADAPTER:
        worker_start_load(self, message);
        return true;
    case ORDER_CANCEL:
        self->load.cancelled = true;
        return true;
    case ORDER_FREE:
        return free_model(self, held, err);
    case ORDER_FREE_ADAPTER:
        /* The first rank has heard only from one member of each team that their steps have run. */
        if (!wait_for_steps(self, held, 0, err))
            return false;
        free_adapters(held, false, given.subject);
        return true;
    case ORDER_RESIZE_CACHE:
        answer(self, TAG_STEPPER_ANSWER, resize_cache(self, held, &given, err), err);
        return true;
    case ORDER_RESIZE_FEATURES:
        answer(self, TAG_STEPPER_ANSWER, model_resize_features(held->weights, given.count, err), err);
        return true;
    case ORDER_ROUND:
        return join_round(self, held, &reader, err);
    case ORDER_ENCODE:
        return wait_for_steps(self, held, MAX_STEPS_IN_FLIGHT - 1, err) &&
               model_encode(held->weights, orders_take_tiles(&reader, given.count), given.count, err);
    case ORDER_FORWARD:
        return forward(self, held, &reader, given.count, err);
    case ORDER_SAMPLE:
        return sample(self, held, orders_take_sampling(&reader), err);
    case ORDER_HAND_OVER:
        worker_hand_over(self, &given, &reader);
        return true;
    case ORDER_STOP:
        self->stopped = true;
        return true;
    }
    return FAIL(err, STK_INVALID, "an order of the unknown kind %d came", given.kind);
}

/* ---- The thread ---- */

static void publish(worker *self)
{
    worker_figures figures = self->figures;
    for (const held_model *held = self->models; held < self->models + self->model_end; held++) {
        if (!held->weights)
            continue;
        const model_info *info = model_describe(held->weights);
        figures.weight_bytes += info->weight_bytes;
        figures.workspace_bytes += model_workspace_bytes(held->weights);
        for (int group = 0; group < info->group_count; group++)
            figures.cache_bytes += held->block_counts[group] * info->groups[group].block_bytes;
    }
    pthread_mutex_lock(&self->lock);
    self->published = figures;
    pthread_mutex_unlock(&self->lock);
}

worker_figures worker_describe(worker *self)
{
    pthread_mutex_lock(&self->lock);
    worker_figures figures = self->published;
    pthread_mutex_unlock(&self->lock);
    return figures;
}

/* Returns whether there was anything to do. */
static bool take_turn(worker *self, buffer *message)
{
    bool worked = worker_end_load(self);
    for (held_model *held = self->models; held < self->models + self->model_end; held++)
        worked |= collect(self, held);
    stk_error problem;
    if (self->link->failed || !wire_poll(self->link, 0, TAG_ORDER, message))
        return worked;
    /* No step need follow a handover, so nothing else would find that its exchange has failed. */
    return (obey(self, message, &problem) && teams_check(&self->peers, &problem)) ||
           wire_fail(self->link, &problem);
}

void *worker_run(void *context)
{
    worker *self = context;
    stk_error problem;
    bool opened = backend_open(&self->target, self->device_name, &self->device, &problem);
    self->peers = (teams){.link = self->link,
                          .target = &self->target,
                          .share = &self->share,
                          .prefill_count = self->prefill_count};
    answer(self, TAG_LOADER_ANSWER, opened, &problem);
    buffer message = {0};
    for (patience waiting = {0}; !self->stopped && !self->link->failed;) {
        if (take_turn(self, &message)) {
            waiting = (patience){0};
            publish(self);
        } else {
            wire_pause(self->link, &waiting);
        }
    }
    buffer_free(&message);
    teams_leave(&self->peers);
    /* After a failure the device may never finish what it has, so that is left to the end of the process. */
    if (wire_flush(self->link) && !self->link->failed)
        backend_close(&self->target);
    return NULL;
}
