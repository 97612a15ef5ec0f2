/* MPI's starting and finishing wait for ever for a rank that has died, so they run on a thread that can be
 * left behind. */
#include "engine/parallel/meeting.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/plugin.h"
#include "base/thread.h"
#include "engine/parallel/teams.h"
#include "engine/stoker.h"

enum {
    LEAST_START_SECONDS = 120,
    FINISH_SECONDS = 20
};

typedef struct {
    char build[64];
    process_mark mark;
} greeting;

static bool find_plugin(char path[PATH_MAX], stk_error *err)
{
    return plugin_find(path, "libstoker-mpi.so", "install Open MPI (libopenmpi-dev) and build again", err);
}

/* It stays loaded. Open MPI's own plug-ins look for its symbols among the global ones. */
const mpi_table *meeting_find_mpi(stk_error *err)
{
    char path[PATH_MAX];
    if (!find_plugin(path, err))
        return NULL;
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    const mpi_table *mpi = library ? dlsym(library, MPI_TABLE_SYMBOL) : NULL;
    if (!mpi)
        error_set(err, STK_NOT_FOUND, "cannot load MPI: %s; install Open MPI (openmpi-bin)", dlerror());
    else if (mpi->version != MPI_TABLE_VERSION)
        error_set(err, STK_UNSUPPORTED, "%s is from another build of stoker", path);
    return mpi && mpi->version == MPI_TABLE_VERSION ? mpi : NULL;
}

/* The ranks that we start run the program that came with the plug-in, since this one may be another that uses
 * the library. */
static bool find_program(char program[PATH_MAX], stk_error *err)
{
    static const char *const places[] = {"stoker", "../../bin/stoker"};
    char folder[PATH_MAX];
    if (!find_plugin(folder, err))
        return false;
    *strrchr(folder, '/') = '\0';
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (path_join(program, folder, places[i], NULL) && path_is_file(program))
            return true;
    return FAIL(err, STK_NOT_FOUND, "the program stoker, which the other ranks run, is not beside %s",
                folder);
}

model_share meeting_share(const rank_settings *settings, int rank)
{
    model_share share = {.splits_experts = settings->splits_experts};
    for (rank_axis axis = 0; axis < AXIS_COUNT; rank /= settings->counts[axis++]) {
        share.counts[axis] = settings->counts[axis];
        share.indices[axis] = rank % settings->counts[axis];
    }
    return share;
}

static int wanted_count(const rank_settings *settings)
{
    return settings->counts[AXIS_TENSOR] * settings->counts[AXIS_STAGE] * settings->counts[AXIS_REPLICA];
}

static bool hear_greetings(meeting *self, const greeting *own, buffer *message, stk_error *err)
{
    wire *link = &self->link;
    bool agreed =
        link->rank_count == wanted_count(&self->settings) ||
        FAIL(err, STK_INVALID, "the launcher started %d ranks, and the parallel sizes multiply to %d",
             link->rank_count, wanted_count(&self->settings));
    for (int rank = 0; rank < link->rank_count; rank++) {
        if (!wire_receive(link, rank, TAG_GREETING, message))
            return wire_check(link, err);
        const greeting *heard = (const greeting *)message->data;
        if (strncmp(heard->build, own->build, sizeof own->build) != 0)
            agreed = FAIL(err, STK_INVALID, "rank %d runs another build of stoker", rank);
        if (agreed)
            self->marks[rank] = heard->mark;
    }
    return agreed;
}

/* An empty answer calls the meeting off. */
static bool greet(meeting *self, buffer *message, stk_error *err)
{
    wire *link = &self->link;
    greeting own = {.mark = process_mark_own()};
    snprintf(own.build, sizeof own.build, STK_VERSION " " OPS_BUILD_ID " %zu", sizeof(rank_settings));
    wire_send_bytes(link, 0, TAG_GREETING, &own, sizeof own);
    if (link->rank == 0) {
        bool agreed = hear_greetings(self, &own, message, err);
        buffer_truncate(message, 0);
        if (agreed) {
            MESSAGE_PUT(message, self->settings);
            message_put(message, self->marks, link->rank_count * sizeof *self->marks);
        }
        wire_send(link, (index_range){1, link->rank_count - 1}, TAG_GREETING, message);
        return (wire_flush(link) || wire_check(link, err)) && agreed;
    }
    if (!wire_receive(link, 0, TAG_GREETING, message))
        return wire_check(link, err);
    if (message->length == 0)
        return FAIL(err, STK_CANCELLED, "the first rank called the work off");
    message_reader reader = {message->data};
    self->settings = MESSAGE_TAKE(&reader, rank_settings);
    size_t mark_bytes = link->rank_count * sizeof *self->marks;
    memcpy(self->marks, message_take(&reader, mark_bytes), mark_bytes);
    return true;
}

static bool meet(meeting *self, stk_error *err)
{
    wire *link = &self->link;
    char program[PATH_MAX];
    char *command[] = {program, "--rank", NULL};
    link->rank_count = wanted_count(&self->settings);
    if ((self->starts_others && !find_program(program, err)) ||
        !link->mpi->start(self->starts_others ? command : NULL, &link->rank, &link->rank_count, err))
        return false;
    buffer message = {0};
    bool agreed = greet(self, &message, err);
    buffer_free(&message);
    if (!agreed) {
        if (!link->failed)
            link->mpi->finish();
        return false;
    }
    model_share share = meeting_share(&self->settings, link->rank);
    for (rank_axis axis = 0; axis < AXIS_COUNT; axis++)
        if (share.counts[axis] > 1 &&
            !link->mpi->split(teams_group(axis), teams_first_rank(&share, link->rank, axis), err))
            return false;
    return true;
}

static void *run_meeting(void *context)
{
    meeting *self = context;
    if (meet(self, &self->problem))
        self->problem.status = STK_OK;
    return NULL;
}

bool meeting_open(meeting *self, stk_error *err)
{
    pthread_t thread;
    pthread_mutex_init(&self->link.lock, NULL);
    int seconds = MAX(self->settings.timeout_seconds, LEAST_START_SECONDS);
    self->link.mpi = meeting_find_mpi(err);
    if (!self->link.mpi || !thread_start(&thread, "stoker-meet", run_meeting, self, err))
        return false;
    if (!thread_join_within(thread, seconds))
        return FAIL(err, STK_IO, "the ranks did not find each other within %d s", seconds);
    return self->problem.status == STK_OK || FAIL(err, self->problem.status, "%s", self->problem.message);
}

static void *run_parting(void *context)
{
    meeting *self = context;
    if (wire_flush(&self->link))
        self->link.mpi->finish();
    return NULL;
}

void meeting_close(meeting *self)
{
    pthread_t thread;
    if (thread_start(&thread, "stoker-part", run_parting, self, NULL))
        thread_join_within(thread, FINISH_SECONDS);
}
