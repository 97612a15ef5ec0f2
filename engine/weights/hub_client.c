/* Talks to the Hugging Face hub through libcurl, which keeps the token from any other host that a redirect
 * leads to, and reads the proxy variables. */
#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/user_folder.h"
#include "base/web.h"
#include "engine/stoker.h"
#include "engine/weights/hub_private.h"

enum {
    TICK_MS = 100,
    CONNECT_SECONDS = 20,
    STALL_SECONDS = 60,
    MAX_REDIRECTS = 10,
    MAX_ATTEMPTS = 4, /* in a row that get no further */
    MAX_PAGES = 100,
    MAX_TOKEN_BYTES = 4096,
    MAX_JSON_BYTES = 64 << 20,
    RECEIVE_BYTES = 512 << 10,
    URL_BYTES = 2048
};

static const double FIRST_RETRY_SECONDS = 0.25;

struct hub_client {
    const hub_repository *repository;
    hub_tick *tick;
    void *context;
    CURL *easy;
    CURLM *multi;
    struct curl_slist *headers; /* the token's, or NULL */
    char endpoint[URL_BYTES / 2];

    /* The request under way. */
    hub_sink *sink;
    void *sink_context;
    stk_error sink_error;
    uint64_t offset;
    bool body_started;
    char error_code[64]; /* the hub's X-Error-Code */
    char next_page[URL_BYTES];
    char curl_message[CURL_ERROR_SIZE];
};

static size_t on_header(char *line, size_t size, size_t count, void *context)
{
    hub_client *client = context;
    char text[URL_BYTES];
    snprintf(text, sizeof text, "%.*s", (int)MIN(size * count, sizeof text - 1), line);
    if (strncasecmp(text, "x-error-code:", strlen("x-error-code:")) == 0)
        sscanf(strchr(text, ':') + 1, "%63s", client->error_code);
    const char *next =
        strncasecmp(text, "link:", strlen("link:")) == 0 ? strstr(text, ">; rel=\"next\"") : NULL;
    const char *start = next ? memrchr(text, '<', (size_t)(next - text)) : NULL;
    if (start)
        snprintf(client->next_page, sizeof client->next_page, "%.*s", (int)(next - start - 1), start + 1);
    return size * count;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    hub_client *client = context;
    long status = 0;
    curl_easy_getinfo(client->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status != 200 && status != 206)
        return size * count;
    if (!client->body_started && status == 200) /* the server ignored the range */
        client->offset = 0;
    client->body_started = true;
    if (!client->sink(client->sink_context, client->offset, bytes, size * count, &client->sink_error))
        return 0;
    client->offset += size * count;
    return size * count;
}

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

static void configure(hub_client *client)
{
    CURL *easy = client->easy;
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "stoker/" STK_VERSION);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, client->headers);
    curl_easy_setopt(easy, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(easy, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
    const char *timeout = getenv("HF_HUB_DOWNLOAD_TIMEOUT");
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME,
                     MAX(timeout ? strtol(timeout, NULL, 10) : 0, (long)STALL_SECONDS));
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, client->curl_message);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, client);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, client);
}

hub_client *hub_client_open(const hub_repository *repository, hub_tick *tick, void *context, stk_error *err)
{
    hub_client *client = calloc(1, sizeof *client);
    if (client) {
        *client =
            (hub_client){.repository = repository, .tick = tick, .context = context, .easy = web_open()};
        client->multi = curl_multi_init();
    }
    bool ok = (client && client->easy && client->multi) || FAIL_NO_MEMORY(err);
    if (!ok || !add_token(client, err)) {
        hub_client_close(client);
        return NULL;
    }
    const char *endpoint = getenv("HF_ENDPOINT");
    endpoint = endpoint && *endpoint ? endpoint : "https://huggingface.co";
    int length = (int)strlen(endpoint);
    snprintf(client->endpoint, sizeof client->endpoint, "%.*s", length - (endpoint[length - 1] == '/'),
             endpoint);
    configure(client);
    return client;
}

void hub_client_close(hub_client *client)
{
    if (!client)
        return;
    curl_easy_cleanup(client->easy);
    curl_multi_cleanup(client->multi);
    curl_slist_free_all(client->headers);
    free(client);
}

