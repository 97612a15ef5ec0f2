/* Lists, downloads and removes the models on this machine. */
#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/file.h"
#include "engine/stoker.h"
#include "engine/weights/hub_private.h"

enum {
    WALK_DESCRIPTORS = 16
};

static const char *task_of(const char *folder)
{
    static const char *const tasks[] = {
        [HEAD_UNSTATED] = "other",
        [HEAD_UNKNOWN] = "other",
        [HEAD_LANGUAGE] = "generate",
        [HEAD_NONE] = "embed",
        [HEAD_SEQUENCE_CLASSES] = "classify",
        [HEAD_TOKEN_CLASSES] = "reward",
        [HEAD_REWARD] = "reward",
        [HEAD_PROCESS_REWARD] = "reward",
    };
    char path[PATH_MAX];
    json_t *config = path_join(path, folder, HUB_CONFIG_FILE, NULL) ? json_read_object(path, NULL) : NULL;
    stored_head head = head_of(config, folder);
    json_decref(config);
    return tasks[head];
}

static void measure_folder(const char *folder, json_int_t *bytes, json_int_t *modified_time)
{
    DIR *listing = opendir(folder);
    for (const struct dirent *item; listing && (item = readdir(listing));) {
        struct stat status;
        if (fstatat(dirfd(listing), item->d_name, &status, 0) != 0 || !S_ISREG(status.st_mode))
            continue;
        *bytes += status.st_size;
        *modified_time = MAX(*modified_time, status.st_mtime);
    }
    if (listing)
        closedir(listing);
}

/* Finds main's snapshot, or else any whole one, which `name` then pins. */
static bool find_snapshot(char name[2 * HUB_ID_BYTES], char folder[PATH_MAX])
{
    hub_repository repository;
    if (!hub_repository_find(name, &repository, NULL))
        return false;
    if (hub_snapshot_find(&repository, true, folder) != SNAPSHOT_UNUSABLE)
        return true;
    if (repository.protocol != &hub_api)
        return false;
    DIR *listing = path_join(folder, repository.folder, "snapshots", NULL) ? opendir(folder) : NULL;
    bool found = false;
    for (const struct dirent *item; listing && !found && (item = readdir(listing));) {
        snprintf(repository.revision, HUB_ID_BYTES, "%s", item->d_name);
        snprintf(name, 2 * HUB_ID_BYTES, "%s@%s", repository.id, repository.revision);
        found = hub_snapshot_find(&repository, true, folder) != SNAPSHOT_UNUSABLE;
    }
    if (listing)
        closedir(listing);
    return found;
}

static bool hub_name_of_folder(const char *folder_name, char name[HUB_ID_BYTES])
{
    if (strncmp(folder_name, HUB_FOLDER_PREFIX, strlen(HUB_FOLDER_PREFIX)) != 0)
        return false;
    const char *owner = folder_name + strlen(HUB_FOLDER_PREFIX);
    const char *separator = strstr(owner, "--");
    if (separator)
        snprintf(name, HUB_ID_BYTES, "%.*s/%s", (int)(separator - owner), owner, separator + 2);
    return separator != NULL;
}

static bool add_downloaded(json_t *models, char name[2 * HUB_ID_BYTES])
{
    char folder[PATH_MAX];
    if (!find_snapshot(name, folder))
        return true;
    json_int_t bytes = 0;
    json_int_t modified_time = 0;
    measure_folder(folder, &bytes, &modified_time);
    json_t *model = json_pack("{s:o, s:s, s:I, s:I}", "folder", json_string_nocheck(folder), "task",
                              task_of(folder), "bytes", bytes, "modified_time", modified_time);
    return json_object_set_new(models, name, model) == 0;
}

static bool add_cache(json_t *models, const char *root, bool (*name_of_folder)(const char *, char *))
{
    struct dirent **items = NULL;
    int count = scandir(root, &items, NULL, versionsort);
    bool ok = true;
    for (int i = 0; i < count; i++) {
        char name[2 * HUB_ID_BYTES];
        ok = ok && (!name_of_folder(items[i]->d_name, name) || add_downloaded(models, name));
        free(items[i]);
    }
    free(items);
    return ok;
}

