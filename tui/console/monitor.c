/* Turns the engine's counters into rates, and keeps its log. */
#include "tui/console/monitor.h"

#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/array.h"
#include "tui/console/store/private_file.h"
#include "tui/format.h"

enum {
    IDLE_SAMPLES = 3, /* the gap that a graph shows between bursts */
    MAX_INBOX_BYTES = 8 << 20,
    MAX_LOG_FILE_BYTES = 16 << 20
};

static const double SAMPLE_SECONDS = 0.5;

static void receive_line(void *context, stk_log_level level, const char *line)
{
    monitor *self = context;
    log_entry entry = {.level = level};
    struct tm now;
    strftime(entry.time, sizeof entry.time, "%H:%M:%S", localtime_r(&(time_t){time(NULL)}, &now));
    snprintf(entry.text, sizeof entry.text, "%s", line);
    pthread_mutex_lock(&self->inbox_lock);
    if (self->inbox.length < MAX_INBOX_BYTES)
        buffer_append(&self->inbox, &entry, sizeof entry);
    pthread_mutex_unlock(&self->inbox_lock);
}

void monitor_open(monitor *self)
{
    pthread_mutex_init(&self->inbox_lock, NULL);
    self->log_file = private_file_open(USER_STATE, "stoker/console.log", NULL);
    if (self->log_file >= 0 && lseek(self->log_file, 0, SEEK_END) > MAX_LOG_FILE_BYTES)
        (void)!ftruncate(self->log_file, 0);
    stk_log_set_sink(receive_line, self);
}

void monitor_close(monitor *self)
{
    stk_log_set_sink(NULL, NULL);
    monitor_read_log(self, NULL, NULL);
    if (self->log_file >= 0)
        close(self->log_file);
    pthread_mutex_destroy(&self->inbox_lock);
    stk_free(self->stats);
}

void monitor_read_log(monitor *self, void (*alert)(void *context, const log_entry *entry), void *context)
{
    pthread_mutex_lock(&self->inbox_lock);
    buffer arrived = self->inbox;
    self->inbox = (buffer){0};
    pthread_mutex_unlock(&self->inbox_lock);
    buffer written = {0};
    for (size_t at = 0; at + sizeof(log_entry) <= arrived.length; at += sizeof(log_entry)) {
        log_entry *entry =
            memcpy(&self->log[self->log_count++ % LOG_LINES], arrived.data + at, sizeof *entry);
        buffer_printf(&written, "%s ", entry->time);
        append_harmless(&written, entry->text, strlen(entry->text));
        buffer_append_byte(&written, '\n');
        if (alert && entry->level != STK_LOG_INFO)
            alert(context, entry);
    }
    if (self->log_file >= 0)
        private_file_write(self->log_file, written.data, written.length, NULL);
    buffer_free(&written);
    buffer_free(&arrived);
}

static void push_rate(float rates[HISTORY_SAMPLES], uint64_t now, uint64_t before, double seconds)
{
    memmove(rates, rates + 1, (HISTORY_SAMPLES - 1) * sizeof *rates);
    /* A total falls when a model is unloaded. */
    rates[HISTORY_SAMPLES - 1] = (float)((double)(now - MIN(before, now)) / seconds);
}

static bool is_at_rest(const monitor *self)
{
    for (int i = HISTORY_SAMPLES - IDLE_SAMPLES; i < HISTORY_SAMPLES; i++)
        if (self->decode_rates[i] > 0 || self->prefill_rates[i] > 0)
            return false;
    return self->totals.generated_tokens == self->sampled.generated_tokens &&
           self->totals.prefill_tokens == self->sampled.prefill_tokens;
}

void monitor_update(monitor *self, stk_engine *engine)
{
    stk_stats *stats = stk_stats_take(engine, NULL);
    if (!stats)
        return;
    stk_free(self->stats);
    self->stats = stats;
    engine_totals *totals = &self->totals;
    uint64_t tokens_before = totals->generated_tokens + totals->prefill_tokens;
    *totals = (engine_totals){0};
    for (int i = 0; i < stats->model_count; i++) {
        const stk_model_stats *model = stats->models[i];
        totals->running += model->running;
        totals->waiting += model->waiting - model->preempted;
        totals->preempted += model->preempted;
        totals->preemptions += model->preemptions;
        totals->generated_tokens += model->generated_tokens;
        totals->prefill_tokens += model->prefill_tokens;
    }
    double seconds = stats->time_seconds - self->sampled_time;
    /* A sample ends with a step. Otherwise long steps would make a steady rate jump between two values. */
    bool is_mid_step =
        totals->running > 0 && totals->generated_tokens + totals->prefill_tokens == tokens_before;
    if (seconds < SAMPLE_SECONDS || is_mid_step)
        return;
    if (!is_at_rest(self)) {
        push_rate(self->decode_rates, totals->generated_tokens, self->sampled.generated_tokens, seconds);
        push_rate(self->prefill_rates, totals->prefill_tokens, self->sampled.prefill_tokens, seconds);
    }
    self->sampled = *totals;
    self->sampled_time = stats->time_seconds;
}

const stk_model_stats *monitor_model(const monitor *self, const char *name)
{
    for (int i = 0; self->stats && i < self->stats->model_count; i++)
        if (strcmp(self->stats->models[i]->name, name) == 0)
            return self->stats->models[i];
    return NULL;
}
