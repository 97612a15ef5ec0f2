/* Reads and updates the snapshots of the Hugging Face cache. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/user_folder.h"
#include "engine/weights/hub_private.h"

enum {
    MAX_REF_BYTES = 256
};

typedef enum {
    FOR_ALL,
    FOR_EMBEDDERS,
    FOR_VISION,
} file_audience;

/* Another program may have fetched a model without these. */
static const struct {
    const char *name;
    file_audience audience;
} OPTIONAL_FILES[] = {
    {"tokenizer.json", FOR_ALL},
    {"tokenizer_config.json", FOR_ALL},
    {MODULES_FILE, FOR_EMBEDDERS},
    {"sentence_bert_config.json", FOR_EMBEDDERS},
    {"preprocessor_config.json", FOR_VISION},
    {"processor_config.json", FOR_VISION},
};

bool hub_home_path(char out[PATH_MAX], const char *name, stk_error *err)
{
    const char *chosen = getenv("HF_HOME");
    char home[PATH_MAX];
    bool found = chosen && *chosen ? user_path_expand(home, chosen, err)
                                   : user_path(home, USER_CACHE, "huggingface", err);
    return found && path_join(out, home, name, err);
}

bool hub_cache_root(char out[PATH_MAX], stk_error *err)
{
    const char *chosen = getenv("HF_HUB_CACHE");
    return chosen && *chosen ? user_path_expand(out, chosen, err) : hub_home_path(out, "hub", err);
}

bool hub_is_hex(const char *text, size_t digits)
{
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

bool hub_is_safe_path(const char *path)
{
    return path && *path && *path != '/' && !strstr(path, "..");
}

static bool has_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return path_join(path, folder, name, NULL) && path_is_file(path);
}

/* REPOSITORY/PART/NAME */
static bool repository_path(char out[PATH_MAX], const hub_repository *repository, const char *part,
                            const char *name, stk_error *err)
{
    char folder[PATH_MAX];
    return path_join(folder, repository->folder, part, err) && path_join(out, folder, name, err);
}

json_t *hub_snapshot_shards(const char *folder, stk_error *err)
{
    char path[PATH_MAX];
    json_t *index = path_join(path, folder, HUB_INDEX_FILE, err) ? json_read_object(path, err) : NULL;
    json_t *shards = json_object();
    bool ok = index && (shards || FAIL_NO_MEMORY(err));
    const char *tensor;
    json_t *file;
    json_object_foreach (json_member(index, "weight_map"), tensor, file) {
        const char *name = json_string_value(file);
        if (ok && (!hub_is_safe_path(name) || strchr(name, '/')))
            ok = FAIL(err, STK_INVALID, "%s does not place %s in a file beside it", path, tensor);
        ok = ok && (json_object_set_new(shards, name, json_true()) == 0 || FAIL_NO_MEMORY(err));
    }
    ok = ok && (json_object_size(shards) > 0 || FAIL(err, STK_INVALID, "%s has no weight_map", path));
    json_decref(index);
    if (ok)
        return shards;
    json_decref(shards);
    return NULL;
}

static bool has_weights(const char *folder)
{
    if (has_file(folder, HUB_WEIGHTS_FILE))
        return true;
    json_t *shards = hub_snapshot_shards(folder, NULL);
    bool complete = shards != NULL;
    const char *name;
    json_t *value;
    json_object_foreach (shards, name, value)
        complete = complete && has_file(folder, name);
    json_decref(shards);
    return complete;
}

static bool read_commit(const hub_repository *repository, char commit[HUB_COMMIT_DIGITS + 1])
{
    char path[PATH_MAX];
    buffer text = {0};
    if (hub_is_hex(repository->revision, HUB_COMMIT_DIGITS))
        buffer_append_text(&text, repository->revision);
    else if (repository_path(path, repository, "refs", repository->revision, NULL))
        file_read(path, MAX_REF_BYTES, &text, NULL);
    snprintf(commit, HUB_COMMIT_DIGITS + 1, "%s", buffer_text(&text));
    buffer_free(&text);
    return hub_is_hex(commit, HUB_COMMIT_DIGITS);
}

