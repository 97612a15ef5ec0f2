/* A spread model's steps. Orders leave at once and are not waited for, so the step thread plans the next
 * while the ranks compute. */
#include <string.h>

#include "engine/parallel/spread_state.h"

static bool check_ranks(const replica *self, stk_error *err)
{
    return ranks_check(self->whole->group, err);
}

static buffer begin_order(const replica *self, order_kind kind, int count)
{
    buffer message = {0};
    order given = {.kind = kind, .model = self->whole->number, .count = count};
    MESSAGE_PUT(&message, given);
    return message;
}

/* The first rank of a replica has the vision tower. */
static index_range tower_rank(const replica *self)
{
    return (index_range){self->members.first, 1};
}

static bool resize(replica *self, index_range peers, order given, stk_error *err)
{
    if (!check_ranks(self, err))
        return false;
    given.model = self->whole->number;
    ranks_order(self->whole->group, peers, given);
    return ranks_await(self->whole->group, peers, TAG_STEPPER_ANSWER, NULL, NULL, err);
}

bool spread_resize_cache(replica *self, int group, int block_count, stk_error *err)
{
    return resize(self, self->members,
                  (order){.kind = ORDER_RESIZE_CACHE, .subject = group, .count = block_count}, err);
}

bool spread_resize_features(replica *self, int row_count, stk_error *err)
{
    return resize(self, tower_rank(self), (order){.kind = ORDER_RESIZE_FEATURES, .count = row_count}, err);
}

size_t spread_workspace_bytes(const replica *self)
{
    return self->workspace_bytes;
}

/* Replicas that step together each count the rows of all. */
const uint32_t *spread_expert_loads(replica *self)
{
    spread *whole = self->whole;
    size_t count = expert_load_count(&self->face->info);
    memset(whole->expert_loads, 0, count * sizeof *whole->expert_loads);
    for (const replica *one = whole->replicas; one < whole->replicas + whole->replica_count; one++)
        for (size_t i = 0; i < count; i++)
            whole->expert_loads[i] = whole->steps_together ? MAX(whole->expert_loads[i], one->expert_loads[i])
                                                           : whole->expert_loads[i] + one->expert_loads[i];
    return count > 0 ? whole->expert_loads : NULL;
}

/* ---- Launching ---- */

bool spread_steps_together(const model *any)
{
    return any->spread->whole->steps_together;
}

void spread_start_round(model *any)
{
    spread *whole = any->spread->whole;
    wire *link = wire_of(any->spread);
    int counts[MAX_RANKS];
    int total = 0;
    for (int i = 0; i < whole->replica_count; i++)
        total += counts[i] = whole->replicas[i].held_token_count;
    if (total == 0)
        return;
    buffer message = begin_order(any->spread, ORDER_ROUND, 0);
    message_put(&message, counts, whole->replica_count * sizeof *counts);
    wire_send(link, ranks_all(whole->group), TAG_ORDER, &message);
    for (replica *one = whole->replicas; one < whole->replicas + whole->replica_count; one++) {
        if (one->held_token_count > 0)
            wire_send(link, one->members, TAG_ORDER, &one->held_forward);
        if (one->held_sample.length > 0 || one->held_sample.failed)
            wire_send(link, one->members, TAG_ORDER, &one->held_sample);
        one->held_token_count = 0;
    }
}

/* A replica has one step in a round. */
static bool begin_step(replica *self, stk_error *err)
{
    if (self->held_token_count > 0)
        spread_start_round(self->face);
    return check_ranks(self, err);
}

static void send_or_hold(replica *self, buffer *message, buffer *place)
{
    if (self->held_token_count > 0)
        *place = *message;
    else
        wire_send(wire_of(self), self->members, TAG_ORDER, message);
}

bool spread_encode(replica *self, const encoder_item *items, int item_count, stk_error *err)
{
    if (!begin_step(self, err))
        return false;
    buffer message = begin_order(self, ORDER_ENCODE, item_count);
    orders_put_tiles(&message, items, item_count);
    wire_send(wire_of(self), tower_rank(self), TAG_ORDER, &message);
    return true;
}

