/* The main loop, and the keys that work in every view. */
#include "tui/console/console.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "tui/console/commands/commands.h"
#include "tui/console/screen/draft.h"
#include "tui/console/screen/terminal.h"
#include "tui/console/screen/theme.h"
#include "tui/console/views/views.h"
#include "tui/model_facts.h"

enum {
    READ_BYTES = 64 << 10,
    NOTE_BYTES = 2 * STK_ERROR_BYTES
};

static const double FRAME_SECONDS = 1.0 / 30; /* between frames that the engine causes; a key draws at once */
static const double BUSY_TICK_SECONDS = 0.1;
static const double IDLE_TICK_SECONDS = 0.5;
static const double FLASH_SECONDS = 3;

void say(console *self, block_kind kind, const char *format, ...)
{
    char text[NOTE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    transcript_note(&self->shown, kind, text);
    if (self->view != &chat_view && kind != BLOCK_TABLE)
        flash(self, "%s", text);
}

void flash(console *self, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->flash, sizeof self->flash, format, arguments);
    va_end(arguments);
    self->flash_end_time = clock_seconds() + FLASH_SECONDS;
}

void close_view(console *self)
{
    if (self->view->close)
        self->view->close(self);
    free(self->view_state);
    self->view_state = NULL;
    self->view = &chat_view;
}

void return_to_chat(console *self, const key_press *key)
{
    close_view(self);
    chat_view.press(self, key);
}

void *open_view(console *self, const view *next, size_t state_bytes)
{
    close_view(self);
    self->view_state = calloc(1, state_bytes);
    if (self->view_state)
        self->view = next;
    else
        say(self, BLOCK_ERROR, "out of memory");
    return self->view_state;
}

bool open_port(console *self, int port, stk_error *err)
{
    http_options options = self->chosen->http;
    options.port = port;
    http_server *opened = http_server_start(self->engine, &options, err);
    if (!opened)
        return false;
    http_server_stop(self->server, 0);
    self->server = opened;
    self->chosen->http.port = http_server_port(opened);
    say(self, BLOCK_NOTE, "listening on %s/v1", http_server_url(opened));
    return true;
}

static void toggle_view(console *self, const view *wanted, void (*open)(console *self))
{
    if (self->view == wanted)
        close_view(self);
    else
        open(self);
}

/* Outside the chat Alt means nothing, so this is Esc and a key that followed it closely. */
static bool is_escape_then_text(const key_press *key)
{
    return key->kind == PRESS_SEQUENCE && key->length == 2 && key->bytes[1] >= ' ' && key->bytes[1] <= '~';
}

static void press_key(console *self, const key_press *key)
{
    if (key->kind == PRESS_DARK_BACKGROUND || key->kind == PRESS_LIGHT_BACKGROUND) {
        theme_set_light(key->kind == PRESS_LIGHT_BACKGROUND);
        terminal_repaint();
        return;
    }
    self->flash_end_time = 0;
    if (key->kind == PRESS_F1)
        toggle_view(self, &help_view, help_open);
    else if (key->kind == PRESS_F2)
        toggle_view(self, &engine_view, engine_view_open);
    else if (key->kind == PRESS_F3)
        toggle_view(self, &models_view, models_view_open);
    else if (is_control(key, 'Z'))
        terminal_suspend();
    else if (is_control(key, 'L'))
        terminal_repaint();
    else if (self->view != &chat_view &&
             (key->kind == PRESS_ESCAPE || is_control(key, 'C') || is_control(key, 'D')))
        close_view(self);
    else if (self->view != &chat_view && is_escape_then_text(key))
        return_to_chat(self, &(key_press){PRESS_TEXT, key->bytes + 1, 1});
    else
        self->view->press(self, key);
}

bool take_events(console *self)
{
    bool any = false;
    for (const stk_event *event; (event = stk_queue_next(self->queue, 0)); any = true) {
        if (event->tag == &self->chat)
            chat_handle(self, event);
        else if (event->tag == &self->classify)
            classify_handle(self, event);
        else if (event->tag == &self->lora)
            lora_handle(self, event);
        else if (event->tag == &self->load_test)
            load_test_handle(self, event);
        else
            models_handle(self, event);
    }
    chat_send_waiting(self);
    return any;
}

static void show_alert(void *context, const log_entry *entry)
{
    const console *self = context;
    /* Inspecting the listed models warns about each, which the log keeps. */
    if (self->view == &models_view && entry->level == STK_LOG_WARNING)
        return;
    say(context, entry->level == STK_LOG_ERROR ? BLOCK_ERROR : BLOCK_WARNING, "%s", entry->text);
}

