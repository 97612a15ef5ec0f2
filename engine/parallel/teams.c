/* Through MPI, a sum is dealt out in runs, each of which one member adds up in the members' order. So a value
 * does not depend on how many travel with it, as it would in MPI's own reductions. */
#include "engine/parallel/teams.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_GATHERED_FLOATS = 4096 /* up to here, each member adds up all of a sum, which saves a round trip */
};

typedef struct {
    int counts[MAX_RANKS];
    int starts[MAX_RANKS];
    size_t total;
} run_table;

int teams_stride(const model_share *share, rank_axis axis)
{
    int stride = 1;
    for (rank_axis inner = 0; inner < axis; inner++)
        stride *= share->counts[inner];
    return stride;
}

int teams_group(rank_axis axis)
{
    return 1 + (int)axis;
}

int teams_first_rank(const model_share *share, int rank, rank_axis axis)
{
    return rank - share->indices[axis] * teams_stride(share, axis);
}

/* ---- Through MPI ---- */

/* One exchange, whose floats lie in `data` on the host. */
typedef struct {
    teams *owner;
    int group;
    int index;
    int member_count;
    float *data;
    stk_error problem;
} staged;

static void add_run(run_table *runs, int member, size_t count)
{
    runs->starts[member] = (int)runs->total;
    runs->counts[member] = (int)count;
    runs->total += count;
}

static mpi_runs as_mpi(const run_table *runs)
{
    return (mpi_runs){runs->counts, runs->starts};
}

static bool finish(staged *self, bool started, mpi_request *request)
{
    wire *link = self->owner->link;
    return started && (wire_wait(link, request) || wire_check(link, &self->problem));
}

static bool wait_for_device(staged *self)
{
    const backend *target = self->owner->target;
    target->ops->fence_record(target->dev, self->owner->copied);
    return target->ops->fence_wait(target->dev, self->owner->copied, &self->problem);
}

/* Makes room for `room` floats, and brings `count` from the device to `start` of them. */
static bool stage(staged *self, size_t room, const float *source, size_t start, size_t count)
{
    teams *owner = self->owner;
    const backend *target = owner->target;
    if (room > INT_MAX)
        return FAIL(&self->problem, STK_UNSUPPORTED,
                    "an exchange is too large for MPI; lower --max-num-batched-tokens");
    if (room > owner->staging_count) {
        if (!wait_for_device(self))
            return false;
        target->ops->host_free(target->dev, owner->staging);
        owner->staging_count = ROUND_UP(room + room / 4, MOST_GATHERED_FLOATS);
        owner->staging =
            target->ops->host_allocate(target->dev, owner->staging_count * sizeof(float), &self->problem);
        if (!owner->staging)
            return false;
    }
    self->data = owner->staging;
    if (count > 0)
        target->ops->copy_to_host(target->dev, self->data + start, source, count * sizeof(float));
    return wait_for_device(self);
}

static bool unstage(staged *self, float *target, size_t start, size_t count)
{
    const backend *on = self->owner->target;
    if (count > 0)
        on->ops->copy_to_device(on->dev, target, self->data + start, count * sizeof(float));
    return true;
}

static void add_up(float *restrict sums, const float *restrict terms, size_t count, int term_count)
{
    for (int term = 0; term < term_count; term++, terms += count)
        for (size_t i = 0; i < count; i++)
            sums[i] += terms[i];
}

static bool gather(staged *self, const run_table *runs)
{
    mpi_request request;
    return finish(
        self, self->owner->link->mpi->gather(self->group, self->data, as_mpi(runs), &request, &self->problem),
        &request);
}

static run_table equal_runs(const staged *self, size_t count)
{
    run_table runs = {0};
    for (int member = 0; member < self->member_count; member++)
        add_run(&runs, member, count);
    return runs;
}

/* Leaves this member's run of the sum in its place among the staged floats. */
static bool scatter_sum(staged *self, const float *source, const run_table *runs)
{
    size_t count = (size_t)runs->counts[self->index];
    run_table received = equal_runs(self, count);
    mpi_request request;
    if (!stage(self, runs->total + received.total, source, 0, runs->total))
        return false;
    float *terms = self->data + runs->total;
    if (!finish(self,
                self->owner->link->mpi->deal(self->group, self->data, as_mpi(runs), terms, as_mpi(&received),
                                             &request, &self->problem),
                &request))
        return false;
    add_up(memcpy(self->data + runs->starts[self->index], terms, count * sizeof(float)), terms + count, count,
           self->member_count - 1);
    return true;
}

