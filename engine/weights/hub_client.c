/* Transfers for a hub or a bucket, through libcurl, which reads the proxy variables: they tick, are tried
 * again, and go on from where they broke off. */
#include "engine/weights/hub_client.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/web.h"
#include "engine/stoker.h"

enum {
    TICK_MS = 100,
    CONNECT_SECONDS = 20,
    STALL_SECONDS = 60,
    MAX_ATTEMPTS = 4, /* in a row that get no further */
    MAX_HEADER_BYTES = 1 << 20,
    MAX_TEXT_BYTES = 64 << 20,
    RECEIVE_BYTES = 512 << 10
};

static const double FIRST_RETRY_SECONDS = 0.25;

/* Keeps each line with a NUL in place of its end. */
static size_t on_header(char *line, size_t size, size_t count, void *context)
{
    hub_client *client = context;
    size_t length = size * count;
    while (length > 0 && isspace((unsigned char)line[length - 1]))
        length--;
    if (client->answer_headers.length + length < MAX_HEADER_BYTES) {
        buffer_append(&client->answer_headers, line, length);
        buffer_append_byte(&client->answer_headers, '\0');
    }
    return size * count;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    hub_client *client = context;
    long status = 0;
    curl_easy_getinfo(client->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status != 200 && status != 206) {
        size_t length = strlen(client->refusal);
        snprintf(client->refusal + length, sizeof client->refusal - length, "%.*s", (int)(size * count),
                 bytes);
        return size * count;
    }
    if (!client->body_started && status == 200) /* the server ignored the range */
        client->offset = 0;
    client->body_started = true;
    if (!client->sink(client->sink_context, client->offset, bytes, size * count, &client->sink_error))
        return 0;
    client->offset += size * count;
    return size * count;
}

static void configure(hub_client *client)
{
    CURL *easy = client->easy;
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "stoker/" STK_VERSION);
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
    if (!ok || !repository->protocol->open(client, err)) {
        hub_client_close(client);
        return NULL;
    }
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
    json_decref(client->listing);
    free(client->bucket);
    buffer_free(&client->answer_headers);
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
    curl_easy_setopt(client->easy, CURLOPT_HTTPHEADER, client->headers);
    buffer_free(&client->answer_headers);
    client->body_started = false;
    client->sink_error.status = STK_OK;
    client->refusal[0] = client->curl_message[0] = '\0';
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

static bool may_pass(CURLcode code, long status)
{
    if (code == CURLE_OK)
        return status == 408 || status == 429 || status >= 500;
    return code == CURLE_PARTIAL_FILE || code == CURLE_RECV_ERROR || code == CURLE_SEND_ERROR ||
           code == CURLE_GOT_NOTHING || code == CURLE_HTTP2 || code == CURLE_HTTP2_STREAM ||
           (code == CURLE_OPERATION_TIMEDOUT && status != 0);
}

bool hub_client_fetch(hub_client *client, const char *url, const char *what, uint64_t offset, hub_sink *sink,
                      void *context, stk_error *err)
{
    client->sink = sink;
    client->sink_context = context;
    client->offset = offset;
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
            return client->repository->protocol->explain(client, what, status, err);
        return FAIL(err, STK_IO, "cannot get %s of %s from %s: %s; a later attempt goes on from here", what,
                    client->repository->id, client->endpoint,
                    *client->curl_message ? client->curl_message : curl_easy_strerror(code));
    }
}

static bool collect(void *context, uint64_t offset, const char *bytes, size_t length, stk_error *err)
{
    buffer *text = context;
    if (offset + length > MAX_TEXT_BYTES)
        return FAIL(err, STK_IO, "the server's answer is too long");
    if (offset < text->length)
        buffer_truncate(text, offset);
    buffer_append(text, bytes, length);
    return !text->failed || FAIL_NO_MEMORY(err);
}

bool hub_client_fetch_listing(hub_client *client, const char *url, buffer *text, stk_error *err)
{
    return hub_client_fetch(client, url, "the file list", 0, collect, text, err);
}

const char *hub_client_header(const hub_client *client, const char *name)
{
    const char *value = "";
    const char *line = buffer_text(&client->answer_headers);
    size_t length = strlen(name);
    for (const char *end = line + client->answer_headers.length; line < end; line += strlen(line) + 1) {
        if (strncasecmp(line, name, length) == 0 && line[length] == ':')
            value = line + length + 1;
    }
    return value + strspn(value, " \t");
}

bool url_append(char url[URL_BYTES], const char *name, bool keeps_slashes, stk_error *err)
{
    char *escaped = curl_easy_escape(NULL, name, 0);
    if (!escaped)
        return FAIL_NO_MEMORY(err);
    size_t length = strlen(url);
    const char *at = escaped;
    for (; *at && length + 1 < URL_BYTES; length++) {
        bool is_slash = keeps_slashes && strncmp(at, "%2F", strlen("%2F")) == 0;
        url[length] = is_slash ? '/' : *at;
        at += is_slash ? strlen("%2F") : 1;
    }
    url[length] = '\0';
    bool fits = !*at;
    curl_free(escaped);
    return fits || FAIL(err, STK_INVALID, "the name %.200s is too long for a URL", name);
}
