/* Keeps a conversation as a log of records, and plays such a log back. */
#include "tui/console/store/conversation.h"

#include <fcntl.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/log.h"
#include "base/random.h"
#include "base/utf8.h"
#include "tui/console/store/private_file.h"
#include "tui/image_file.h"

#define FORMAT_NAME "stoker-conversation"

enum {
    FORMAT_VERSION = 1,
    NAME_LETTERS = 6,
    MAX_FILE_BYTES = 1 << 30
};

static const char *const ENDINGS[] = {[ENDING_COMPLETE] = "stop",
                                      [ENDING_UNFINISHED] = "unfinished",
                                      [ENDING_LENGTH] = "length",
                                      [ENDING_STOPPED] = "abort",
                                      [ENDING_FAILED] = "error"};

#define FIGURE(name)                                                                                         \
    {                                                                                                        \
#name, offsetof(reply_figures, name)                                                                 \
    }
static const struct {
    const char *name;
    size_t offset;
} FIGURES[] = {FIGURE(prompt_tokens),    FIGURE(cached_tokens),   FIGURE(output_tokens),
               FIGURE(queue_seconds),    FIGURE(prefill_seconds), FIGURE(decode_seconds),
               FIGURE(thinking_seconds), FIGURE(drafted_tokens),  FIGURE(accepted_tokens)};

void label_set(char label[LABEL_BYTES], const char *text)
{
    size_t length = utf8_valid_prefix(text, strnlen(text, LABEL_BYTES - 1));
    memmove(label, text, length);
    label[length] = '\0';
}

static void drop_turns(conversation *self, int count)
{
    for (; self->count > count; self->count--) {
        buffer_free(&self->turns[self->count - 1].content);
        buffer_free(&self->turns[self->count - 1].reasoning);
        pictures_free(&self->turns[self->count - 1].pictures);
    }
}

turn *conversation_put(conversation *self, int index, bool from_user)
{
    if (!ARRAY_RESERVE(self->turns, self->capacity, (size_t)self->count + 1))
        return NULL;
    drop_turns(self, index);
    self->turns[self->count] = (turn){.from_user = from_user};
    return &self->turns[self->count++];
}

static void close_file(conversation *self)
{
    if (self->has_file)
        close(self->descriptor);
    self->has_file = false;
}

void conversation_free(conversation *self)
{
    close_file(self);
    drop_turns(self, 0);
    free(self->turns);
    buffer_free(&self->system);
    *self = (conversation){0};
}

/* ---- Writing ---- */

static json_t *text_from(const buffer *text, size_t start)
{
    return json_stringn(buffer_text(text) + start, text->length - start);
}

json_t *turn_message(const turn *self)
{
    if (self->from_user) {
        json_t *parts = json_array();
        json_t *message = pictures_to_parts(&self->pictures, parts)
                              ? user_message(parts, buffer_text(&self->content), self->content.length)
                              : NULL;
        json_decref(parts);
        return message;
    }
    return json_pack("{s:s, s:o, s:o*}", "role", "assistant", "content", text_from(&self->content, 0),
                     "reasoning_content", self->reasoning.length > 0 ? text_from(&self->reasoning, 0) : NULL);
}

static json_t *turn_record(const conversation *self, int index)
{
    const turn *stored = &self->turns[index];
    json_t *record = turn_message(stored);
    bool ok = json_object_set_new(record, "at", json_integer(index)) == 0;
    if (ok && stored->from_user && stored->typed_start > 0)
        ok = json_object_update_new(record, json_pack("{s:s, s:I}", "files", stored->label, "typed_start",
                                                      (json_int_t)stored->typed_start)) == 0;
    if (ok && stored->pictures.count > 0)
        ok = json_object_set_new(record, "image_names", pictures_names(&stored->pictures)) == 0;
    if (ok && !stored->from_user)
        ok = json_object_update_new(record, json_pack("{s:s, s:s}", "model", stored->label, "finish_reason",
                                                      ENDINGS[stored->ending])) == 0;
    for (size_t i = 0; ok && !stored->from_user && i < COUNT_OF(FIGURES); i++) {
        double value = *(const double *)((const char *)&stored->figures + FIGURES[i].offset);
        bool is_count = strstr(FIGURES[i].name, "tokens");
        ok = json_object_set_new(record, FIGURES[i].name,
                                 is_count ? json_integer((json_int_t)value) : json_real(value)) == 0;
    }
    if (!ok)
        json_decref(record);
    return ok ? record : NULL;
}

