/* Messages, progress and the standard streams. */
#include "tui/cli/output.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"
#include "tui/cli/command.h"

enum {
    BAR_CELLS = 24,
    MAX_INPUT_BYTES = 256 << 20,
    READ_BYTES = 64 << 10
};

static const double BAR_SECONDS = 0.05;
static const double LINE_SECONDS = 5;

/* Guarded by stderr's lock, since the log comes from any thread. */
static struct {
    char activity[32];
    bool on_screen;
    double start_time;
    uint64_t start_amount;
    double shown_time;
} progress;

static stk_log_level lowest_level;

void print_text(FILE *stream, const char *text, size_t length)
{
    if (!isatty(fileno(stream))) {
        fwrite(text, 1, length, stream);
        return;
    }
    buffer harmless = {0};
    append_harmless(&harmless, text, length);
    fputs(buffer_text(&harmless), stream);
    buffer_free(&harmless);
}

static void erase_bar(void)
{
    if (progress.on_screen)
        fputs("\r\033[K", stderr);
    progress.on_screen = false;
}

__attribute__((format(printf, 1, 0))) static void print_line(const char *format, va_list arguments)
{
    char message[2 * STK_ERROR_BYTES];
    vsnprintf(message, sizeof message, format, arguments);
    buffer line = {0};
    append_harmless(&line, message, strlen(message));
    flockfile(stderr);
    erase_bar();
    fprintf(stderr, "stoker: %s\n", line.failed ? "out of memory" : buffer_text(&line));
    funlockfile(stderr);
    buffer_free(&line);
}

void print_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
}

int report_usage(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
    return EXIT_USAGE;
}

int report_failure(const stk_error *err)
{
    print_note("%s", err->message);
    return EXIT_FAILURE;
}

static void print_log_line(void *context, stk_log_level level, const char *line)
{
    (void)context;
    if (level >= lowest_level)
        print_note("%s%s",
                   level == STK_LOG_WARNING ? "warning: "
                   : level == STK_LOG_ERROR ? "error: "
                                            : "",
                   line);
}

void print_log_from(stk_log_level level)
{
    stk_log_set_sink(NULL, NULL);
    lowest_level = level;
    stk_log_set_sink(print_log_line, NULL);
}

int finish_output(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return EXIT_SUCCESS;
    if (errno != EPIPE) /* a reader that has seen enough needs no telling */
        print_note("cannot write the output: %s", strerror(errno));
    return EXIT_FAILURE;
}

int print_json_result(json_t *value)
{
    if (!value) {
        print_note("cannot make the JSON: memory ran out, or a name is not UTF-8");
        return EXIT_FAILURE;
    }
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    json_decref(value);
    putchar('\n');
    return finish_output();
}

static void draw_bar(const char *line)
{
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    fputs("\r", stderr);
    print_text(stderr, line, MIN(strlen(line), size.ws_col > 0 ? size.ws_col - 1U : 79));
    fputs("\033[K", stderr);
    progress.on_screen = true;
}

static bool can_draw_bar(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

static void show_share(const char *activity, const char *file, uint64_t done, uint64_t total, bool in_bytes)
{
    bool has_bar = can_draw_bar();
    double now = clock_seconds();
    flockfile(stderr);
    if (strcmp(activity, progress.activity) != 0 || done < progress.start_amount) {
        snprintf(progress.activity, sizeof progress.activity, "%s", activity);
        progress.start_time = now;
        progress.start_amount = done;
        progress.shown_time = -INFINITY;
    }
    if (now - progress.shown_time >= (has_bar ? BAR_SECONDS : LINE_SECONDS)) {
        progress.shown_time = now;
        double share = MIN((double)done / (double)total, 1);
        char bar[BAR_CELLS + 1] = {0};
        memset(bar, '-', BAR_CELLS);
        memset(bar, '#', (size_t)(share * BAR_CELLS));
        double rate = (double)(done - progress.start_amount) / MAX(now - progress.start_time, 1e-3);
        char line[PATH_MAX];
        snprintf(line, sizeof line, "%s [%s] %3.0f%% of %s, %s/s  %s", activity, bar, share * 100,
                 (in_bytes ? format_bytes(total) : format_count((int64_t)total)).text,
                 (in_bytes ? format_bytes((uint64_t)rate) : format_amount(rate)).text, file);
        if (has_bar)
            draw_bar(line);
        else
            print_note("%s", line);
    }
    funlockfile(stderr);
}

void progress_show(const char *activity, const char *file, uint64_t done_bytes, uint64_t total_bytes)
{
    if (total_bytes > 0 && (can_draw_bar() || strcmp(activity, "downloading") == 0))
        show_share(activity, file, done_bytes, total_bytes, true);
}

void progress_count(const char *activity, uint64_t done_count, uint64_t total_count)
{
    if (total_count > 0 && can_draw_bar())
        show_share(activity, "", done_count, total_count, false);
}

void progress_hide(void)
{
    if (!isatty(STDOUT_FILENO))
        return;
    flockfile(stderr);
    erase_bar();
    progress.shown_time = -INFINITY;
    funlockfile(stderr);
}

void progress_end(void)
{
    flockfile(stderr);
    erase_bar();
    progress.activity[0] = '\0';
    funlockfile(stderr);
}

bool read_input(buffer *out, stk_error *err)
{
    char bytes[READ_BYTES];
    for (size_t count; (count = fread(bytes, 1, sizeof bytes, stdin)) > 0;) {
        buffer_append(out, bytes, count);
        if (out->length > MAX_INPUT_BYTES)
            return FAIL(err, STK_INVALID, "the input is over %s", format_bytes(MAX_INPUT_BYTES).text);
    }
    if (ferror(stdin) && errno != EBADF)
        return FAIL(err, STK_IO, "cannot read the input: %s", strerror(errno));
    if (out->failed)
        return FAIL_NO_MEMORY(err);
    return out->length == 0 || text_decode(out, err) || FAIL_WITHIN(err, "the input");
}

bool load_model(stk_engine *engine, const settings *chosen, const char *source, stk_error *err)
{
    stk_model_options options = chosen->model;
    options.source = source;
    stk_queue *queue = stk_queue_open(err);
    bool ok = queue && stk_model_load(engine, &options, queue, NULL, err);
    for (const stk_event *event; ok && (event = stk_queue_next(queue, -1));) {
        if (event->kind == STK_EVENT_END) {
            ok = event->status == STK_OK || FAIL(err, event->status, "%s", event->message);
            break;
        }
        progress_show(event->activity, event->file, event->done_bytes, event->total_bytes);
    }
    progress_end();
    stk_queue_close(queue);
    return ok;
}
