/* Reading the fields of a request. */
#include "engine/api/fields.h"

#include <float.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static json_t *checked(api_call *call, json_t *value, bool right, const char *name, const char *expected)
{
    if (value && !right)
        call_refuse(call, name, "%s must be %s", name, expected);
    return right ? value : NULL;
}

bool field_flag(api_call *call, const json_t *object, const char *name, bool fallback)
{
    json_t *value = json_member(object, name);
    return checked(call, value, json_is_boolean(value), name, "true or false") ? json_is_true(value)
                                                                               : fallback;
}

int field_integer(api_call *call, const json_t *object, const char *name, int least, int fallback)
{
    json_t *value = json_member(object, name);
    double number = json_number_value(value);
    if (!checked(call, value, json_is_number(value) && number == floor(number), name, "a whole number"))
        return fallback;
    if (number >= least)
        return (int)fmin(number, INT_MAX);
    call_refuse(call, name, "%s must be at least %d, not %.0f", name, least, number);
    return fallback;
}

float field_number(api_call *call, const json_t *object, const char *name, float fallback)
{
    json_t *value = json_member(object, name);
    if (!checked(call, value, json_is_number(value), name, "a number"))
        return fallback;
    return (float)fmax(-FLT_MAX, fmin(json_number_value(value), FLT_MAX));
}

const char *value_word(api_call *call, const json_t *value, const char *name)
{
    if (json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value))
        return json_string_value(value);
    call_refuse(call, name, "%s must be a string%s", name, json_is_string(value) ? " without U+0000" : "");
    return NULL;
}

const char *field_word(api_call *call, const json_t *object, const char *name)
{
    const json_t *value = json_member(object, name);
    return value ? value_word(call, value, name) : NULL;
}

json_t *field_string(api_call *call, const json_t *object, const char *name)
{
    json_t *value = json_member(object, name);
    return checked(call, value, json_is_string(value), name, "a string");
}

json_t *field_list(api_call *call, const json_t *object, const char *name)
{
    json_t *value = json_member(object, name);
    return checked(call, value, json_is_array(value), name, "a list");
}

json_t *field_object(api_call *call, const json_t *object, const char *name)
{
    json_t *value = json_member(object, name);
    return checked(call, value, json_is_object(value), name, "an object");
}

void field_require(api_call *call, const json_t *object, const char *name)
{
    if (!json_member(object, name))
        call_refuse(call, name, "%s is required", name);
}

void field_forbid(api_call *call, const json_t *object, const char *name, const char *reason)
{
    const json_t *value = json_member(object, name);
    bool empty = (json_is_array(value) && json_array_size(value) == 0) ||
                 (json_is_object(value) && json_object_size(value) == 0) || value_is(value, "");
    if (value && !json_is_false(value) && !empty)
        call_refuse(call, name, "%s is not supported: %s", name, reason);
}

int32_t *value_tokens(api_call *call, const json_t *value, const char *name)
{
    size_t count = json_array_size(value);
    int32_t *tokens = malloc((count + 1) * sizeof *tokens);
    if (!tokens) {
        call_check(call, false);
        return NULL;
    }
    bool ok = json_is_array(value);
    for (size_t i = 0; ok && i < count; i++) {
        const json_t *item = json_array_get(value, i);
        ok = json_is_integer(item) && json_integer_value(item) >= 0 && json_integer_value(item) <= INT32_MAX;
        tokens[i] = (int32_t)json_integer_value(item);
    }
    if (ok)
        return tokens;
    call_refuse(call, name, "%s must be a list of token ids, which are whole numbers from 0", name);
    free(tokens);
    return NULL;
}

bool value_is(const json_t *value, const char *word)
{
    return json_is_string(value) && json_string_length(value) == strlen(word) &&
           strcmp(json_string_value(value), word) == 0;
}
