/* The ranks of a host take its cards in turn, or share its cores and its memory evenly. */
#include "engine/parallel/devices.h"

#include <string.h>

#include "base/log.h"
#include "kernels/cpu/host.h"

/* The other ranks on its host, of those before `end`. */
static int count_neighbours(const meeting *met, int rank, int end)
{
    int count = 0;
    for (int other = 0; other < end; other++)
        count += other != rank && process_same_host(&met->marks[rank], &met->marks[other]);
    return count;
}

device_options devices_choose(const meeting *met)
{
    const rank_settings *settings = &met->settings;
    int rank = met->link.rank;
    int cores = host_core_count() / (1 + count_neighbours(met, rank, met->link.rank_count));
    return (device_options){.thread_count = settings->thread_count ? settings->thread_count : MAX(cores, 1),
                            .kernels = settings->kernels[0] ? settings->kernels : NULL,
                            .deterministic = settings->deterministic,
                            .card = count_neighbours(met, rank, rank)};
}

typedef struct {
    ranks *owner;
    char kernels[MAX_RANKS][sizeof((order_answer){0}.kernels)];
} roll_call;

static bool note_device(void *context, int rank, const order_answer *answer)
{
    roll_call *roll = context;
    if (answer) {
        roll->owner->devices[rank] = answer->device;
        memcpy(roll->kernels[rank], answer->kernels, sizeof answer->kernels);
    }
    return true;
}

/* Each rank of a team draws the next token for itself, so all must round alike. */
static bool check_alike(const roll_call *roll, stk_error *err)
{
    for (int rank = 1; rank < ranks_all(roll->owner).count; rank++)
        if (strcmp(roll->kernels[rank], roll->kernels[0]) != 0)
            return FAIL(err, STK_UNSUPPORTED,
                        "rank 0 runs %s kernels and rank %d %s; choose one set with --device and --kernels",
                        roll->kernels[0], rank, roll->kernels[rank]);
    return true;
}

static bool is_on_host(const ranks *self)
{
    return strcmp(self->own.target.ops->name, "cpu") == 0;
}

/* The ranks that use the same memory as this one, itself included. */
static int count_sharers(const ranks *self, int rank)
{
    if (is_on_host(self))
        return 1 + count_neighbours(&self->met, rank, ranks_all(self).count);
    int count = 1;
    for (int other = 0; other < ranks_all(self).count; other++)
        count += other != rank && memcmp(self->devices[rank].identity, self->devices[other].identity,
                                         sizeof self->devices->identity) == 0;
    return count;
}

static bool choose_carrier(ranks *self, const char *name, stk_error *err)
{
    const rank_settings *settings = &self->met.settings;
    const op_table *ops = self->own.target.ops;
    bool insists = name && strcmp(name, "nccl") == 0;
    if (is_on_host(self) || (name && strcmp(name, "mpi") == 0))
        return !insists ||
               FAIL(err, STK_INVALID, "--collectives nccl needs GPUs, and the ranks are on the CPU");
    for (int rank = 0; rank < ranks_all(self).count; rank++) {
        if (count_sharers(self, rank) == 1)
            continue;
        if (insists)
            return FAIL(err, STK_INVALID,
                        "--collectives nccl needs a card for each rank, and rank %d shares its card", rank);
        log_line(LOG_LEVEL_WARNING,
                 "there are fewer cards than ranks, so exchanges pass through host memory, without graphs");
        return true;
    }
    int most_summed =
        MAX(settings->counts[AXIS_TENSOR], settings->splits_experts ? settings->counts[AXIS_REPLICA] : 1);
    if (most_summed * settings->counts[AXIS_STAGE] == 1 && settings->prefill_count == 0)
        return true; /* replicas that never exchange */
    if (settings->deterministic && most_summed > 2)
        return FAIL(err, STK_UNSUPPORTED,
                    "--deterministic over more than 2 ranks needs --collectives mpi: the order of NCCL's "
                    "sums depends on the batch");
    self->by_nccl = teams_find_nccl(ops, err) != NULL;
    return self->by_nccl || FAIL_WITHIN(err, "the cards need NCCL, or else --collectives mpi");
}

bool devices_join(ranks *self, const char *carrier, stk_error *err)
{
    roll_call roll = {.owner = self};
    if (!ranks_await(self, ranks_all(self), TAG_LOADER_ANSWER, note_device, &roll, err))
        return false;
    if (!check_alike(&roll, err) || !choose_carrier(self, carrier, err))
        return false;
    ranks_order(self, ranks_all(self), (order){.kind = ORDER_JOIN, .count = self->by_nccl});
    return ranks_await(self, ranks_all(self), TAG_LOADER_ANSWER, note_device, &roll, err);
}

device_info devices_least(const ranks *self)
{
    device_info least = self->devices[0];
    for (int rank = 0; rank < ranks_all(self).count; rank++) {
        size_t sharers = (size_t)count_sharers(self, rank);
        least.total_bytes = MIN(least.total_bytes, self->devices[rank].total_bytes / sharers);
        least.free_bytes = MIN(least.free_bytes, self->devices[rank].free_bytes / sharers);
    }
    return least;
}