static bool go_on(hub_client *client, stk_error *err)
{
    return client->tick(client->context) ||
           FAIL(err, STK_CANCELLED, "the download of %s was cancelled", client->repository->id);
}

bool hub_client_pause(hub_client *client, double seconds, stk_error *err)
{
    for (double end = clock_seconds() + seconds; go_on(client, err);) {
        if (clock_seconds() >= end)
            return true;
        curl_multi_poll(client->multi, NULL, 0, TICK_MS, NULL);
    }
    return false;
}

/* Fails only if cancelled. */
static bool perform(hub_client *client, const char *url, CURLcode *code, long *status, stk_error *err)
{
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", client->offset);
    curl_easy_setopt(client->easy, CURLOPT_URL, url);
    curl_easy_setopt(client->easy, CURLOPT_RANGE, client->offset ? range : NULL);
    client->body_started = false;
    client->sink_error.status = STK_OK;
    client->error_code[0] = client->next_page[0] = client->curl_message[0] = '\0';
    *code = CURLE_OUT_OF_MEMORY;
    bool wanted = true;
    int running = curl_multi_add_handle(client->multi, client->easy) == CURLM_OK;
    while (wanted && running && curl_multi_perform(client->multi, &running) == CURLM_OK) {
        wanted = go_on(client, err);
        if (wanted && running)
            curl_multi_poll(client->multi, NULL, 0, TICK_MS, NULL);
    }
    int left;
    const CURLMsg *message = curl_multi_info_read(client->multi, &left);
    if (message)
        *code = message->data.result;
    curl_easy_getinfo(client->easy, CURLINFO_RESPONSE_CODE, status);
    curl_multi_remove_handle(client->multi, client->easy);
    return wanted;
}

static bool explain_status(const hub_client *client, const char *what, long status, stk_error *err)
{
    const char *id = client->repository->id;
    const char *token_advice = client->headers ? "check that HF_TOKEN may read it" : "set HF_TOKEN";
    if (strcmp(client->error_code, "GatedRepo") == 0)
        return FAIL(err, STK_IO, "%s is gated: accept its terms at %s/%s, and %s", id, client->endpoint, id,
                    token_advice);
    if (strcmp(client->error_code, "RevisionNotFound") == 0)
        return FAIL(err, STK_NOT_FOUND, "%s has no revision \"%s\"", id, client->repository->revision);
    if (strcmp(client->error_code, "EntryNotFound") == 0)
        return FAIL(err, STK_NOT_FOUND, "%s has no %s", id, what);
    if (status == 401 || status == 403 || status == 404)
        return FAIL(err, STK_NOT_FOUND,
                    "%s does not offer %s (HTTP %ld): check the spelling; if it is private, %s",
                    client->endpoint, id, status, token_advice);
    return FAIL(err, STK_IO, "%s answered HTTP %ld for %s of %s; try again later", client->endpoint, status,
                what, id);
}

static bool may_pass(CURLcode code, long status)
{
    if (code == CURLE_OK)
        return status == 408 || status == 429 || status >= 500;
    return code == CURLE_PARTIAL_FILE || code == CURLE_RECV_ERROR || code == CURLE_SEND_ERROR ||
           code == CURLE_GOT_NOTHING || code == CURLE_HTTP2 || code == CURLE_HTTP2_STREAM ||
           (code == CURLE_OPERATION_TIMEDOUT && status != 0);
}

static bool fetch(hub_client *client, const char *url, const char *what, stk_error *err)
{
    uint64_t furthest = client->offset;
    for (int failures = 0;;) {
        CURLcode code;
        long status = 0;
        if (!perform(client, url, &code, &status, err))
            return false;
        if (client->sink_error.status != STK_OK)
            return FAIL(err, client->sink_error.status, "%s", client->sink_error.message);
        if (code == CURLE_OK && (status == 200 || status == 206))
            return true;
        failures = client->offset > furthest ? 0 : failures + 1;
        furthest = MAX(furthest, client->offset);
        if (failures < MAX_ATTEMPTS && may_pass(code, status)) {
            if (!hub_client_pause(client, FIRST_RETRY_SECONDS * failures * failures, err))
                return false;
            continue;
        }
        if (code == CURLE_OK)
            return explain_status(client, what, status, err);
        return FAIL(err, STK_IO, "cannot get %s of %s from %s: %s; a later attempt goes on from here", what,
                    client->repository->id, client->endpoint,
                    *client->curl_message ? client->curl_message : curl_easy_strerror(code));
    }
}