static bool sum(staged *self, float *values, size_t count)
{
    if (count <= MOST_GATHERED_FLOATS || self->member_count == 2) {
        run_table runs = equal_runs(self, count);
        if (!stage(self, runs.total, values, self->index * count, count) || !gather(self, &runs))
            return false;
        add_up(self->data, self->data + count, count, self->member_count - 1);
        return unstage(self, values, 0, count);
    }
    run_table runs = {0};
    for (int member = 0; member < self->member_count; member++)
        add_run(&runs, member, count * (member + 1) / self->member_count - runs.total);
    return scatter_sum(self, values, &runs) && gather(self, &runs) && unstage(self, values, 0, count);
}

static bool exchange_runs(staged *self, const exchange_args *args)
{
    run_table runs = {0};
    for (int member = 0; member < self->member_count; member++)
        add_run(&runs, member, args->counts[member]);
    size_t start = (size_t)runs.starts[self->index];
    size_t count = args->counts[self->index];
    if (args->kind == EXCHANGE_SCATTER_SUM)
        return scatter_sum(self, args->source, &runs) && unstage(self, args->target, start, count);
    return stage(self, runs.total, args->source, start, count) && gather(self, &runs) &&
           unstage(self, args->target, 0, runs.total);
}

static bool exchange_staged(staged *self, const exchange_args *args)
{
    const mpi_table *mpi = self->owner->link->mpi;
    size_t bytes = args->count * sizeof(float);
    int distance = 1 + args->skipped_count;
    mpi_request request;
    switch (args->kind) {
    case EXCHANGE_SUM:
        return sum(self, args->target, args->count);
    case EXCHANGE_PASS_ON:
        return stage(self, args->count, args->source, 0, args->count) &&
               finish(self,
                      mpi->send(self->group, self->index + distance, 0, self->data, bytes, &request,
                                &self->problem),
                      &request);
    case EXCHANGE_TAKE_OVER:
        return stage(self, args->count, NULL, 0, 0) &&
               finish(self,
                      mpi->receive(self->group, self->index - distance, 0, self->data, bytes, &request,
                                   &self->problem),
                      &request) &&
               unstage(self, args->target, 0, args->count);
    default:
        return exchange_runs(self, args);
    }
}

static void exchange(void *context, rank_axis axis, const exchange_args *args)
{
    teams *self = context;
    if (self->direct[axis]) {
        self->target->ops->exchange(self->target->dev, self->direct[axis], args);
        return;
    }
    staged job = {.owner = self,
                  .group = teams_group(axis),
                  .index = self->share->indices[axis],
                  .member_count = self->share->counts[axis]};
    if (!self->link->failed && !exchange_staged(&job, args))
        wire_fail(self->link, &job.problem);
}

/* ---- Through NCCL ---- */

const char *teams_find_nccl(const op_table *ops, stk_error *err)
{
    if (ops->team_library)
        return ops->team_library(err);
    error_set(err, STK_UNSUPPORTED, "the CUDA plug-in was built without nccl.h");
    return NULL;
}

static bool join_directly(teams *self, rank_axis axis, stk_error *err)
{
    const model_share *share = self->share;
    const op_table *ops = self->target->ops;
    wire *link = self->link;
    int first = teams_first_rank(share, link->rank, axis);
    team_name name;
    if (link->rank == first) {
        if (!ops->team_name_make(&name, err))
            return false;
        for (int member = 0; member < share->counts[axis]; member++)
            wire_send_bytes(link, first + member * teams_stride(share, axis), TAG_GREETING, &name,
                            sizeof name);
    }
    buffer message = {0};
    if (wire_receive(link, first, TAG_GREETING, &message) && wire_flush(link))
        self->direct[axis] = ops->team_join(self->target->dev, (const team_name *)message.data,
                                            share->indices[axis], share->counts[axis], err);
    buffer_free(&message);
    return wire_check(link, err) && self->direct[axis];
}

