/* Turns a model's name into its folder. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/embedded.h"
#include "base/file.h"
#include "base/log.h"
#include "base/spelling.h"
#include "base/user_folder.h"
#include "engine/weights/hub_private.h"

static bool add_user_aliases(json_t *aliases, stk_error *err)
{
    char path[PATH_MAX];
    if (!user_path(path, USER_CONFIG, "stoker/aliases.json", NULL) || !path_is_file(path))
        return true;
    json_t *own = json_read_object(path, err);
    bool ok = own != NULL;
    const char *alias;
    json_t *entry;
    json_object_foreach (own, alias, entry) {
        if (ok && !json_is_string(json_member(entry, "id")))
            ok = FAIL(err, STK_INVALID, "%s: \"%s\" must be like {\"id\": \"org/name\"}", path, alias);
    }
    ok = ok && (json_object_update(aliases, own) == 0 || FAIL_NO_MEMORY(err));
    json_decref(own);
    return ok;
}

json_t *hub_aliases(stk_error *err)
{
    const char *text = embedded_find("configs/aliases.json");
    json_t *aliases = json_parse(text, strlen(text), err);
    if (aliases && !add_user_aliases(aliases, err)) {
        json_decref(aliases);
        return NULL;
    }
    return aliases;
}

static bool is_id_part(const char *text, size_t length)
{
    if (length == 0 || memmem(text, length, "--", 2) || memmem(text, length, "..", 2) ||
        strchr(".-", text[0]))
        return false;
    for (size_t i = 0; i < length; i++)
        if (!isalnum((unsigned char)text[i]) && !strchr("-_.", text[i]))
            return false;
    return true;
}

/* Fails without a message if `name` is not org/name[@revision]. */
static bool split_id(const char *name, hub_repository *repository)
{
    size_t id_length = strcspn(name, "@");
    size_t owner_length = strcspn(name, "/");
    const char *revision = name[id_length] ? name + id_length + 1 : "main";
    if (owner_length >= id_length || id_length >= HUB_ID_BYTES || strlen(revision) >= HUB_ID_BYTES ||
        !is_id_part(name, owner_length) ||
        !is_id_part(name + owner_length + 1, id_length - owner_length - 1) || !hub_is_safe_path(revision))
        return false;
    snprintf(repository->id, HUB_ID_BYTES, "%.*s", (int)id_length, name);
    snprintf(repository->revision, HUB_ID_BYTES, "%s", revision);
    return true;
}

static bool explain_name(const char *name, json_t *aliases, stk_error *err)
{
    if (path_is_file(name))
        return FAIL(err, STK_INVALID, "%s is a file; name the model's folder, which holds config.json", name);
    if (*name && strchr("/.~", *name))
        return FAIL(err, STK_NOT_FOUND, "there is no folder %s", name);
    spelling_search search = {.word = name};
    const char *alias;
    json_t *entry;
    json_object_foreach (aliases, alias, entry)
        spelling_offer(&search, alias);
    if (search.nearest)
        return FAIL(err, STK_NOT_FOUND, "there is no model \"%s\"; did you mean %s?", name, search.nearest);
    return FAIL(
        err, STK_NOT_FOUND,
        "\"%s\" is not a folder, an alias, a Hugging Face id (org/name) or an s3:// prefix; `stoker list` "
        "shows the aliases",
        name);
}

static bool place_in_cache(hub_repository *repository, stk_error *err)
{
    repository->protocol = &hub_api;
    if (!hub_cache_root(repository->root, err))
        return false;
    char folder[2 * HUB_ID_BYTES];
    const char *slash = strchr(repository->id, '/');
    snprintf(folder, sizeof folder, ".locks/" HUB_FOLDER_PREFIX "%.*s--%s", (int)(slash - repository->id),
             repository->id, slash + 1);
    return path_join(repository->lock_folder, repository->root, folder, err) &&
           path_join(repository->folder, repository->root, strchr(folder, '/') + 1, err);
}

bool hub_repository_find(const char *name, hub_repository *repository, stk_error *err)
{
    json_t *aliases = hub_aliases(err);
    if (!aliases)
        return false;
    const char *id = name;
    const char *alias;
    json_t *entry;
    json_object_foreach (aliases, alias, entry) {
        if (strcasecmp(alias, name) == 0)
            id = json_string_value(json_member(entry, "id"));
    }
    bool ok = strncmp(id, S3_SCHEME, strlen(S3_SCHEME)) == 0 ? s3_repository_find(id, repository, err)
              : split_id(id, repository)                     ? place_in_cache(repository, err)
                                                             : explain_name(id, aliases, err);
    json_decref(aliases);
    return ok;
}

static bool is_offline(void)
{
    const char *value = getenv("HF_HUB_OFFLINE");
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "true") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "on") == 0);
}

bool hub_resolve(const char *name, const hub_options *options, hub_location *location, stk_error *err)
{
    location->id[0] = '\0';
    if (user_path_expand(location->folder, name, NULL) && path_is_folder(location->folder))
        return true;
    hub_repository repository;
    if (!hub_repository_find(name, &repository, err))
        return false;
    memcpy(location->id, repository.id, HUB_ID_BYTES);

    snapshot_state state = hub_snapshot_find(&repository, !options->without_weights, location->folder);
    /* What a prefix holds can change under the same name, so a bucket is always asked. */
    bool in_bucket = repository.protocol == &s3_api;
    if (state == SNAPSHOT_COMPLETE && !options->refresh && !in_bucket)
        return true;
    if (options->local_only || (is_offline() && !in_bucket)) {
        if (state != SNAPSHOT_UNUSABLE)
            return true;
        if (options->local_only)
            return FAIL(err, STK_NOT_FOUND, "%s is not on this machine; `stoker pull %s` downloads it",
                        repository.id, name);
        return FAIL(err, STK_NOT_FOUND,
                    "%s is not on this machine, and HF_HUB_OFFLINE forbids downloading it", repository.id);
    }

    stk_error cause;
    char folder[PATH_MAX];
    if (hub_download(&repository, options, folder, &cause)) {
        memcpy(location->folder, folder, PATH_MAX);
        return true;
    }
    if (state == SNAPSHOT_UNUSABLE || options->refresh || cause.status == STK_CANCELLED ||
        (in_bucket && cause.status != STK_IO))
        return FAIL(err, cause.status, "%s", cause.message);
    log_line(LOG_LEVEL_WARNING, "using the cached files of %s, which may %s: %s", repository.id,
             in_bucket ? "be out of date" : "lack the tokenizer or other settings", cause.message);
    return true;
}
