/* Typed reading of a model's config.json. The first wrong value is recorded and later reads give safe
 * values, so a family reads straight through and its caller checks `failed` once. */
#ifndef STOKER_ENGINE_MODEL_CONFIG_H
#define STOKER_ENGINE_MODEL_CONFIG_H

#include "base/json.h"
#include "kernels/args.h"

typedef struct {
    const json_t *values;
    const json_t *defaults; /* the family's, for keys that are absent */
    int requested_length;   /* the user's limit on the context, or 0 */
    bool failed;
    stk_error *err;
} model_config;

void config_fail(model_config *self, stk_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The value or its default; NULL if that is null or there is none. */
const json_t *config_value(const model_config *self, const char *key);
/* A reader for the object at `key`. The caller carries its `failed` back. */
model_config config_section(const model_config *self, const char *key);
/* A positive integer that must be there. */
int config_size(model_config *self, const char *key);
int config_size_or(model_config *self, const char *key, int fallback);
/* An integer from 0 up. */
int config_count_or(model_config *self, const char *key, int fallback);
double config_number_or(model_config *self, const char *key, double fallback);
/* The same for a value from somewhere inside the config; `key` names it in the error. */
double config_as_number(model_config *self, const json_t *value, const char *key, double fallback);
/* False if absent. */
bool config_flag(model_config *self, const char *key);
/* Whether the value is this string. */
bool config_is(const model_config *self, const char *key, const char *text);
activation_kind config_activation(model_config *self, const char *key);
/* Refuses a flag that is set, where that would change the model in a way that is not supported. */
void config_refuse_flag(model_config *self, const char *key);

#endif