/* Fills an object with each model's fields, by its name. */
static bool gather(json_t *models, json_t *aliases, const char *root)
{
    char s3_root[PATH_MAX];
    bool ok = add_cache(models, root, hub_name_of_folder) &&
              (!s3_cache_root(s3_root, NULL) || add_cache(models, s3_root, s3_name_of_folder));
    const char *alias;
    json_t *entry;
    json_object_foreach (aliases, alias, entry) {
        const char *id = json_string_value(json_member(entry, "id"));
        json_int_t bytes = (json_int_t)(json_number_value(json_member(entry, "gigabytes")) * 1e9);
        const char *task = json_string_value(json_member(entry, "task"));
        if (ok && !json_member(models, id))
            ok = json_object_set_new(
                     models, id, json_pack("{s:s, s:I}", "task", task ? task : "generate", "bytes", bytes)) ==
                 0;
        ok = ok && json_object_set_new(json_member(models, id), "alias", json_string(alias)) == 0 &&
             json_object_update_missing(json_member(models, id), entry) == 0;
    }
    return ok;
}

/* With no block yet, only counts the bytes. */
static const char *place_text(char *block, size_t *used, const char *text)
{
    if (!text)
        return NULL;
    const char *copy = block ? memcpy(block + *used, text, strlen(text) + 1) : NULL;
    *used += strlen(text) + 1;
    return copy;
}

/* Writes the pointers, the structs and the texts into `block`, if there is one. Returns its size. */
static size_t lay_out(json_t *models, stk_local_model **block)
{
    size_t count = json_object_size(models);
    size_t used = (count + 1) * sizeof *block + count * sizeof **block;
    size_t index = 0;
    const char *name;
    json_t *fields;
    json_object_foreach (models, name, fields) {
        const char *description = json_string_value(json_member(fields, "description"));
        stk_local_model model = {.bytes = (uint64_t)json_integer_value(json_member(fields, "bytes")),
                                 .modified_time = json_integer_value(json_member(fields, "modified_time"))};
        model.name = place_text((char *)block, &used, name);
        model.alias = place_text((char *)block, &used, json_string_value(json_member(fields, "alias")));
        model.folder = place_text((char *)block, &used, json_string_value(json_member(fields, "folder")));
        model.task = place_text((char *)block, &used, json_string_value(json_member(fields, "task")));
        model.description = place_text((char *)block, &used, description ? description : "");
        if (block) {
            block[index] = (stk_local_model *)(block + count + 1) + index;
            *block[index++] = model;
        }
    }
    return used;
}

stk_local_model **stk_local_list(stk_error *err)
{
    char root[PATH_MAX];
    json_t *aliases = hub_cache_root(root, err) ? hub_aliases(err) : NULL;
    if (!aliases)
        return NULL;
    json_t *models = json_object();
    stk_local_model **block =
        models && gather(models, aliases, root) ? calloc(1, lay_out(models, NULL)) : NULL;
    if (block)
        lay_out(models, block);
    else
        (void)FAIL_NO_MEMORY(err);
    json_decref(models);
    json_decref(aliases);
    return block;
}

bool stk_local_pull(const char *name, stk_pull_progress *progress, void *context, stk_error *err)
{
    hub_location location;
    return hub_resolve(name, &(hub_options){.refresh = true, .progress = progress, .context = context},
                       &location, err);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

bool stk_local_remove(const char *name, stk_error *err)
{
    hub_repository repository;
    if (path_is_folder(name))
        return FAIL(err, STK_INVALID, "%s is a folder of your own; only downloaded models are removed", name);
    if (!hub_repository_find(name, &repository, err))
        return false;
    if (repository.protocol == &hub_api && strchr(name, '@'))
        return FAIL(err, STK_INVALID, "a model's revisions share files; name %s to remove them all",
                    repository.id);
    if (!path_is_folder(repository.folder))
        return FAIL(err, STK_NOT_FOUND, "%s is not on this machine", repository.id);
    if (nftw(repository.folder, remove_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_PHYS) != 0)
        return FAIL(err, STK_IO, "cannot remove all of %s: %s", repository.folder, strerror(errno));
    return true;
}
