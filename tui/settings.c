/* Reads values into the settings, by the table of flags. */
#include "tui/settings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "base/spelling.h"
#include "base/user_folder.h"

enum {
    MAX_NAME_BYTES = 64
};

settings settings_defaults(void)
{
    return (settings){.engine = STK_ENGINE_OPTIONS_INIT,
                      .model = STK_MODEL_OPTIONS_INIT,
                      .http.port = NOT_GIVEN,
                      .sampling = {.temperature = NAN,
                                   .top_p = NAN,
                                   .top_k = NOT_GIVEN,
                                   .min_p = NAN,
                                   .repetition_penalty = NAN,
                                   .frequency_penalty = NAN,
                                   .presence_penalty = NAN,
                                   .max_tokens = NOT_GIVEN,
                                   .seed = NOT_GIVEN},
                      .theme = "auto",
                      .input_length = 128,
                      .output_length = 128,
                      .batch_size = 1,
                      .prompt_count = 256,
                      .traffic = {.workload = "random", .endpoint = "completions", .prefix_length = 1024},
                      .warmup_count = 1};
}

void settings_free(settings *self)
{
    json_decref(self->config);
    free(self->merged_overrides);
    self->config = NULL;
    self->merged_overrides = NULL;
}

static json_t *parse_object(const char *name, const char *text, stk_error *err)
{
    json_t *value = json_parse(text, strlen(text), err);
    if (json_is_object(value))
        return value;
    if (value)
        error_set(err, STK_INVALID, "expected a JSON object");
    error_prefix(err, "--%s", name);
    json_decref(value);
    return NULL;
}

bool settings_finish(settings *self, stk_error *err)
{
    if (!self->mm_processor_kwargs)
        return true;
    json_t *overrides =
        parse_object("hf-overrides", self->model.hf_overrides ? self->model.hf_overrides : "{}", err);
    json_t *added = overrides ? parse_object("mm-processor-kwargs", self->mm_processor_kwargs, err) : NULL;
    if (added && json_object_set_new(overrides, "mm_processor_kwargs", added) == 0)
        self->model.hf_overrides = self->merged_overrides = json_text(overrides, 0);
    json_decref(overrides);
    return added && (self->merged_overrides || FAIL_NO_MEMORY(err));
}

const flag *flag_find(const char *name, unsigned groups, stk_error *err)
{
    char dashed[MAX_NAME_BYTES];
    snprintf(dashed, sizeof dashed, "%s", name);
    for (char *underscore; (underscore = strchr(dashed, '_'));)
        *underscore = '-';
    spelling_search search = {.word = dashed};
    for (const flag *entry = flag_table; entry->name; entry++) {
        if (!(entry->group & groups))
            continue;
        if (strcmp(entry->name, dashed) == 0)
            return entry;
        spelling_offer(&search, entry->name);
    }
    if (search.nearest)
        error_set(err, STK_INVALID, "there is no option \"%s\"; did you mean %s?", name, search.nearest);
    else
        error_set(err, STK_INVALID, "there is no option \"%s\" here", name);
    return NULL;
}

bool flag_is_switch(const flag *self)
{
    return self->kind == FLAG_ON || self->kind == FLAG_OFF;
}

static bool is_choice(const char *choices, const char *value)
{
    for (const char *choice = choices; *choice; choice += *choice == '|') {
        size_t length = strcspn(choice, "|");
        if (length == strlen(value) && strncmp(choice, value, length) == 0)
            return true;
        choice += length;
    }
    return false;
}

/* As in vLLM, a count may end in k for thousands, or K for 1,024s. */
static long long read_whole(const char *text, char **end)
{
    long long whole = strtoll(text, end, 10);
    if (*end != text && (**end == 'k' || **end == 'K') &&
        __builtin_mul_overflow(whole, *(*end)++ == 'k' ? 1000 : 1024, &whole))
        errno = ERANGE;
    return whole;
}

static bool set_number(const flag *self, void *field, const char *value, stk_error *err)
{
    char *end;
    errno = 0;
    long long whole = self->kind == FLAG_REAL ? 0 : read_whole(value, &end);
    double number = self->kind == FLAG_REAL ? strtod(value, &end) : (double)whole;
    if (end == value || *end || errno != 0 || !(number >= self->lowest && number <= self->highest)) {
        const char *noun = self->kind == FLAG_REAL ? "number" : "whole number";
        if (self->highest >= INT32_MAX)
            return FAIL(err, STK_INVALID, "%s takes a %s from %g up, not \"%s\"", self->name, noun,
                        self->lowest, value);
        return FAIL(err, STK_INVALID, "%s takes a %s from %g to %.10g, not \"%s\"", self->name, noun,
                    self->lowest, self->highest, value);
    }
    if (self->kind == FLAG_REAL)
        *(double *)field = number;
    else if (self->kind == FLAG_INT64)
        *(int64_t *)field = whole;
    else
        *(int *)field = (int)whole;
    return true;
}

