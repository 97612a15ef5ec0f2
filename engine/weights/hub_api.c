/* The Hugging Face hub's routes. libcurl keeps the token from any other host that a redirect leads to. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/user_folder.h"
#include "engine/weights/hub_client.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_TOKEN_BYTES = 4096
};

static bool add_token(hub_client *client, stk_error *err)
{
    const char *token = getenv("HF_TOKEN");
    const char *chosen = getenv("HF_TOKEN_PATH");
    char path[PATH_MAX];
    buffer stored = {0};
    if (!token || !*token) {
        if (chosen ? user_path_expand(path, chosen, NULL) : hub_home_path(path, "token", NULL))
            file_read(path, MAX_TOKEN_BYTES, &stored, NULL);
        token = buffer_text(&stored);
    }
    token += strspn(token, " \t\r\n");
    int length = (int)strcspn(token, " \t\r\n");
    char header[MAX_TOKEN_BYTES + 32];
    snprintf(header, sizeof header, "Authorization: Bearer %.*s", length, token);
    buffer_free(&stored);
    if (length > 0)
        client->headers = curl_slist_append(NULL, header);
    return length == 0 || client->headers || FAIL_NO_MEMORY(err);
}

static bool open_hub(hub_client *client, stk_error *err)
{
    const char *endpoint = getenv("HF_ENDPOINT");
    endpoint = endpoint && *endpoint ? endpoint : "https://huggingface.co";
    int length = (int)strlen(endpoint);
    snprintf(client->endpoint, sizeof client->endpoint, "%.*s", length - (endpoint[length - 1] == '/'),
             endpoint);
    curl_easy_setopt(client->easy, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(client->easy, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    return add_token(client, err);
}

static bool explain_status(const hub_client *client, const char *what, long status, stk_error *err)
{
    const char *id = client->repository->id;
    const char *code = hub_client_header(client, "X-Error-Code");
    const char *token_advice = client->headers ? "check that HF_TOKEN may read it" : "set HF_TOKEN";
    if (strcmp(code, "GatedRepo") == 0)
        return FAIL(err, STK_IO, "%s is gated: accept its terms at %s/%s, and %s", id, client->endpoint, id,
                    token_advice);
    if (strcmp(code, "RevisionNotFound") == 0)
        return FAIL(err, STK_NOT_FOUND, "%s has no revision \"%s\"", id, client->repository->revision);
    if (strcmp(code, "EntryNotFound") == 0)
        return FAIL(err, STK_NOT_FOUND, "%s has no %s", id, what);
    if (status == 401 || status == 403 || status == 404)
        return FAIL(err, STK_NOT_FOUND,
                    "%s does not offer %s (HTTP %ld): check the spelling; if it is private, %s",
                    client->endpoint, id, status, token_advice);
    return FAIL(err, STK_IO, "%s answered HTTP %ld for %s of %s; try again later", client->endpoint, status,
                what, id);
}

static json_t *fetch_json(hub_client *client, const char *url, stk_error *err)
{
    buffer text = {0};
    bool fetched = hub_client_fetch_listing(client, url, &text, err);
    json_t *value = fetched ? json_parse(buffer_text(&text), text.length, NULL) : NULL;
    if (fetched && !value)
        error_set(err, STK_IO, "%s did not answer with JSON; check HF_ENDPOINT and any proxy",
                  client->endpoint);
    buffer_free(&text);
    return value;
}

static bool find_commit(hub_client *client, char commit[HUB_COMMIT_DIGITS + 1], stk_error *err)
{
    char url[URL_BYTES];
    snprintf(url, sizeof url, "%s/api/models/%s/revision/", client->endpoint, client->repository->id);
    json_t *model =
        url_append(url, client->repository->revision, false, err) ? fetch_json(client, url, err) : NULL;
    const char *hash = json_string_value(json_member(model, "sha"));
    bool ok =
        model && (hub_is_hex(hash, HUB_COMMIT_DIGITS) ||
                  FAIL(err, STK_IO, "%s names no commit for %s", client->endpoint, client->repository->id));
    if (ok)
        snprintf(commit, HUB_COMMIT_DIGITS + 1, "%s", hash);
    json_decref(model);
    return ok;
}

/* Empties the URL after the last page. A mirror may link to the host that it mirrors, which must not get the
 * token, so only the link's path is taken. */
static void turn_page(const hub_client *client, char url[URL_BYTES])
{
    const char *links = hub_client_header(client, "Link");
    const char *end = strstr(links, ">; rel=\"next\"");
    const char *start = end ? memrchr(links, '<', (size_t)(end - links)) : NULL;
    const char *path = start ? memmem(start, (size_t)(end - start), "/api/", strlen("/api/")) : NULL;
    *url = '\0';
    if (path)
        snprintf(url, URL_BYTES, "%s%.*s", client->endpoint, (int)(end - path), path);
}

static bool list_revision(hub_client *client, const char *revision, const char *folder, json_t *files,
                          stk_error *err)
{
    char url[URL_BYTES];
    snprintf(url, sizeof url, "%s/api/models/%s/tree/", client->endpoint, client->repository->id);
    bool ok = url_append(url, revision, false, err) &&
              (!folder || (url_append(url, "/", true, err) && url_append(url, folder, false, err)));
    for (int page = 0; ok && *url && page < MAX_LISTING_PAGES; page++) {
        json_t *entries = fetch_json(client, url, err);
        ok = entries != NULL;
        size_t index;
        json_t *entry;
        json_array_foreach (entries, index, entry) {
            const char *path = json_string_value(json_member(entry, "path"));
            if (path && json_object_set(files, path, entry) != 0)
                ok = FAIL_NO_MEMORY(err);
        }
        json_decref(entries);
        turn_page(client, url);
    }
    return ok;
}

/* Some mirrors list a revision only by its name. The files still come from the commit, and must match the
 * list's hashes. */
static bool list_files(hub_client *client, const char *commit, const char *folder, json_t *files,
                       stk_error *err)
{
    stk_error problem;
    if (list_revision(client, commit, folder, files, &problem))
        return true;
    return problem.status == STK_NOT_FOUND
               ? list_revision(client, client->repository->revision, folder, files, err)
               : FAIL(err, problem.status, "%s", problem.message);
}

static bool locate(hub_client *client, const char *commit, const char *file, char url[URL_BYTES],
                   stk_error *err)
{
    snprintf(url, URL_BYTES, "%s/%s/resolve/%s/", client->endpoint, client->repository->id, commit);
    return url_append(url, file, true, err);
}

const hub_protocol hub_api = {.cache_variable = "HF_HOME",
                              .has_checksums = true,
                              .folder_mode = 0777,
                              .open = open_hub,
                              .commit = find_commit,
                              .list = list_files,
                              .locate = locate,
                              .explain = explain_status};
