/* `stoker serve`: HTTP alone, until a signal comes. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "engine/tools.h"
#include "tui/cli/command.h"
#include "tui/cli/output.h"
#include "tui/model_facts.h"

enum {
    DEFAULT_PORT = 8000,
    DRAIN_MS = 10000,
    FAILED_DRAIN_MS = 500, /* for the errors of requests to reach their clients */
    RANK_CHECK_MS = 100
};

/* The first one named is the default. It loads last, so that it is not evicted. Among several, a load's tag
 * is its name. */
static bool start_loads(stk_engine *engine, const invocation *call, stk_queue *queue, stk_error *err)
{
    stk_model_options options = call->chosen.model;
    int index = call->argument_count;
    do {
        options.source = index > 0 ? call->arguments[index - 1] : default_model_name(engine, &call->chosen);
        options.secondary = index > 1;
        options.lora_modules = options.secondary ? NULL : call->chosen.model.lora_modules;
        options.max_model_len = options.secondary ? 0 : call->chosen.model.max_model_len;
        void *name = call->argument_count > 1 ? (void *)options.source : NULL;
        if (!stk_model_load(engine, &options, queue, name, err))
            return false;
    } while (--index > 0);
    return true;
}

/* Fails if a load or a rank does. */
static bool wait_for_signal(stk_engine *engine, stk_queue *queue, int signals, stk_error *err)
{
    stk_stats *stats = stk_stats_take(engine, err);
    if (!stats)
        return false;
    int timeout_ms = stats->rank_count > 0 ? RANK_CHECK_MS : -1;
    stk_free(stats);
    while (stk_engine_check(engine, err)) {
        struct pollfd watched[] = {{signals, POLLIN, 0}, {stk_queue_descriptor(queue), POLLIN, 0}};
        if (poll(watched, 2, timeout_ms) < 0 && errno != EINTR)
            return FAIL(err, STK_IO, "cannot wait for events: %s", strerror(errno));
        struct signalfd_siginfo received;
        if (watched[0].revents && read(signals, &received, sizeof received) > 0)
            return true;
        for (const stk_event *event; (event = stk_queue_next(queue, 0));) {
            if (event->kind == STK_EVENT_PROGRESS) {
                progress_show(event->activity, event->file, event->done_bytes, event->total_bytes);
                continue;
            }
            progress_end();
            if (event->status == STK_OK)
                continue;
            error_set(err, event->status, "%s", event->message);
            return event->tag ? FAIL_WITHIN(err, "%s", (const char *)event->tag) : false;
        }
    }
    return false;
}

int serve_command(invocation *call)
{
    if (call->argument_count > 1 && call->chosen.model.served_name)
        return report_usage("--served-model-name names one model, and %d are given", call->argument_count);
    http_options http = call->chosen.http;
    if (http.port == NOT_GIVEN)
        http.port = DEFAULT_PORT;
    print_log_from(STK_LOG_INFO);

    /* Before any thread starts, so that all of them inherit the mask. */
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &stops, NULL);
    int signals = signalfd(-1, &stops, SFD_CLOEXEC);

    stk_error err;
    if (signals < 0) {
        error_set(&err, STK_IO, "cannot watch for signals: %s", strerror(errno));
        return report_failure(&err);
    }
    stk_engine *engine = stk_engine_open(&call->chosen.engine, &err);
    stk_queue *queue = engine ? stk_queue_open(&err) : NULL;
    http_server *server =
        queue && start_loads(engine, call, queue, &err) ? http_server_start(engine, &http, &err) : NULL;
    bool ok = server && wait_for_signal(engine, queue, signals, &err);
    if (ok) {
        tools_hurry_ranks(engine);
        print_note("stopping; replies under way get %d s, unless another signal comes", DRAIN_MS / 1000);
    }
    pthread_sigmask(SIG_UNBLOCK, &stops, NULL);
    http_server_stop(server, ok ? DRAIN_MS : server && !stk_engine_check(engine, NULL) ? FAILED_DRAIN_MS : 0);
    ok = ok && stk_engine_check(engine, &err);
    stk_engine_close(engine);
    stk_queue_close(queue);
    close(signals);
    return ok ? EXIT_SUCCESS : report_failure(&err);
}
