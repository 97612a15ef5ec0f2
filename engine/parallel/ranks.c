/* Starts and ends a rank's threads, on the first rank and on the others. */
#include "engine/parallel/ranks.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "base/thread.h"
#include "engine/parallel/devices.h"

enum {
    DEFAULT_TIMEOUT_SECONDS = 30,
    PARTING_SECONDS = 2 /* for the workers of ranks that have failed */
};

/* MPI starts once in a process, and after a failure threads may be left that still use this. */
static ranks process_ranks;

static ranks *take_process(stk_error *err)
{
    static atomic_flag taken = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&taken)) {
        error_set(err, STK_UNSUPPORTED,
                  "MPI starts only once in a process, so only one of its engines can have ranks");
        return NULL;
    }
    /* NCCL would register the addresses that a graph exchanges, and ours are mapped anew as they grow. */
    setenv("NCCL_GRAPH_REGISTER", "0", 0);
    return &process_ranks;
}

bool ranks_are_wanted(const stk_engine_options *options)
{
    return (unsigned)options->tensor_parallel_size > 1 || (unsigned)options->pipeline_parallel_size > 1 ||
           (unsigned)options->data_parallel_size > 1;
}

bool ranks_check_options(const stk_engine_options *options, stk_error *err)
{
    if (ranks_are_wanted(options) && (options->kv_offloading_size > 0 || options->kv_offloading_path))
        return FAIL(err, STK_UNSUPPORTED,
                    "--kv-offloading-size and --kv-offloading-path do not go with several ranks");
    int count = options->prefill_replicas;
    if (count < 0 || count >= MAX(options->data_parallel_size, 1))
        return FAIL(
            err, STK_INVALID,
            "--prefill-replicas %d must be positive, and leave one of --data-parallel-size %d to decode",
            count, MAX(options->data_parallel_size, 1));
    return count == 0 || !options->enable_expert_parallel ||
           FAIL(err, STK_UNSUPPORTED,
                "--prefill-replicas does not go with --enable-expert-parallel, whose replicas step together");
}

int ranks_prefill_count(const ranks *self)
{
    return self ? self->met.settings.prefill_count : 0;
}

int ranks_count_along(const ranks *self, rank_axis axis)
{
    return self ? self->met.settings.counts[axis] : 1;
}

bool ranks_check(ranks *self, stk_error *err)
{
    stk_error failure;
    return !self || wire_check(&self->met.link, &failure) ||
           FAIL(err, STK_DEVICE, "the engine has stopped: %s", failure.message);
}

static bool start_worker(ranks *self, stk_error *err)
{
    meeting *met = &self->met;
    const rank_settings *settings = &met->settings;
    int rank = met->link.rank;
    worker *own = &self->own;
    own->link = &met->link;
    own->device_name = settings->device;
    own->device = devices_choose(met);
    own->share = meeting_share(settings, rank);
    own->prefill_count = settings->prefill_count;
    pthread_mutex_init(&own->lock, NULL);
    watch *guard = &self->guard;
    guard->link = &met->link;
    guard->own = own;
    guard->timeout_seconds = settings->timeout_seconds;
    for (int other = 0; other < met->link.rank_count; other++)
        guard->ranks[other].mark = met->marks[other];
    pthread_mutex_init(&guard->lock, NULL);
    thread_condition_init(&guard->stop_wanted);
    return thread_start(&self->worker_thread, "stoker-rank", worker_run, own, err);
}

/* ---- The other ranks ---- */

bool stk_rank_follows(const stk_engine_options *options)
{
    stk_engine_options chosen = STK_ENGINE_OPTIONS_INIT;
    /* stk_engine_open then says what is wrong with them. */
    if (!options || !sized_copy(&chosen, options, "STK_ENGINE_OPTIONS_INIT", NULL))
        return false;
    return ranks_are_wanted(&chosen) && process_launch().rank > 0;
}

bool stk_rank_run(stk_error *err)
{
    stk_error problem;
    if (!process_launch().launched)
        return FAIL(err, STK_INVALID, "no launcher started this process as a rank");
    ranks *self = take_process(err);
    if (!self || !meeting_open(&self->met, err) || !start_worker(self, err))
        return false;
    if (!watch_follow(&self->guard, self->worker_thread, &problem))
        return FAIL(err, problem.status, "%s", problem.message);
    meeting_close(&self->met);
    return true;
}

/* ---- The first rank ---- */

void ranks_order(ranks *self, index_range peers, order given)
{
    buffer message = {0};
    MESSAGE_PUT(&message, given);
    wire_send(&self->met.link, peers, TAG_ORDER, &message);
}

bool ranks_await(ranks *self, index_range peers, int tag, answer_reader *read, void *context, stk_error *err)
{
    wire *link = &self->met.link;
    buffer message = {0};
    bool answered[MAX_RANKS] = {0};
    bool ok = true;
    bool cancelled = false;
    patience waiting = {0};
    for (int left = peers.count; left > 0 && wire_pause(link, &waiting);) {
        for (int rank = peers.first; rank < peers.first + peers.count; rank++) {
            if (answered[rank] || !wire_poll(link, rank, tag, &message))
                continue;
            const order_answer *answer = (const order_answer *)message.data;
            answered[rank] = true;
            left--;
            if (read)
                read(context, rank, answer);
            if (ok && answer->problem.status != STK_OK)
                ok = FAIL(err, answer->problem.status, "rank %d on %s: %s", rank, self->met.marks[rank].host,
                          answer->problem.message);
        }
        if (ok && read && !read(context, 0, NULL))
            ok = FAIL(err, STK_CANCELLED, "the load was cancelled");
        if (!ok && !cancelled && tag == TAG_LOADER_ANSWER)
            ranks_order(self, peers, (order){.kind = ORDER_CANCEL});
        cancelled = !ok;
    }
    buffer_free(&message);
    return ranks_check(self, err) && ok;
}

