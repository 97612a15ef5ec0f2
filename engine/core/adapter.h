/* An adapter as the engine serves it: a name that requests give in place of their model's. It outlives its
 * weights, which come and go with the model's. */
#ifndef STOKER_ENGINE_CORE_ADAPTER_H
#define STOKER_ENGINE_CORE_ADAPTER_H

#include <stdatomic.h>

#include "base/digest.h"
#include "engine/model/model.h"

typedef struct served_adapter {
    atomic_int references;
    const char *name;
    const char *folder;
    uint64_t identity; /* joins its requests' prefix keys */
    adapter_info info;
    struct served_adapter *next; /* changed for the loader by the step thread, under the engine's lock */

    /* The step thread's while the model's weights are present, and otherwise the loader's. */
    model_adapter *weights;
    digest stamp; /* of the files that they came from */
    bool unloaded;
} served_adapter;

extern const stk_error adapter_unloaded;

/* With one reference, and no weights. */
served_adapter *adapter_create(const char *name, const char *folder, stk_error *err);
/* Both accept NULL. */
served_adapter *adapter_retain(served_adapter *self);
void adapter_release(served_adapter *self);
/* Appends those of "NAME=FOLDER,NAME=FOLDER..." to a list. */
bool adapters_parse(const char *text, served_adapter **list, stk_error *err);
served_adapter *adapters_find(served_adapter *list, const char *name);

bool adapter_read(served_adapter *self, model *base, stk_error *err);
void adapters_drop_weights(served_adapter *list);

#endif