static int adapter_number(const model_adapter *adapter)
{
    return adapter->place;
}

bool spread_forward(replica *self, const step_sequence *sequences, int sequence_count, stk_error *err)
{
    if (!begin_step(self, err))
        return false;
    buffer message = begin_order(self, ORDER_FORWARD, sequence_count);
    table_shape shape = {&self->face->info, self->whole->block_size};
    orders_put_sequences(&message, shape, sequences, sequence_count, adapter_number);
    for (int i = 0; self->whole->steps_together && i < sequence_count; i++)
        self->held_token_count += sequences[i].token_count;
    send_or_hold(self, &message, &self->held_forward);
    return true;
}

bool spread_sample(replica *self, const step_sampling *sampling, stk_error *err)
{
    if (!check_ranks(self, err))
        return false;
    buffer message = begin_order(self, ORDER_SAMPLE, 0);
    orders_put_sampling(&message, sampling);
    send_or_hold(self, &message, &self->held_sample);
    self->steps_in_flight++;
    return true;
}

/* Every rank meets the step thread's orders in one sequence, so no two can wait for each other crosswise. */
void spread_hand_over(model *source, model *target, const block_move *moves, int count)
{
    const spread *whole = source->spread->whole;
    const replica *sides[] = {source->spread, target->spread};
    order given = {.kind = ORDER_HAND_OVER,
                   .model = whole->number,
                   .subject = (int)(source->spread - whole->replicas),
                   .count = count};
    int receiver = (int)(target->spread - whole->replicas);
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        buffer message = {0};
        MESSAGE_PUT(&message, given);
        MESSAGE_PUT(&message, receiver);
        message_put(&message, moves, count * sizeof *moves);
        wire_send(wire_of(sides[i]), sides[i]->members, TAG_ORDER, &message);
    }
}

/* ---- Collecting ---- */

/* Each stage counts for its own layers, and has zeros for the others. */
static void note_answer(replica *self, int stage)
{
    message_reader reader = {self->incoming.data};
    step_answer answer = MESSAGE_TAKE(&reader, step_answer);
    const uint32_t *loads = message_take(&reader, answer.load_count * sizeof *loads);
    for (size_t i = 0; i < answer.load_count; i++)
        if (loads[i] > 0)
            self->expert_loads[i] = loads[i];
    self->workspace_bytes = MAX(stage > 0 ? self->workspace_bytes : 0, answer.workspace_bytes);
}

bool spread_step_finished(replica *self)
{
    const spread *whole = self->whole;
    int stage_count = ranks_count_along(whole->group, AXIS_STAGE);
    int stride = ranks_count_along(whole->group, AXIS_TENSOR);
    while (self->answered_stages < stage_count &&
           wire_poll(wire_of(self), self->members.first + self->answered_stages * stride,
                     TAG_STEPS + whole->number, &self->incoming))
        note_answer(self, self->answered_stages++);
    return self->answered_stages == stage_count || wire_of(self)->failed;
}

bool spread_collect(replica *self, const sample_result **results, stk_error *err)
{
    if (self->steps_in_flight-- == 1 && self->held_sample.length > 0)
        spread_start_round(self->face);
    patience waiting = {0};
    while (!spread_step_finished(self))
        wire_pause(wire_of(self), &waiting);
    if (!check_ranks(self, err))
        return false;
    buffer spare = self->collected;
    self->collected = self->incoming;
    self->incoming = spare;
    self->answered_stages = 0;
    message_reader reader = {self->collected.data};
    step_answer answer = MESSAGE_TAKE(&reader, step_answer);
    message_take(&reader, answer.load_count * sizeof(uint32_t));
    *results = message_take(&reader, answer.result_count * sizeof **results);
    self->pooled_rows = message_take(&reader, answer.pooled_count * sizeof(float));
    return true;
}

const float *spread_pooled_rows(const replica *self)
{
    return self->pooled_rows;
}
