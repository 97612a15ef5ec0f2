/* Reads and checks the values of a config. */
#include "engine/model/config.h"

#include <stdarg.h>
#include <string.h>

#include "base/array.h"

enum {
    MAX_SIZE = 1 << 24
};

void config_fail(model_config *self, stk_status status, const char *format, ...)
{
    if (self->failed)
        return;
    va_list arguments;
    va_start(arguments, format);
    error_set_from_list(self->err, status, format, arguments);
    va_end(arguments);
    error_prefix(self->err, "config.json");
    self->failed = true;
}

const json_t *config_value(const model_config *self, const char *key)
{
    return json_member(json_object_get(self->values, key) ? self->values : self->defaults, key);
}

model_config config_section(const model_config *self, const char *key)
{
    model_config section = *self;
    section.values = json_member(self->values, key);
    section.defaults = json_member(self->defaults, key);
    return section;
}

static int read_integer(model_config *self, const char *key, int least, int fallback)
{
    const json_t *value = config_value(self, key);
    if (!value)
        return fallback;
    double number = json_number_value(value);
    if (json_is_number(value) && number >= least && number <= MAX_SIZE && number == (int)number)
        return (int)number;
    config_fail(self, STK_INVALID, "%s must be a whole number from %d to %d", key, least, MAX_SIZE);
    return 1;
}

int config_size(model_config *self, const char *key)
{
    if (!config_value(self, key))
        config_fail(self, STK_INVALID, "%s is missing", key);
    return read_integer(self, key, 1, 1);
}

int config_size_or(model_config *self, const char *key, int fallback)
{
    return read_integer(self, key, 1, fallback);
}

int config_count_or(model_config *self, const char *key, int fallback)
{
    return read_integer(self, key, 0, fallback);
}

double config_as_number(model_config *self, const json_t *value, const char *key, double fallback)
{
    if (json_is_number(value) && json_number_value(value) >= 0 && json_number_value(value) < 1e30)
        return json_number_value(value);
    if (value)
        config_fail(self, STK_INVALID, "%s must be a finite number, not below 0", key);
    return fallback;
}

double config_number_or(model_config *self, const char *key, double fallback)
{
    return config_as_number(self, config_value(self, key), key, fallback);
}

bool config_flag(model_config *self, const char *key)
{
    const json_t *value = config_value(self, key);
    if (value && !json_is_boolean(value))
        config_fail(self, STK_INVALID, "%s must be true or false", key);
    return json_is_true(value);
}

bool config_is(const model_config *self, const char *key, const char *text)
{
    const char *value = json_string_value(config_value(self, key));
    return value && strcmp(value, text) == 0;
}

activation_kind config_activation(model_config *self, const char *key)
{
    static const struct {
        const char *name;
        activation_kind kind;
    } known[] = {
        {"silu", ACTIVATION_SILU},           {"swish", ACTIVATION_SILU},
        {"gelu", ACTIVATION_GELU},           {"gelu_new", ACTIVATION_GELU_TANH},
        {"gelu_fast", ACTIVATION_GELU_TANH}, {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
        {"relu", ACTIVATION_RELU},           {"quick_gelu", ACTIVATION_GELU_QUICK},
    };
    const char *name = json_string_value(config_value(self, key));
    for (size_t i = 0; name && i < COUNT_OF(known); i++)
        if (strcmp(name, known[i].name) == 0)
            return known[i].kind;
    config_fail(self, STK_UNSUPPORTED, "the activation \"%s\" in %s is not supported", name ? name : "", key);
    return ACTIVATION_NONE;
}

void config_refuse_flag(model_config *self, const char *key)
{
    if (config_flag(self, key))
        config_fail(self, STK_UNSUPPORTED, "%s is not supported", key);
}
