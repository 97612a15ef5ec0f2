/* Reading one stage of a tokenizer.json's pipeline: null, a step, or a Sequence of stages. */
#ifndef STOKER_ENGINE_TEXT_STAGES_H
#define STOKER_ENGINE_TEXT_STAGES_H

#include "base/json.h"

enum {
    STAGE_MAX_STEPS = 16
};

typedef struct {
    const char *type;
    const json_t *settings;
} stage_step;

/* Start from {0}. It borrows from the JSON. */
typedef struct {
    stage_step steps[STAGE_MAX_STEPS];
    size_t count;
} stage;

/* Appends the steps. A Sequence keeps its members under `list_key`. */
bool stage_flatten(const json_t *description, const char *list_key, stage *out, stk_error *err);
bool step_is(const stage_step *step, const char *type);
bool setting_flag(const json_t *settings, const char *key, bool fallback);
const char *setting_text(const json_t *settings, const char *key, const char *fallback);
/* Whether a Metaspace step marks the start of a text. */
bool metaspace_prepends(const json_t *settings);

#endif
