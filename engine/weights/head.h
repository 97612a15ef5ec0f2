/* What a model's folder says that it was trained to give. */
#ifndef STOKER_ENGINE_WEIGHTS_HEAD_H
#define STOKER_ENGINE_WEIGHTS_HEAD_H

#include "base/json.h"

#define MODULES_FILE "modules.json"

typedef enum {
    HEAD_UNSTATED,
    HEAD_UNKNOWN,
    HEAD_LANGUAGE,
    HEAD_NONE, /* only its hidden states serve */
    HEAD_SEQUENCE_CLASSES,
    HEAD_TOKEN_CLASSES,
    HEAD_REWARD,
    HEAD_PROCESS_REWARD,
} stored_head;

/* By the config's architectures, and by whether sentence-transformers saved the folder, which may be NULL. */
stored_head head_of(const json_t *config, const char *folder);
/* The list in a folder's modules.json. */
json_t *modules_read(const char *folder, stk_error *err);
/* Whether a module's path names a folder directly inside the model's. */
bool module_path_is_plain(const char *path);

#endif
