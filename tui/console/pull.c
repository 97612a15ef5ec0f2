/* /pull: a download on a thread of its own, which leaves the engine free to load other models meanwhile. */

#include "base/thread.h"
#include "tui/console/state.h"

static bool note_progress(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes)
{
    (void)file;
    pull_state *pull = context;
    pull->done_bytes = done_bytes;
    pull->total_bytes = total_bytes;
    return !pull->is_cancelled;
}

static void *download(void *context)
{
    pull_state *pull = context;
    if (stk_local_pull(pull->name, note_progress, pull, &pull->outcome))
        pull->outcome.status = STK_OK;
    pull->has_ended = true;
    return NULL;
}

void pull_start(console *self, const char *name)
{
    pull_state *pull = &self->pull;
    if (pull->is_running) {
        say(self, BLOCK_ERROR, "%s is still downloading; Ctrl-C stops that", pull->name);
        return;
    }
    *pull = (pull_state){0};
    snprintf(pull->name, sizeof pull->name, "%s", name);
    stk_error err;
    pull->is_running = thread_start(&pull->thread, "stoker-pull", download, pull, &err);
    if (!pull->is_running)
        say(self, BLOCK_ERROR, "%s", err.message);
}

void pull_check(console *self)
{
    pull_state *pull = &self->pull;
    if (!pull->is_running || !pull->has_ended)
        return;
    pull_stop(self);
    if (pull->outcome.status == STK_OK)
        say(self, BLOCK_NOTE, "%s is downloaded; /model switches to it", pull->name);
    else
        say(self, pull->outcome.status == STK_CANCELLED ? BLOCK_NOTE : BLOCK_ERROR, "%s",
            pull->outcome.message);
}

void pull_stop(console *self)
{
    self->pull.is_cancelled = true;
    if (self->pull.is_running)
        pthread_join(self->pull.thread, NULL);
    self->pull.is_running = false;
}
