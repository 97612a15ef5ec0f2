/* Keeps a bounded number of inputs in the engine to be classified, and reports them in the order given. */
#include "tui/cli/class_window.h"

#include <stdlib.h>
#include <string.h>

#include "tui/cli/output.h"
#include "tui/image_file.h"

enum {
    WINDOW_BATCHES = 2, /* of max_num_seqs inputs, so that the engine always has the next ones */
    WINDOW_BYTES = 256 << 20,
    /* An image that waits in the engine holds megabytes of tiles. */
    CPU_IMAGES = 16,
    GPU_IMAGES = 96,
};

struct class_row {
    char *name;
    float *probabilities;
    char *problem;
    size_t bytes;
    bool has_image;
    bool has_ended;
};

static void free_row(class_row *row)
{
    free(row->name);
    free(row->probabilities);
    free(row->problem);
    *row = (class_row){0};
}

/* One trial gives the labels' names, and finds a fault of the settings before it fails every input. */
static bool find_labels(class_window *self, stk_error *err)
{
    stk_request request = self->settings;
    request.text = "a";
    if (!stk_submit(self->engine, &request, self->queue, NULL, err))
        return false;
    bool ok = (self->report.labels = json_array()) != NULL;
    const stk_event *event;
    while ((event = stk_queue_next(self->queue, -1))->kind != STK_EVENT_END)
        for (int i = 0; ok && event->kind == STK_EVENT_OUTPUT && event->labels && i < event->value_width; i++)
            ok = json_array_append_new(self->report.labels, json_string(event->labels[i])) == 0;
    if (event->status != STK_OK)
        return FAIL(err, event->status, "%s", event->message);
    return ok ? json_array_size(self->report.labels) > 0 || FAIL(err, STK_INVALID, "the model has no classes")
              : FAIL_NO_MEMORY(err);
}

bool class_window_open(class_window *self, stk_engine *engine, stk_error *err)
{
    self->engine = engine;
    stk_model_info *info = stk_model_describe(engine, NULL, err);
    stk_stats *stats = info ? stk_stats_take(engine, err) : NULL;
    if (stats) {
        self->size = WINDOW_BATCHES * info->max_num_seqs;
        self->image_limit = strcmp(stats->backend, "cpu") == 0 ? CPU_IMAGES : GPU_IMAGES;
        self->queue = stk_queue_open(err);
    }
    stk_free(info);
    stk_free(stats);
    if (!self->queue)
        return false;
    self->rows = calloc((size_t)self->size, sizeof *self->rows);
    return (self->rows || FAIL_NO_MEMORY(err)) && find_labels(self, err) &&
           class_report_begin(&self->report, err);
}

static bool end_row(class_row *row, const char *problem, stk_error *err)
{
    row->has_ended = true;
    return !problem || (row->problem = strdup(problem_of_part(problem, &(int){0}))) || FAIL_NO_MEMORY(err);
}

static bool take_event(const stk_event *event, stk_error *err)
{
    class_row *row = event->tag;
    if (event->kind == STK_EVENT_END)
        return end_row(row,
                       event->status != STK_OK ? event->message
                       : row->probabilities
                           ? NULL
                           : "the model gave a number that is not finite; try --dtype float32",
                       err);
    if (event->kind != STK_EVENT_OUTPUT)
        return true;
    for (int i = 0; i < event->value_width; i++)
        if (!isfinite(event->values[i]))
            return true;
    size_t bytes = (size_t)event->value_width * sizeof *event->values;
    row->probabilities = malloc(bytes);
    if (!row->probabilities)
        return FAIL_NO_MEMORY(err);
    memcpy(row->probabilities, event->values, bytes);
    return true;
}

/* Reports the oldest row, if it has ended or ends while this waits for up to `timeout_ms` for each event. */
static bool advance(class_window *self, int timeout_ms, stk_error *err)
{
    class_row *row = &self->rows[self->reported_count % (uint64_t)self->size];
    progress_count("classifying", self->reported_count, self->total_count);
    while (!row->has_ended) {
        const stk_event *event = stk_queue_next(self->queue, timeout_ms);
        if (!event)
            return true;
        if (!take_event(event, err))
            return false;
    }
    bool ok = class_report_row(&self->report, row->name, row->probabilities, row->problem, err);
    self->reported_count++;
    self->failed_count += row->problem != NULL;
    self->image_count -= row->has_image;
    self->held_bytes -= row->bytes;
    free_row(row);
    return ok;
}

static char *dump_messages(const class_input *input)
{
    json_t *parts = json_pack("[O]", input->image);
    json_t *list = parts ? json_pack("[o]", user_message(parts, input->text, input->text_length)) : NULL;
    char *text = json_text(list, JSON_COMPACT);
    json_decref(list);
    json_decref(parts);
    return text;
}

static bool submit(class_window *self, class_row *row, const class_input *input, stk_error *err)
{
    stk_request request = self->settings;
    char *messages = NULL;
    if (input->image) {
        request.messages = messages = dump_messages(input);
        request.no_generation_prompt = !request.labels;
        if (!messages)
            return FAIL_NO_MEMORY(err);
    } else {
        request.text = input->text;
        request.text_length = input->text_length;
    }
    row->has_image = messages != NULL;
    row->bytes = messages ? strlen(messages) : input->text_length;
    self->image_count += row->has_image;
    self->held_bytes += row->bytes;
    stk_error refusal;
    bool is_submitted = stk_submit(self->engine, &request, self->queue, row, &refusal);
    free(messages);
    return is_submitted || end_row(row, refusal.message, err);
}

static bool is_full(const class_window *self)
{
    return self->added_count - self->reported_count == (uint64_t)self->size ||
           self->image_count == self->image_limit || self->held_bytes >= WINDOW_BYTES;
}

bool class_window_add(class_window *self, const class_input *input, stk_error *err)
{
    while (is_full(self))
        if (!advance(self, -1, err))
            return false;
    class_row *row = &self->rows[self->added_count++ % (uint64_t)self->size];
    row->name = strdup(input->name);
    if (!row->name)
        return FAIL_NO_MEMORY(err);
    return (input->problem ? end_row(row, input->problem, err) : submit(self, row, input, err)) &&
           advance(self, 0, err);
}

bool class_window_drain(class_window *self, stk_error *err)
{
    while (self->reported_count < self->added_count)
        if (!advance(self, -1, err))
            return false;
    return true;
}

void class_window_close(class_window *self)
{
    progress_end();
    stk_queue_close(self->queue);
    for (int i = 0; self->rows && i < self->size; i++)
        free_row(&self->rows[i]);
    free(self->rows);
    json_decref(self->report.labels);
}