static json_t *system_record(const conversation *self)
{
    return json_pack("{s:s, s:o}", "role", "system", "content", text_from(&self->system, 0));
}

static void append_record(buffer *out, json_t *record)
{
    char *text = json_text(record, JSON_REAL_PRECISION(6));
    if (text)
        buffer_printf(out, "%s\n", text);
    else
        out->failed = true;
    free(text);
    json_decref(record);
}

void conversation_serialize(const conversation *self, buffer *out)
{
    append_record(out,
                  json_pack("{s:s, s:i, s:I, s:s*}", "format", FORMAT_NAME, "version", FORMAT_VERSION,
                            "created", (json_int_t)time(NULL), "title", *self->title ? self->title : NULL));
    if (self->system.length > 0)
        append_record(out, system_record(self));
    for (int i = 0; i < self->count; i++)
        append_record(out, turn_record(self, i));
}

static bool start_file(conversation *self, stk_error *err)
{
    char stamp[32];
    char letters[NAME_LETTERS + 1];
    struct tm now;
    strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", localtime_r(&(time_t){time(NULL)}, &now));
    random_name(letters, NAME_LETTERS);
    snprintf(self->name, sizeof self->name, "%s-%s" CONVERSATION_SUFFIX, stamp, letters);
    char relative[2 * LABEL_BYTES];
    char path[PATH_MAX];
    snprintf(relative, sizeof relative, CONVERSATION_FOLDER "/%s", self->name);
    if (!user_path(path, USER_DATA, relative, err))
        return false;
    self->descriptor = private_file_open(USER_DATA, relative, err);
    self->has_file = self->descriptor >= 0;
    if (!self->has_file)
        return false;
    flock(self->descriptor, LOCK_EX | LOCK_NB);
    buffer text = {0};
    conversation_serialize(self, &text);
    bool ok =
        text.failed ? FAIL_NO_MEMORY(err) : private_file_write(self->descriptor, text.data, text.length, err);
    buffer_free(&text);
    if (!ok)
        unlink(path);
    return ok;
}

/* Takes the reference. A conversation gets its file with its first turn. */
static void store(conversation *self, json_t *record)
{
    stk_error err;
    bool ok = true;
    if (self->has_file) {
        ok = private_file_append(self->descriptor, record, &err);
    } else {
        json_decref(record);
        ok = self->count == 0 || start_file(self, &err);
    }
    if (!ok)
        close_file(self);
    if (!ok && !self->has_failed)
        log_line(LOG_LEVEL_ERROR, "this conversation is not being saved: %s; /export can write it elsewhere",
                 err.message);
    self->has_failed = !ok;
}