static bool concerns(file_audience audience, const char *folder)
{
    if (audience == FOR_ALL)
        return true;
    char path[PATH_MAX];
    json_t *config = path_join(path, folder, HUB_CONFIG_FILE, NULL) ? json_read_object(path, NULL) : NULL;
    bool concerned = audience == FOR_VISION ? json_member(config, "vision_config") != NULL
                                            : head_of(config, folder) == HEAD_NONE;
    json_decref(config);
    return concerned;
}

static bool lacks_optional_file(const char *folder, size_t index)
{
    return !has_file(folder, OPTIONAL_FILES[index].name) && concerns(OPTIONAL_FILES[index].audience, folder);
}

/* Whether the Pooling and Dense modules that a snapshot lists are there. */
static bool has_modules(const char *folder, bool with_weights)
{
    json_t *modules = modules_read(folder, NULL);
    bool complete = true;
    for (size_t i = 0; complete && i < json_array_size(modules); i++) {
        const char *type = json_string_value(json_member(json_array_get(modules, i), "type"));
        const char *name = json_string_value(json_member(json_array_get(modules, i), "path"));
        char path[PATH_MAX];
        if (!type || !module_path_is_plain(name) || !path_join(path, folder, name, NULL))
            continue;
        bool dense = strstr(type, ".Dense") != NULL;
        if (dense || strstr(type, ".Pooling"))
            complete = has_file(path, HUB_CONFIG_FILE) &&
                       (!dense || !with_weights || has_file(path, HUB_WEIGHTS_FILE));
    }
    json_decref(modules);
    return complete;
}

snapshot_state hub_snapshot_find(const hub_repository *repository, bool with_weights, char folder[PATH_MAX])
{
    char commit[HUB_COMMIT_DIGITS + 1];
    char absent[PATH_MAX];
    if (!read_commit(repository, commit) || !repository_path(folder, repository, "snapshots", commit, NULL) ||
        !repository_path(absent, repository, ".no_exist", commit, NULL) ||
        !has_file(folder, HUB_CONFIG_FILE) || (with_weights && !has_weights(folder)))
        return SNAPSHOT_UNUSABLE;
    for (size_t i = 0; i < COUNT_OF(OPTIONAL_FILES); i++)
        if (!has_file(absent, OPTIONAL_FILES[i].name) && lacks_optional_file(folder, i))
            return SNAPSHOT_UNSURE;
    return has_modules(folder, with_weights) ? SNAPSHOT_COMPLETE : SNAPSHOT_UNSURE;
}

/* Readers see the old text or the new, never a part. */
static bool replace_file(const char *path, const char *text, stk_error *err)
{
    char temporary[PATH_MAX + 32];
    snprintf(temporary, sizeof temporary, "%s", path);
    *strrchr(temporary, '/') = '\0';
    if (!folder_create(temporary, 0777, err))
        return false;
    snprintf(temporary, sizeof temporary, "%s.%d.incomplete", path, (int)gettid());
    FILE *file = fopen(temporary, "we");
    bool written = file && fputs(text, file) >= 0;
    written = file && fclose(file) == 0 && written && rename(temporary, path) == 0;
    if (written)
        return true;
    error_set(err, STK_IO, "cannot write %s: %s", path, strerror(errno));
    unlink(temporary);
    return false;
}

bool hub_snapshot_publish(const hub_repository *repository, const char *commit, stk_error *err)
{
    char snapshot[PATH_MAX];
    char absent[PATH_MAX];
    char path[PATH_MAX];
    if (!repository_path(snapshot, repository, "snapshots", commit, err) ||
        !repository_path(absent, repository, ".no_exist", commit, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(OPTIONAL_FILES); i++)
        if (lacks_optional_file(snapshot, i) &&
            !(path_join(path, absent, OPTIONAL_FILES[i].name, err) && replace_file(path, "", err)))
            return false;
    char current[HUB_COMMIT_DIGITS + 1];
    if (read_commit(repository, current) && strcmp(current, commit) == 0)
        return true;
    return repository_path(path, repository, "refs", repository->revision, err) &&
           replace_file(path, commit, err);
}
