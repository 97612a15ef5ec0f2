/* Decides which files of a folder are the weights, and indexes their tensors. */
#include "engine/weights/checkpoint.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "base/log.h"

#define SINGLE_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"

typedef struct {
    const stored_tensor *tensor;
    bool taken;
} entry;

struct checkpoint {
    safetensors_file **files;
    size_t file_count;
    size_t file_capacity;
    entry *entries; /* sorted by name */
    size_t entry_count;
    size_t entry_capacity;
};

/* With an index, a file's tensor counts only if the index places it there. */
static bool add_file(checkpoint *self, const char *folder, const char *name, const json_t *placement,
                     stk_error *err)
{
    char path[PATH_MAX];
    if (!path_join(path, folder, name, err))
        return false;
    if (!ARRAY_RESERVE(self->files, self->file_capacity, self->file_count + 1))
        return FAIL_NO_MEMORY(err);
    safetensors_file *file = safetensors_open(path, err);
    if (!file)
        return false;
    self->files[self->file_count++] = file;
    if (!ARRAY_RESERVE(self->entries, self->entry_capacity, self->entry_count + file->tensor_count + 1))
        return FAIL_NO_MEMORY(err);
    for (size_t i = 0; i < file->tensor_count; i++) {
        const char *home = json_string_value(json_member(placement, file->tensors[i].name));
        if (!home || strcmp(home, name) == 0)
            self->entries[self->entry_count++] = (entry){.tensor = &file->tensors[i]};
    }
    return true;
}

static bool add_shards(checkpoint *self, const char *folder, json_t *placement, json_t *seen, stk_error *err)
{
    if (json_object_size(placement) == 0)
        return FAIL(err, STK_INVALID, "%s/" INDEX_FILE " has no weight_map", folder);
    for (void *at = json_object_iter(placement); at; at = json_object_iter_next(placement, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name || name[0] == '/' || strstr(name, ".."))
            return FAIL(err, STK_INVALID, "%s/" INDEX_FILE " does not place %s in a file of its folder",
                        folder, json_object_iter_key(at));
        if (json_object_get(seen, name))
            continue;
        char path[PATH_MAX];
        if (!path_join(path, folder, name, err))
            return false;
        if (!path_is_file(path))
            return FAIL(err, STK_NOT_FOUND, "the shard %s is missing; download the model again", path);
        if (json_object_set_new(seen, name, json_true()) != 0)
            return FAIL_NO_MEMORY(err);
        if (!add_file(self, folder, name, placement, err))
            return false;
    }
    return true;
}

static bool add_indexed(checkpoint *self, const char *folder, const char *index_path, stk_error *err)
{
    json_t *index = json_read_object(index_path, err);
    json_t *seen = json_object();
    bool added = index && add_shards(self, folder, json_member(index, "weight_map"), seen, err);
    json_decref(seen);
    json_decref(index);
    return added;
}

static bool explain_absence(const char *folder, stk_error *err)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return FAIL(err, STK_NOT_FOUND, "cannot read the folder %s", folder);
    error_set(err, STK_NOT_FOUND, "%s has no weights: neither " SINGLE_FILE " nor " INDEX_FILE, folder);
    for (const struct dirent *item; (item = readdir(listing));) {
        if (fnmatch("pytorch_model*.bin", item->d_name, 0) == 0 || fnmatch("*.pt", item->d_name, 0) == 0 ||
            fnmatch("*.pth", item->d_name, 0) == 0)
            error_set(
                err, STK_UNSUPPORTED,
                "%s has only pickle weights (%s), which can run code and are never loaded; convert them "
                "to safetensors",
                folder, item->d_name);
    }
    closedir(listing);
    return false;
}

/* One complete file wins over an index, as in transformers. */
static bool add_files(checkpoint *self, const char *folder, stk_error *err)
{
    char single[PATH_MAX];
    char index[PATH_MAX];
    if (!path_join(single, folder, SINGLE_FILE, err) || !path_join(index, folder, INDEX_FILE, err))
        return false;
    if (!path_is_file(single))
        return path_is_file(index) ? add_indexed(self, folder, index, err) : explain_absence(folder, err);
    if (path_is_file(index))
        log_line(LOG_LEVEL_WARNING, "ignoring %s, since " SINGLE_FILE " is beside it", index);
    return add_file(self, folder, SINGLE_FILE, NULL, err);
}

static int compare_entries(const void *left, const void *right)
{
    return strcmp(((const entry *)left)->tensor->name, ((const entry *)right)->tensor->name);
}

static checkpoint *finish_opening(checkpoint *self, bool added)
{
    if (!added) {
        checkpoint_close(self);
        return NULL;
    }
    if (self->entries)
        qsort(self->entries, self->entry_count, sizeof *self->entries, compare_entries);
    return self;
}

checkpoint *checkpoint_open(const char *folder, stk_error *err)
{
    checkpoint *self = calloc(1, sizeof *self);
    return finish_opening(self, self ? add_files(self, folder, err) : FAIL_NO_MEMORY(err));
}

checkpoint *checkpoint_open_file(const char *folder, const char *name, stk_error *err)
{
    checkpoint *self = calloc(1, sizeof *self);
    return finish_opening(self, self ? add_file(self, folder, name, NULL, err) : FAIL_NO_MEMORY(err));
}

void checkpoint_close(checkpoint *self)
{
    if (!self)
        return;
    for (size_t i = 0; i < self->file_count; i++)
        safetensors_close(self->files[i]);
    free(self->files);
    free(self->entries);
    free(self);
}

const stored_tensor *checkpoint_take(checkpoint *self, const char *name)
{
    const entry key = {.tensor = &(stored_tensor){.name = name}};
    entry *found = bsearch(&key, self->entries, self->entry_count, sizeof key, compare_entries);
    if (!found)
        return NULL;
    found->taken = true;
    return found->tensor;
}

const stored_tensor *checkpoint_next_unused(const checkpoint *self, size_t *cursor)
{
    while (*cursor < self->entry_count) {
        const entry *next = &self->entries[(*cursor)++];
        if (!next->taken)
            return next->tensor;
    }
    return NULL;
}