/* Each pair in turn, in the same order on all. */
static void connect_replicas(teams *self, float *value)
{
    int own = self->share->indices[AXIS_REPLICA];
    for (int sender = 0; sender < self->prefill_count; sender++)
        for (int receiver = self->prefill_count; receiver < self->share->counts[AXIS_REPLICA]; receiver++)
            if (own == sender || own == receiver)
                exchange(self, AXIS_REPLICA,
                         &(exchange_args){.kind = own == sender ? EXCHANGE_PASS_ON : EXCHANGE_TAKE_OVER,
                                          .source = value,
                                          .target = value,
                                          .count = 1,
                                          .skipped_count = receiver - sender - 1});
}

/* NCCL connects at a team's first exchange, which must not be one that a graph records. */
static bool connect_directly(teams *self, stk_error *err)
{
    const model_share *share = self->share;
    const backend *target = self->target;
    size_t counts[MAX_RANKS];
    for (int i = 0; i < MAX_RANKS; i++)
        counts[i] = 1;
    region memory = {0};
    size_t bytes = (MAX_RANKS + 1) * sizeof(float);
    bool ok = target->ops->region_reserve(target->dev, &memory, bytes, err) &&
              target->ops->region_resize(target->dev, &memory, bytes, err);
    if (ok) {
        float *values = (float *)memory.base;
        target->ops->move(
            target->dev,
            &(move_args){.row_count = 1, .row_bytes = bytes, .target = values, .target_stride_bytes = bytes});
        const bool wanted[] = {[EXCHANGE_SUM] = share->counts[AXIS_TENSOR] > 1,
                               [EXCHANGE_GATHER] = share->counts[AXIS_TENSOR] > 1,
                               [EXCHANGE_PASS_ON] = !share_is_last(share, AXIS_STAGE),
                               [EXCHANGE_TAKE_OVER] = !share_is_first(share, AXIS_STAGE)};
        for (exchange_kind kind = 0; kind < COUNT_OF(wanted); kind++)
            if (wanted[kind])
                exchange(
                    self, kind >= EXCHANGE_PASS_ON ? AXIS_STAGE : AXIS_TENSOR,
                    &(exchange_args){
                        .kind = kind, .source = values, .target = values + 1, .count = 1, .counts = counts});
        connect_replicas(self, values);
        if (!teams_wait(self, err))
            return false; /* the device may yet use the memory */
    }
    target->ops->region_release(target->dev, &memory);
    return ok;
}

bool teams_join(teams *self, bool by_nccl, stk_error *err)
{
    model_share *share = self->share;
    share->exchange = exchange;
    share->context = self;
    share->waits_in_exchanges = !by_nccl && teams_stride(share, AXIS_REPLICA) > 1;
    self->copied = self->target->ops->fence_create(self->target->dev, err);
    if (!self->copied || !by_nccl)
        return self->copied != NULL;
    for (rank_axis axis = 0; axis < AXIS_COUNT; axis++) {
        bool exchanges = axis == AXIS_REPLICA ? share_pools_experts(share) || self->prefill_count > 0
                                              : share->counts[axis] > 1;
        if (exchanges && !join_directly(self, axis, err))
            return false;
    }
    return connect_directly(self, err);
}

bool teams_check(teams *self, stk_error *err)
{
    for (rank_axis axis = 0; axis < AXIS_COUNT; axis++)
        if (self->direct[axis] && !self->target->ops->team_check(self->direct[axis], err))
            return false;
    return true;
}

bool teams_wait(teams *self, stk_error *err)
{
    const backend *target = self->target;
    stk_error problem;
    patience waiting = {0};
    target->ops->fence_record(target->dev, self->copied);
    while (!target->ops->fence_reached(target->dev, self->copied) && wire_pause(self->link, &waiting))
        if (!teams_check(self, &problem))
            wire_fail(self->link, &problem);
    if (!self->link->failed && !target->ops->fence_wait(target->dev, self->copied, &problem))
        wire_fail(self->link, &problem);
    return wire_check(self->link, err);
}

void teams_leave(teams *self)
{
    const backend *target = self->target;
    for (rank_axis axis = 0; axis < AXIS_COUNT; axis++)
        if (self->direct[axis])
            target->ops->team_leave(target->dev, self->direct[axis], self->link->failed);
    if (!self->copied || self->link->failed)
        return; /* MPI may yet write to the staging */
    target->ops->fence_free(target->dev, self->copied);
    target->ops->host_free(target->dev, self->staging);
}
