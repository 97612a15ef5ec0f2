/* Served adapters, and lists of them. */
#include "engine/core/adapter.h"

#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/utf8.h"
#include "engine/weights/stamp.h"

const stk_error adapter_unloaded = {STK_CANCELLED, "the adapter was unloaded"};

served_adapter *adapter_create(const char *name, const char *folder, stk_error *err)
{
    if (!name || !*name || !folder || !*folder || utf8_valid_prefix(name, strlen(name)) < strlen(name)) {
        error_set(err, STK_INVALID, "an adapter needs a name in UTF-8, and a folder");
        return NULL;
    }
    size_t name_bytes = strlen(name) + 1;
    size_t folder_bytes = strlen(folder) + 1;
    served_adapter *self = malloc(sizeof *self + name_bytes + folder_bytes);
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    char *texts = (char *)(self + 1);
    *self = (served_adapter){.references = 1,
                             .name = memcpy(texts, name, name_bytes),
                             .folder = memcpy(texts + name_bytes, folder, folder_bytes),
                             .identity = random_bits()};
    return self;
}

served_adapter *adapter_retain(served_adapter *self)
{
    if (self)
        self->references++;
    return self;
}

void adapter_release(served_adapter *self)
{
    if (self && --self->references == 0)
        free(self);
}

served_adapter *adapters_find(served_adapter *list, const char *name)
{
    while (list && strcmp(list->name, name) != 0)
        list = list->next;
    return list;
}

static bool append_one(char *pair, served_adapter **list, stk_error *err)
{
    char *folder = strchr(pair, '=');
    if (!folder)
        return FAIL(err, STK_INVALID, "--lora-modules takes NAME=FOLDER, not \"%.200s\"", pair);
    *folder++ = '\0';
    if (adapters_find(*list, pair))
        return FAIL(err, STK_INVALID, "--lora-modules names %.200s twice", pair);
    while (*list)
        list = &(*list)->next;
    *list = adapter_create(pair, folder, err);
    return *list != NULL;
}

bool adapters_parse(const char *text, served_adapter **list, stk_error *err)
{
    char *copy = strdup(text);
    bool ok = copy || FAIL_NO_MEMORY(err);
    for (char *rest = copy; ok && rest;)
        ok = append_one(strsep(&rest, ","), list, err);
    free(copy);
    return ok;
}

bool adapter_read(served_adapter *self, model *base, stk_error *err)
{
    self->stamp = folder_stamp(self->folder);
    self->weights = model_adapter_load(base, self->folder, err);
    folder_stamp_confirm(&self->stamp, self->folder);
    if (!self->weights)
        return FAIL_WITHIN(err, "the adapter %s", self->name);
    const adapter_info *info = model_adapter_describe(self->weights);
    if (self->info.bytes == 0)
        self->info = *info;
    return (info->bytes == self->info.bytes && info->virtual_token_count == self->info.virtual_token_count) ||
           FAIL(err, STK_INVALID, "the files of the adapter %s have changed; unload it and load it again",
                self->name);
}

void adapters_drop_weights(served_adapter *list)
{
    for (; list; list = list->next) {
        model_adapter_free(list->weights);
        list->weights = NULL;
    }
}