static bool read_settings(const stk_engine_options *options, rank_settings *settings, stk_error *err)
{
    const int sizes[] = {[AXIS_TENSOR] = options->tensor_parallel_size,
                         [AXIS_STAGE] = options->pipeline_parallel_size,
                         [AXIS_REPLICA] = options->data_parallel_size};
    *settings = (rank_settings){.splits_experts = options->enable_expert_parallel,
                                .prefill_count = options->prefill_replicas,
                                .thread_count = options->threads,
                                .deterministic = options->deterministic,
                                .timeout_seconds = options->distributed_timeout_seconds > 0
                                                       ? options->distributed_timeout_seconds
                                                       : DEFAULT_TIMEOUT_SECONDS};
    int count = 1;
    for (rank_axis axis = 0; axis < AXIS_COUNT; axis++) {
        if (sizes[axis] < 0 || sizes[axis] > MAX_RANKS / count)
            return FAIL(err, STK_INVALID, "the parallel sizes must be positive, and multiply to at most %d",
                        MAX_RANKS);
        settings->counts[axis] = MAX(sizes[axis], 1);
        count *= settings->counts[axis];
    }
    snprintf(settings->device, sizeof settings->device, "%s", options->device ? options->device : "auto");
    snprintf(settings->kernels, sizeof settings->kernels, "%s", options->kernels ? options->kernels : "");
    const char *carrier = options->collectives;
    return !carrier || strcmp(carrier, "auto") == 0 || strcmp(carrier, "nccl") == 0 ||
           strcmp(carrier, "mpi") == 0 ||
           FAIL(err, STK_INVALID, "--collectives must be auto, nccl or mpi, not %s", carrier);
}

static bool check_launch(launch_facts launch, stk_error *err)
{
    if (launch.unconnected)
        return FAIL(err, STK_INVALID, "srun started several tasks that MPI cannot join; give it --mpi=pmix");
    return launch.rank == 0 ||
           FAIL(err, STK_INVALID, "this process is rank %d, which must call stk_rank_run", launch.rank);
}

ranks *ranks_open(const stk_engine_options *options, backend *target, device_info *least, stk_error *err)
{
    rank_settings settings;
    launch_facts launch = process_launch();
    ranks *self =
        read_settings(options, &settings, err) && check_launch(launch, err) ? take_process(err) : NULL;
    if (!self)
        return NULL;
    self->met.settings = settings;
    self->met.starts_others = !launch.launched;
    if (!meeting_open(&self->met, err) || !start_worker(self, err) ||
        !thread_start(&self->watch_thread, "stoker-watch", watch_lead, &self->guard, err))
        return NULL;
    if (!devices_join(self, options->collectives, err)) {
        ranks_close(self);
        return NULL;
    }
    *target = self->own.target;
    *least = devices_least(self);
    return self;
}

/* The others have been told to end. One that we started and that is stuck or stopped is killed. */
static void see_others_off(const ranks *self)
{
    double deadline = clock_seconds() + PARTING_SECONDS;
    patience waiting = {0};
    for (int rank = 1; self->met.starts_others && rank < ranks_all(self).count; rank++) {
        const process_mark *mark = &self->met.marks[rank];
        while (process_lives(mark) && clock_seconds() < deadline)
            sleep_seconds(patience_seconds(&waiting));
        if (process_lives(mark))
            kill(mark->id, SIGKILL);
    }
}

void ranks_close(ranks *self)
{
    wire *link = &self->met.link;
    if (!link->failed)
        ranks_order(self, ranks_all(self), (order){.kind = ORDER_STOP});
    bool joined = false;
    for (bool last_try = false; !joined && !last_try;) {
        last_try = link->failed;
        joined = thread_join_within(self->worker_thread, PARTING_SECONDS);
    }
    watch_stop(&self->guard);
    pthread_join(self->watch_thread, NULL);
    if (!link->failed)
        meeting_close(&self->met);
    see_others_off(self);
}

void ranks_pack_stats(ranks *self, pack *room, stk_stats *stats)
{
    if (!self)
        return;
    const stk_rank_stats **rows = pack_take(room, ranks_all(self).count * sizeof *rows);
    for (int rank = 0; rank < ranks_all(self).count; rank++) {
        model_share share = meeting_share(&self->met.settings, rank);
        rank_figures figures = watch_figures(&self->guard, rank);
        stk_rank_stats row = {.process_id = self->met.marks[rank].id,
                              .replica = share.indices[AXIS_REPLICA],
                              .stage = share.indices[AXIS_STAGE],
                              .tensor_index = share.indices[AXIS_TENSOR],
                              .steps = figures.work.steps,
                              .tokens = figures.work.tokens,
                              .weight_bytes = figures.work.weight_bytes,
                              .workspace_bytes = figures.work.workspace_bytes,
                              .cache_bytes = figures.work.cache_bytes,
                              .resident_bytes = figures.resident_bytes,
                              .handed_bytes = figures.work.handed_bytes};
        if (ranks_prefill_count(self) > 0)
            row.role = pack_string(room, row.replica < ranks_prefill_count(self) ? "prefill" : "decode");
        row.host = pack_string(room, self->met.marks[rank].host);
        row.device_name = pack_string(room, self->devices[rank].name);
        const stk_rank_stats *copy = pack_copy(room, &row, sizeof row);
        if (rows)
            rows[rank] = copy;
    }
    stats->ranks = rows;
    stats->rank_count = ranks_all(self).count;
    stats->collectives = self->by_nccl ? "nccl" : "mpi";
    stats->device_failed |= self->met.link.failed;
}
