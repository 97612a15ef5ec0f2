/* /classify: the probability of each label, for a text, for what is attached, or for the last message. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "tui/console/commands/commands.h"
#include "tui/image_file.h"
#include "tui/labels.h"

enum {
    MAX_BARS = 12
};

typedef struct {
    picture_list pictures;
    buffer text;
} subject;

/* A colon starts the text. One inside a word, as in 16:9, belongs to its label. */
static const char *find_colon(const char *argument)
{
    const char *colon = strstr(argument, ": ");
    return colon ? colon : argument + strlen(argument);
}

static bool gather(console *self, const char *typed, subject *out, stk_error *err)
{
    message *attached = &self->chat.attached;
    int last = chat_last_message(self);
    if (*typed)
        message_renew(attached);
    if (*typed || attached->content.length > 0 || attached->pictures.count > 0) {
        pictures_share(&out->pictures, &attached->pictures);
        buffer_printf(&out->text, "%s%s", buffer_text(&attached->content), typed);
    } else if (last >= 0) {
        pictures_share(&out->pictures, &self->talk.turns[last].pictures);
        if (out->pictures.count == 0)
            buffer_append_text(&out->text, buffer_text(&self->talk.turns[last].content));
    } else {
        return FAIL(err, STK_INVALID,
                    "there is nothing to classify; attach an /image or a /file, or add a text: "
                    "/classify good, bad: I liked it");
    }
    return !out->text.failed || FAIL_NO_MEMORY(err);
}

static char *dump_messages(const subject *source)
{
    json_t *parts = json_array();
    json_t *list =
        pictures_to_parts(&source->pictures, parts)
            ? json_pack("[o]", user_message(parts, buffer_text(&source->text), source->text.length))
            : NULL;
    char *text = json_text(list, JSON_COMPACT);
    json_decref(list);
    json_decref(parts);
    return text;
}

static void name_subject(char title[LABEL_BYTES], const subject *source)
{
    buffer text = {0};
    for (int i = 0; i < source->pictures.count; i++)
        buffer_printf(&text, "[%s] ", json_string_value(source->pictures.items[i]->name));
    buffer_append(&text, buffer_text(&source->text),
                  MIN(strcspn(buffer_text(&source->text), "\n"), LABEL_BYTES));
    label_set(title, buffer_text(&text));
    buffer_free(&text);
}

static bool submit(console *self, stk_request request, const char *typed, stk_error *err)
{
    subject source = {0};
    char *messages = NULL;
    bool ok = gather(self, typed, &source, err);
    if (ok && source.pictures.count > 0) {
        request.messages = messages = dump_messages(&source);
        request.no_generation_prompt = !request.labels;
        ok = messages || FAIL_NO_MEMORY(err);
    } else {
        request.text = buffer_text(&source.text);
    }
    classify_state *state = &self->classify;
    ok = ok && (state->request = stk_submit(self->engine, &request, self->queue, state, err)) != 0;
    name_subject(state->title, &source);
    message *attached = &self->chat.attached;
    attached->is_classified = ok && (attached->pictures.count > 0 || attached->content.length > 0);
    free(messages);
    pictures_free(&source.pictures);
    buffer_free(&source.text);
    return ok;
}

/* `argument` is [QUESTION?] LABELS[: TEXT]. */
static bool submit_with_labels(console *self, stk_request request, const char *argument, stk_error *err)
{
    const char *colon = find_colon(argument);
    const char *mark = memmem(argument, (size_t)(colon - argument), "? ", 2);
    const char *start = mark ? mark + 1 : argument;
    if (start == colon)
        return FAIL(err, STK_INVALID, "/classify needs labels after it, such as: /classify cat, dog, bird");
    char *question = mark ? strndup(argument, (size_t)(start - argument)) : NULL;
    label_list labels = {0};
    bool ok = (!mark || question || FAIL_NO_MEMORY(err)) &&
              label_list_parse(&labels, start, (size_t)(colon - start), err);
    request.labels = labels.names;
    request.label_count = labels.count;
    request.instruction = question;
    ok = ok && submit(self, request, colon + strspn(colon, ": "), err);
    label_list_free(&labels);
    free(question);
    return ok;
}

void slash_classify(console *self, const char *argument)
{
    if (self->classify.request) {
        say(self, BLOCK_ERROR, "/classify must wait for the last one; Ctrl-C stops it");
        return;
    }
    stk_request request = STK_REQUEST_INIT;
    request.task = STK_TASK_CLASSIFY;
    request.model = models_speaker(self);
    request.source = "console";
    stk_error err;
    bool has_classes = strcmp(self->models.current->task, "generate") != 0;
    if (!(has_classes ? submit : submit_with_labels)(self, request, argument, &err))
        say(self, BLOCK_ERROR, "%s", err.message);
}

static int likeliest_first(const void *first, const void *second, void *values)
{
    float a = ((const float *)values)[*(const int *)first];
    float b = ((const float *)values)[*(const int *)second];
    return (a < b) - (a > b);
}

static void show_bars(console *self, const stk_event *event)
{
    int *order = calloc((size_t)event->value_width, sizeof *order);
    buffer text = {.failed = !order};
    buffer_printf(&text, "%s\n", self->classify.title);
    for (int i = 0; order && i < event->value_width; i++)
        order[i] = i;
    if (order)
        qsort_r(order, (size_t)event->value_width, sizeof *order, likeliest_first, (void *)event->values);
    for (int i = 0; order && i < MIN(event->value_width, MAX_BARS); i++) {
        const char *label = event->labels[order[i]];
        buffer_printf(&text, "%.6f\t%.*s\n", event->values[order[i]], (int)strcspn(label, "\n"), label);
    }
    if (text.failed)
        say(self, BLOCK_ERROR, "out of memory");
    else
        transcript_note(&self->shown, BLOCK_BARS, text.data);
    if (event->value_width > MAX_BARS)
        say(self, BLOCK_NOTE, "and %d less likely", event->value_width - MAX_BARS);
    buffer_free(&text);
    free(order);
}

void classify_handle(console *self, const stk_event *event)
{
    if (event->kind == STK_EVENT_OUTPUT && event->labels)
        show_bars(self, event);
    if (event->kind != STK_EVENT_END)
        return;
    self->classify.request = 0;
    if (event->status == STK_CANCELLED)
        say(self, BLOCK_NOTE, "stopped classifying");
    else if (event->status != STK_OK)
        say(self, BLOCK_ERROR, "%s", event->message);
}
