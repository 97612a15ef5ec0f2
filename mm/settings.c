/* Typed reading of an image processor's settings. */
#include <stdarg.h>
#include <string.h>

#include "base/json.h"
#include "mm/family.h"

void settings_refuse(processor_settings *self, const char *format, ...)
{
    if (self->failed)
        return;
    va_list arguments;
    va_start(arguments, format);
    error_set_from_list(self->err, STK_INVALID, format, arguments);
    va_end(arguments);
    error_prefix(self->err, "the image processor's settings");
    self->failed = true;
}

const json_t *settings_value(processor_settings *self, const json_t *object, const char *path)
{
    if (object == self->processor)
        json_object_deln(self->unread, path, strcspn(path, "."));
    const char *dot = strchr(path, '.');
    if (!dot)
        return json_member(object, path);
    const json_t *inner = json_object_getn(object, path, (size_t)(dot - path));
    if (inner && !json_is_null(inner) && !json_is_object(inner))
        settings_refuse(self, "%.*s must be an object", (int)(dot - path), path);
    return json_member(inner, dot + 1);
}

int settings_size(processor_settings *self, const json_t *object, const char *path, int fallback, int most)
{
    const json_t *value = settings_value(self, object, path);
    if (json_integer_value(value) >= 1 && json_integer_value(value) <= most)
        return (int)json_integer_value(value);
    if (value)
        settings_refuse(self, "%s must be a whole number from 1 to %d", path, most);
    return fallback;
}

double settings_number(processor_settings *self, const json_t *object, const char *path, double fallback)
{
    const json_t *value = settings_value(self, object, path);
    if (value && !json_is_number(value))
        settings_refuse(self, "%s must be a number", path);
    return json_is_number(value) ? json_number_value(value) : fallback;
}

bool settings_flag(processor_settings *self, const json_t *object, const char *path, bool fallback)
{
    const json_t *value = settings_value(self, object, path);
    if (value && !json_is_boolean(value))
        settings_refuse(self, "%s must be true or false", path);
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}
