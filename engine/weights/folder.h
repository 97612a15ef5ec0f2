/* What a model's folder says about it, apart from its weights, tokenizer and template. Any thread. */
#ifndef STOKER_ENGINE_WEIGHTS_FOLDER_H
#define STOKER_ENGINE_WEIGHTS_FOLDER_H

#include <stdint.h>

#include "base/json.h"

enum {
    MAX_END_TOKENS = 32
};

/* What a request gets unless it says otherwise. */
typedef struct {
    float temperature;
    float top_p;
    int top_k; /* 0 is off */
    float min_p;
    float repetition_penalty;
    int max_tokens;        /* 0 is the rest of the context */
    bool max_tokens_binds; /* the operator chose it, so a request cannot ask for more */
} generation_defaults;

typedef struct {
    json_t *config; /* config.json, with the overrides */
    generation_defaults defaults;
    int32_t end_tokens[MAX_END_TOKENS];
    int end_token_count;
} model_folder;

typedef struct {
    const char *path;              /* NULL for a shape */
    const char *shape;             /* a config.json's text, from folder_find_shape */
    const char *overrides;         /* a JSON object, or NULL */
    const char *generation_config; /* NULL or "auto", "vllm", or a folder */
} folder_source;

/* The text of the compiled-in configs/shapes/NAME.json, or NULL. */
const char *folder_find_shape(const char *name);
/* `self` is to be freed even after a failure. */
bool folder_read(model_folder *self, const folder_source *source, stk_error *err);
void folder_free(model_folder *self);
bool folder_add_end_token(model_folder *self, int64_t token, stk_error *err);

#endif