static double tick_seconds(const console *self)
{
    bool is_busy = self->is_animated || self->chat.request || self->classify.request || self->models.load ||
                   self->pull.is_running || (self->watch.stats && self->watch.stats->unfinished_requests > 0);
    return is_busy ? BUSY_TICK_SECONDS : IDLE_TICK_SECONDS;
}

/* Gives false when the terminal has gone. */
static bool read_keys(key_reader *keys)
{
    char bytes[READ_BYTES];
    ssize_t count = read(STDIN_FILENO, bytes, sizeof bytes);
    if (count > 0)
        keys_feed(keys, bytes, (size_t)count, clock_seconds());
    return count > 0 || (count < 0 && (errno == EINTR || errno == EAGAIN));
}

/* Gives the signal that ended it, or 0. */
static int run_loop(console *self)
{
    key_reader keys = {0};
    int end_signal = 0;
    double tick_time = 0;
    double frame_time = 0;
    double next_frame = 0;
    while (!self->is_quitting && !end_signal && stk_engine_check(self->engine, NULL)) {
        double now = clock_seconds();
        if (now >= tick_time + tick_seconds(self)) {
            tick_time = next_frame = now;
            pull_check(self);
            monitor_update(&self->watch, self->engine);
        }
        if (now >= next_frame) {
            monitor_read_log(&self->watch, show_alert, self);
            frame_draw(self);
            frame_time = now;
            next_frame = INFINITY;
        }
        double wake_time = fmin(fmin(next_frame, tick_time + tick_seconds(self)), keys_deadline(&keys));
        /* Events that come before the next frame is due can wait for it, which spares the engine's cores. */
        struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0},
                                   {terminal_signal_descriptor(), POLLIN, 0},
                                   {isinf(next_frame) ? stk_queue_descriptor(self->queue) : -1, POLLIN, 0}};
        poll(watched, COUNT_OF(watched), (int)ceil(fmax(wake_time - clock_seconds(), 0) * 1000));

        if (take_events(self))
            next_frame = fmin(next_frame, frame_time + FRAME_SECONDS);
        if (watched[0].revents && !read_keys(&keys))
            end_signal = SIGHUP;
        for (key_press key; !self->is_quitting && keys_next(&keys, clock_seconds(), &key); next_frame = 0)
            press_key(self, &key);
        if (watched[1].revents) {
            end_signal = terminal_take_signals();
            next_frame = 0;
        }
    }
    keys_free(&keys);
    return end_signal;
}

static bool start(console *self, const char *model, stk_error *err)
{
    const settings *chosen = self->chosen;
    self->engine = stk_engine_open(&chosen->engine, err);
    self->queue = self->engine ? stk_queue_open(err) : NULL;
    if (!self->queue)
        return false;
    transcript_note(&self->shown, BLOCK_WELCOME, "");
    if (chosen->http.port != NOT_GIVEN && !open_port(self, chosen->http.port, err))
        return false;
    if (chosen->system)
        conversation_set_system(&self->talk, chosen->system);
    monitor_update(&self->watch, self->engine);
    if (!self->watch.stats)
        return FAIL_NO_MEMORY(err);
    models_switch(self, model ? model : default_model_name(self->engine, chosen));
    for (int i = 0; i < chosen->images.count; i++)
        images_attach(self, chosen->images.items[i]);
    return true;
}

static void finish(console *self)
{
    close_view(self);
    if (self->models.load)
        stk_cancel(self->engine, self->models.load);
    pull_stop(self);
    http_server_stop(self->server, 0);
    chat_free(self);
    stk_queue_close(self->queue);
    stk_engine_close(self->engine);
    completion_clear(&self->menu);
    free(self->load_test.requests);
    stk_free(self->models.current);
    transcript_free(&self->shown);
    conversation_free(&self->talk);
    monitor_close(&self->watch);
}

bool console_run(settings *chosen, const char *model, int *end_signal, stk_error *err)
{
    console *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_NO_MEMORY(err);
    self->chosen = chosen;
    self->view = &chat_view;
    self->shown.source = &self->talk;
    self->chat.think_budget = -1;
    monitor_open(&self->watch);
    terminal_options looks = {.theme = chosen->theme, .ascii = chosen->ascii, .mouse = !chosen->no_mouse};
    bool ok = start(self, model, err) && terminal_open(&looks, err);
    if (ok) {
        ok = draft_open(err);
        if (ok && chosen->resume)
            resume_view_open(self, "");
        if (ok) {
            *end_signal = run_loop(self);
            chat_recall_waiting(self);
            draft_remember(draft_text());
            ok = stk_engine_check(self->engine, err);
        }
        draft_close();
        terminal_close();
    }
    finish(self);
    free(self);
    return ok;
}