static bool collect(void *context, uint64_t offset, const char *bytes, size_t length, stk_error *err)
{
    buffer *text = context;
    if (offset + length > MAX_JSON_BYTES)
        return FAIL(err, STK_IO, "the hub's answer is too long");
    if (offset < text->length)
        buffer_truncate(text, offset);
    buffer_append(text, bytes, length);
    return !text->failed || FAIL_NO_MEMORY(err);
}

static json_t *fetch_json(hub_client *client, const char *url, stk_error *err)
{
    buffer text = {0};
    client->sink = collect;
    client->sink_context = &text;
    client->offset = 0;
    bool fetched = fetch(client, url, "the file list", err);
    json_t *value = fetched ? json_parse(buffer_text(&text), text.length, NULL) : NULL;
    if (fetched && !value)
        error_set(err, STK_IO, "%s did not answer with JSON; check HF_ENDPOINT and any proxy",
                  client->endpoint);
    client->sink_context = NULL;
    buffer_free(&text);
    return value;
}

/* Ends a URL with a name that may hold any character. */
static bool append_escaped(hub_client *client, char url[URL_BYTES], const char *name, stk_error *err)
{
    char *escaped = curl_easy_escape(client->easy, name, 0);
    if (!escaped)
        return FAIL_NO_MEMORY(err);
    size_t length = strlen(url);
    snprintf(url + length, URL_BYTES - length, "%s", escaped);
    curl_free(escaped);
    return true;
}

bool hub_client_commit(hub_client *client, char commit[HUB_COMMIT_DIGITS + 1], stk_error *err)
{
    char url[URL_BYTES];
    snprintf(url, sizeof url, "%s/api/models/%s/revision/", client->endpoint, client->repository->id);
    json_t *model =
        append_escaped(client, url, client->repository->revision, err) ? fetch_json(client, url, err) : NULL;
    const char *hash = json_string_value(json_member(model, "sha"));
    bool ok =
        model && (hub_is_hex(hash, HUB_COMMIT_DIGITS) ||
                  FAIL(err, STK_IO, "%s names no commit for %s", client->endpoint, client->repository->id));
    if (ok)
        snprintf(commit, HUB_COMMIT_DIGITS + 1, "%s", hash);
    json_decref(model);
    return ok;
}

bool hub_client_list(hub_client *client, const char *commit, const char *folder, json_t *files,
                     stk_error *err)
{
    char url[URL_BYTES];
    snprintf(url, sizeof url, "%s/api/models/%s/tree/%s%s", client->endpoint, client->repository->id, commit,
             folder ? "/" : "");
    size_t endpoint_length = strlen(client->endpoint);
    bool ok = !folder || append_escaped(client, url, folder, err);
    for (int page = 0; ok && *url && page < MAX_PAGES; page++) {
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
        /* A mirror may link to the host that it mirrors, which must not get the token. */
        const char *next = strstr(client->next_page, "/api/");
        snprintf(url + endpoint_length, sizeof url - endpoint_length, "%s", next ? next : "");
        if (!next)
            *url = '\0';
    }
    return ok;
}

bool hub_client_get(hub_client *client, const char *commit, const char *file, uint64_t offset, hub_sink *sink,
                    void *context, stk_error *err)
{
    char url[URL_BYTES];
    snprintf(url, sizeof url, "%s/%s/resolve/%s/", client->endpoint, client->repository->id, commit);
    client->sink = sink;
    client->sink_context = context;
    client->offset = offset;
    size_t folder_length = strcspn(file, "/");
    if (!file[folder_length])
        return append_escaped(client, url, file, err) && fetch(client, url, file, err);
    char folder[NAME_MAX + 1];
    snprintf(folder, sizeof folder, "%.*s", (int)folder_length, file);
    if (!append_escaped(client, url, folder, err))
        return false;
    snprintf(url + strlen(url), sizeof url - strlen(url), "/");
    return append_escaped(client, url, file + folder_length + 1, err) && fetch(client, url, file, err);
}