bool flag_set(const flag *self, settings *target, const char *value, stk_error *err)
{
    void *field = (char *)target + self->offset;
    if (flag_is_switch(self)) {
        if (!is_choice("true|false", value))
            return FAIL(err, STK_INVALID, "%s is true or false, not \"%s\"", self->name, value);
        *(bool *)field = (strcmp(value, "true") == 0) == (self->kind == FLAG_ON);
        return true;
    }
    if (self->kind == FLAG_LIST) {
        text_list *list = field;
        if (list->count == COUNT_OF(list->items))
            return FAIL(err, STK_INVALID, "%s can be given up to %d times", self->name, list->count);
        list->items[list->count++] = value;
        return true;
    }
    if (self->kind != FLAG_TEXT && self->kind != FLAG_CHOICE)
        return set_number(self, field, value, err);
    if (self->kind == FLAG_CHOICE && !is_choice(self->value_name, value))
        return FAIL(err, STK_INVALID, "%s takes %s, not \"%s\"", self->name, self->value_name, value);
    *(const char **)field = value;
    return true;
}

void flag_reset(const flag *self, settings *target)
{
    const settings defaults = settings_defaults();
    size_t bytes = self->kind == FLAG_INT    ? sizeof(int)
                   : self->kind == FLAG_REAL ? sizeof(double)
                                             : sizeof(int64_t);
    memcpy((char *)target + self->offset, (const char *)&defaults + self->offset, bytes);
}

short_text flag_value(const flag *self, const settings *source)
{
    const void *field = (const char *)source + self->offset;
    short_text out = {""};
    if (self->kind == FLAG_REAL) {
        if (!isnan(*(const double *)field))
            snprintf(out.text, sizeof out.text, "%g", *(const double *)field);
        return out;
    }
    long long whole = self->kind == FLAG_INT ? *(const int *)field : *(const int64_t *)field;
    if (whole != NOT_GIVEN)
        snprintf(out.text, sizeof out.text, "%lld", whole);
    return out;
}

/* Turns the value into text in place, so that the settings can borrow it. */
static bool apply_config_member(settings *self, void *member, stk_error *err)
{
    const char *name = json_object_iter_key(member);
    json_t *value = json_object_iter_value(member);
    if (json_is_null(value))
        return true;
    if (!json_is_string(value)) {
        char *text = json_text(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        value = text ? json_string(text) : NULL;
        free(text);
        if (json_object_iter_set_new(self->config, member, value) != 0)
            return FAIL_NO_MEMORY(err);
    }
    if (strcmp(name, "model") == 0) {
        self->default_model = json_string_value(value);
        return true;
    }
    const flag *entry = flag_find(name, ~0U, err);
    return entry && flag_set(entry, self, json_string_value(value), err);
}

bool settings_read_config(settings *self, stk_error *err)
{
    char path[PATH_MAX];
    if (!user_path(path, USER_CONFIG, "stoker/config.json", NULL) || !path_is_file(path))
        return true;
    self->config = json_read_object(path, err);
    for (void *member = json_object_iter(self->config); member;
         member = json_object_iter_next(self->config, member))
        if (!apply_config_member(self, member, err))
            return FAIL_WITHIN(err, "%s", path);
    return self->config != NULL;
}

void sampling_apply(const sampling_settings *sampling, stk_request *request)
{
    request->temperature = (float)sampling->temperature;
    request->top_p = (float)sampling->top_p;
    if (sampling->top_k != NOT_GIVEN)
        request->top_k = sampling->top_k == 0 ? -1 : sampling->top_k;
    request->min_p = (float)sampling->min_p;
    request->repetition_penalty = (float)sampling->repetition_penalty;
    request->frequency_penalty = isnan(sampling->frequency_penalty) ? 0 : (float)sampling->frequency_penalty;
    request->presence_penalty = isnan(sampling->presence_penalty) ? 0 : (float)sampling->presence_penalty;
    request->max_tokens = sampling->max_tokens;
    request->has_seed = sampling->seed != NOT_GIVEN;
    request->seed = request->has_seed ? (uint64_t)sampling->seed : 0;
}