void conversation_store_turn(conversation *self)
{
    store(self, turn_record(self, self->count - 1));
    /* Starts the write to the disk, without making the screen wait for it. */
    if (self->has_file)
        sync_file_range(self->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
}

void conversation_store_growth(conversation *self, size_t content_length, size_t reasoning_length)
{
    const turn *last = &self->turns[self->count - 1];
    store(self, json_pack("{s:i, s:s, s:{s:o, s:o}}", "at", self->count - 1, "model", last->label, "delta",
                          "content", text_from(&last->content, content_length), "reasoning_content",
                          text_from(&last->reasoning, reasoning_length)));
}

void conversation_truncate(conversation *self, int count)
{
    drop_turns(self, count);
    store(self, json_pack("{s:i}", "keep", count));
}

void conversation_set_system(conversation *self, const char *text)
{
    buffer_free(&self->system);
    buffer_append_text(&self->system, text);
    store(self, system_record(self));
}

void conversation_set_title(conversation *self, const char *title)
{
    label_set(self->title, title);
    store(self, json_pack("{s:s}", "title", self->title));
}

void conversation_branch(conversation *self, int count)
{
    close_file(self);
    conversation_truncate(self, count);
}

/* ---- Reading ---- */

static const char *text_member(const json_t *record, const char *key)
{
    const char *text = json_string_value(json_member(record, key));
    return text ? text : "";
}

/* A string, or OpenAI's list of parts. False if it holds anything but text, and images if there are
 * `pictures`.
 */
static bool append_content(buffer *out, const json_t *content, picture_list *pictures, const json_t *names)
{
    if (json_is_string(content))
        buffer_append(out, json_string_value(content), json_string_length(content));
    size_t text_count = 0;
    size_t index;
    json_t *part;
    json_array_foreach (content, index, part) {
        if (json_is_string(json_member(part, "text")))
            buffer_printf(out, "%s%s", text_count++ > 0 ? "\n" : "", text_member(part, "text"));
        else if (!pictures ||
                 !pictures_add_part(pictures, part, json_array_get(names, (size_t)pictures->count)))
            return false;
    }
    return !content || json_is_string(content) || json_is_array(content);
}

static bool append_texts(turn *target, const json_t *message)
{
    const json_t *reasoning = json_member(message, "reasoning_content");
    return append_content(&target->content, json_member(message, "content"),
                          target->from_user ? &target->pictures : NULL,
                          json_member(message, "image_names")) &&
           append_content(&target->reasoning, reasoning ? reasoning : json_member(message, "reasoning"), NULL,
                          NULL);
}

static void read_details(turn *target, const json_t *record)
{
    label_set(target->label, text_member(record, target->from_user ? "files" : "model"));
    size_t typed_start = (size_t)json_integer_value(json_member(record, "typed_start"));
    if (typed_start <= target->content.length)
        target->typed_start = utf8_valid_prefix(buffer_text(&target->content), typed_start);
    for (size_t i = 0; i < COUNT_OF(ENDINGS); i++)
        if (strcmp(text_member(record, "finish_reason"), ENDINGS[i]) == 0)
            target->ending = (reply_ending)i;
    for (size_t i = 0; i < COUNT_OF(FIGURES); i++) {
        double value = json_number_value(json_member(record, FIGURES[i].name));
        *(double *)((char *)&target->figures + FIGURES[i].offset) = value >= 0 && value < 1e9 ? value : 0;
    }
}

/* `lost_count` is how many turns have gone missing in damaged lines, by which later places are too high. */
static bool play_record(conversation *self, const json_t *record, json_int_t *lost_count)
{
    const char *role = text_member(record, "role");
    if (json_member(record, "title"))
        label_set(self->title, text_member(record, "title"));
    if (strcmp(role, "system") == 0 || strcmp(role, "developer") == 0) {
        buffer_free(&self->system);
        return append_content(&self->system, json_member(record, "content"), NULL, NULL);
    }
    const json_t *keep = json_member(record, "keep");
    const json_t *place = keep ? keep : json_member(record, "at");
    json_int_t wanted = place ? MAX(MAX(json_integer_value(place), 0) - *lost_count, 0) : self->count;
    int index = (int)MIN(wanted, self->count);
    *lost_count += wanted - index;
    if (keep)
        drop_turns(self, index);
    const json_t *delta = json_member(record, "delta");
    if (!delta && !*role)
        return json_is_object(record);
    if (!delta && strcmp(role, "user") != 0 && strcmp(role, "assistant") != 0)
        return false;
    bool goes_on = delta && index == self->count - 1 && !self->turns[index].from_user;
    turn *target = goes_on ? &self->turns[index] : conversation_put(self, index, strcmp(role, "user") == 0);
    if (!target || !append_texts(target, delta ? delta : record))
        return false;
    read_details(target, record);
    if (delta)
        target->ending = ENDING_UNFINISHED;
    return true;
}

static bool play_messages(conversation *self, const json_t *messages, stk_error *err)
{
    json_int_t lost_count = 0;
    size_t index;
    json_t *message;
    json_array_foreach (messages, index, message) {
        if (!json_member(message, "role") || json_member(message, "tool_calls") ||
            !play_record(self, message, &lost_count))
            return FAIL(err, STK_UNSUPPORTED,
                        "message %zu is not a system, user or assistant message of text, or a user's with "
                        "images as data URLs",
                        index + 1);
    }
    return true;
}

static bool play_log(conversation *self, const buffer *text, int *damaged_count, stk_error *err)
{
    json_int_t lost_count = 0;
    const char *end = buffer_text(text) + text->length;
    for (const char *line = buffer_text(text); line < end || line == buffer_text(text);) {
        const char *newline = memchr(line, '\n', (size_t)(end - line));
        size_t length = (size_t)((newline ? newline : end) - line);
        json_t *record = json_parse(line, length, NULL);
        bool is_ours = strcmp(text_member(record, "format"), FORMAT_NAME) == 0;
        json_int_t version = json_integer_value(json_member(record, "version"));
        *damaged_count += length > 0 && !play_record(self, record, &lost_count);
        json_decref(record);
        if (line == buffer_text(text) && !is_ours)
            return FAIL(err, STK_INVALID, "it is neither a saved conversation nor OpenAI messages");
        if (is_ours && version > FORMAT_VERSION)
            return FAIL(err, STK_UNSUPPORTED, "it has format version %lld; a newer stoker wrote it",
                        (long long)version);
        line += length + 1;
    }
    return true;
}

bool conversation_read(conversation *self, const char *path, int *damaged_count, stk_error *err)
{
    buffer text = {0};
    *damaged_count = 0;
    if (!file_read(path, MAX_FILE_BYTES, &text, err)) {
        buffer_free(&text);
        return false;
    }
    /* A log that was torn inside a character is not valid text, so only the other formats are decoded. */
    if (*buffer_text(&text) != '{')
        text_decode(&text, NULL);
    json_t *whole = json_parse(buffer_text(&text), text.length, NULL);
    const json_t *messages = json_is_array(whole) ? whole : json_member(whole, "messages");
    bool ok = json_is_array(messages) ? play_messages(self, messages, err)
                                      : play_log(self, &text, damaged_count, err);
    json_decref(whole);
    buffer_free(&text);
    for (int i = 0; ok && i < self->count; i++)
        ok = !(self->turns[i].content.failed || self->turns[i].reasoning.failed) || FAIL_NO_MEMORY(err);
    if (!ok)
        conversation_free(self);
    return ok || FAIL_WITHIN(err, "cannot load %s", path);
}

bool conversation_resume(conversation *self, const char *name, int *damaged_count, stk_error *err)
{
    char folder[PATH_MAX];
    char path[PATH_MAX];
    if (!user_path(folder, USER_DATA, CONVERSATION_FOLDER, err) || !path_join(path, folder, name, err))
        return false;
    int descriptor = open(path, O_RDWR | O_APPEND | O_CLOEXEC);
    bool is_ours = descriptor >= 0 && flock(descriptor, LOCK_EX | LOCK_NB) == 0;
    bool ok = conversation_read(self, path, damaged_count, err);
    if (ok && is_ours) {
        self->has_file = true;
        self->descriptor = descriptor;
        label_set(self->name, name);
    } else if (descriptor >= 0) {
        close(descriptor);
    }
    return ok;
}
