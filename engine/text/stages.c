/* Reading the stages of a tokenizer.json's pipeline. */
#include "engine/text/stages.h"

#include <string.h>

bool stage_flatten(const json_t *description, const char *list_key, stage *out, stk_error *err)
{
    if (!description || json_is_null(description))
        return true;
    const char *type = setting_text(description, "type", NULL);
    if (!type)
        return FAIL(err, STK_INVALID, "one of the %s has no \"type\"", list_key);
    if (strcmp(type, "Sequence") != 0) {
        if (out->count == STAGE_MAX_STEPS)
            return FAIL(err, STK_UNSUPPORTED, "there are more than %d %s", STAGE_MAX_STEPS, list_key);
        out->steps[out->count++] = (stage_step){type, description};
        return true;
    }
    const json_t *members = json_object_get(description, list_key);
    for (size_t i = 0; i < json_array_size(members); i++)
        if (!stage_flatten(json_array_get(members, i), list_key, out, err))
            return false;
    return true;
}

bool step_is(const stage_step *step, const char *type)
{
    return strcmp(step->type, type) == 0;
}

bool setting_flag(const json_t *settings, const char *key, bool fallback)
{
    const json_t *value = json_object_get(settings, key);
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

const char *setting_text(const json_t *settings, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(settings, key));
    return text ? text : fallback;
}

bool metaspace_prepends(const json_t *settings)
{
    return setting_flag(settings, "add_prefix_space", true) &&
           strcmp(setting_text(settings, "prepend_scheme", "always"), "never") != 0;
}
