/* The first rank calls each of the others ten times a second, and they report. A process on the same host is
 * also looked up, which shows its death at once. Time is counted in ticks, so a process that was suspended
 * does not blame the others for it. */
#include "engine/parallel/watch.h"

#include "base/thread.h"

enum {
    TICKS_PER_SECOND = 10,
    HURRIED_TICKS = 6
};

typedef struct {
    rank_figures figures;
    stk_error failure;
} rank_report;

static rank_figures own_figures(watch *self)
{
    return (rank_figures){worker_describe(self->own), process_resident_bytes()};
}

rank_figures watch_figures(watch *self, int rank)
{
    pthread_mutex_lock(&self->lock);
    rank_figures figures = self->ranks[rank].figures;
    pthread_mutex_unlock(&self->lock);
    return figures;
}

static void note_figures(watch *self, int rank, rank_figures figures)
{
    pthread_mutex_lock(&self->lock);
    self->ranks[rank].figures = figures;
    pthread_mutex_unlock(&self->lock);
}

static bool is_visible(const watch *self, int rank)
{
    return process_is_visible(&self->ranks[self->link->rank].mark, &self->ranks[rank].mark);
}

static bool has_died(const watch *self, int rank)
{
    return is_visible(self, rank) && !process_lives(&self->ranks[rank].mark);
}

static bool blame(const watch *self, int rank, const char *fault, const char *detail, stk_error *err)
{
    const process_mark *mark = &self->ranks[rank].mark;
    return FAIL(err, STK_DEVICE, "rank %d (process %d on %s) %s%s", rank, mark->id, mark->host, fault,
                detail);
}

static bool check_rank(watch *self, int rank, buffer *message, stk_error *err)
{
    watched_rank *one = &self->ranks[rank];
    if (has_died(self, rank))
        return blame(self, rank, "has died", "", err);
    if (one->is_called && wire_poll(self->link, rank, TAG_REPORT, message)) {
        const rank_report *report = (const rank_report *)message->data;
        if (report->failure.status != STK_OK)
            return blame(self, rank, "failed: ", report->failure.message, err);
        note_figures(self, rank, report->figures);
        one->is_called = false;
        one->silent_ticks = 0;
    }
    if (!one->is_called)
        wire_send_bytes(self->link, rank, TAG_CALL, &(bool){false}, sizeof(bool));
    one->is_called = true;
    int most_ticks =
        self->hurried && !is_visible(self, rank) ? HURRIED_TICKS : self->timeout_seconds * TICKS_PER_SECOND;
    return ++one->silent_ticks <= most_ticks || blame(self, rank, "has stopped answering", "", err);
}

/* Returns whether to go on. */
static bool wait_a_tick(watch *self)
{
    pthread_mutex_lock(&self->lock);
    if (!self->stopping)
        thread_wait_for(&self->stop_wanted, &self->lock, 1.0 / TICKS_PER_SECOND);
    bool stopping = self->stopping;
    pthread_mutex_unlock(&self->lock);
    return !stopping;
}

void *watch_lead(void *context)
{
    watch *self = context;
    wire *link = self->link;
    buffer message = {0};
    stk_error problem;
    do {
        note_figures(self, 0, own_figures(self));
        for (int rank = 1; rank < link->rank_count && !link->failed; rank++)
            if (!check_rank(self, rank, &message, &problem))
                wire_fail(link, &problem);
    } while (!link->failed && wait_a_tick(self));
    buffer_free(&message);
    for (int rank = 1; link->failed && rank < link->rank_count; rank++)
        if (!has_died(self, rank))
            wire_send_bytes(link, rank, TAG_CALL, &(bool){true}, sizeof(bool));
    return NULL;
}

void watch_stop(watch *self)
{
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_signal(&self->stop_wanted);
    pthread_mutex_unlock(&self->lock);
}

/* A rank that has failed stays until the first has heard why. */
static bool answer_calls(watch *self, buffer *message, stk_error *err)
{
    watched_rank *first = &self->ranks[0];
    while (wire_poll(self->link, 0, TAG_CALL, message)) {
        if (*(const bool *)message->data)
            return FAIL(err, STK_CANCELLED, "the first rank ended the work");
        rank_report report = {.figures = own_figures(self)};
        wire_check(self->link, &report.failure);
        wire_send_bytes(self->link, 0, TAG_REPORT, &report, sizeof report);
        first->silent_ticks = 0;
    }
    if (has_died(self, 0))
        return blame(self, 0, "has died", "", err);
    return is_visible(self, 0) || ++first->silent_ticks <= self->timeout_seconds * TICKS_PER_SECOND ||
           blame(self, 0, "has stopped answering", "", err);
}

bool watch_follow(watch *self, pthread_t worker_thread, stk_error *err)
{
    buffer message = {0};
    bool joined = false;
    bool ok = true;
    while (ok && (!joined || self->link->failed)) {
        if (joined)
            sleep_seconds(1.0 / TICKS_PER_SECOND);
        else
            joined = thread_join_within(worker_thread, 1.0 / TICKS_PER_SECOND);
        ok = answer_calls(self, &message, err);
    }
    buffer_free(&message);
    if (!ok)
        wire_fail(self->link, err);
    if (!joined)
        thread_join_within(worker_thread, 1);
    return ok;
}
