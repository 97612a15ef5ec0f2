/* A connection to where a repository is kept, and what differs between a hub and a bucket. */
#ifndef STOKER_ENGINE_WEIGHTS_HUB_CLIENT_H
#define STOKER_ENGINE_WEIGHTS_HUB_CLIENT_H

#include <curl/curl.h>

#include "engine/weights/hub_private.h"

enum {
    URL_BYTES = 4096,
    MAX_LISTING_PAGES = 100
};

/* Takes the next bytes of a file, which start at `offset`: where the last ended, or 0 to start again. */
typedef bool hub_sink(void *context, uint64_t offset, const char *bytes, size_t length, stk_error *err);
/* Called several times a second. Returning false cancels. */
typedef bool hub_tick(void *context);

typedef struct {
    const hub_repository *repository;
    hub_tick *tick;
    void *context;
    CURL *easy;
    CURLM *multi;

    /* The protocol's, and freed with the client. */
    struct curl_slist *headers; /* or NULL */
    char endpoint[URL_BYTES / 4];
    struct s3_settings *bucket; /* or NULL */
    json_t *listing;            /* or NULL */

    /* The latest request. */
    hub_sink *sink;
    void *sink_context;
    stk_error sink_error;
    uint64_t offset;
    buffer answer_headers;
    bool body_started;
    char refusal[URL_BYTES]; /* how the body of an error began */
    char curl_message[CURL_ERROR_SIZE];
} hub_client;

struct hub_protocol {
    const char *cache_variable; /* which moves its cache */
    bool has_checksums;
    mode_t folder_mode;
    bool (*open)(hub_client *client, stk_error *err);
    /* Names what the revision now holds. It comes before the next two. */
    bool (*commit)(hub_client *client, char commit[HUB_COMMIT_DIGITS + 1], stk_error *err);
    /* Adds to `files` the entries of one of the repository's folders, or with NULL of its top, by their
     * paths. A file has a `size`, and an `oid` of 40 digits or `lfs.oid` of 64. With checksums, those are
     * git's SHA-1 of the blob and the SHA-256 of the contents. */
    bool (*list)(hub_client *client, const char *commit, const char *folder, json_t *files, stk_error *err);
    /* Readies the client to fetch a listed file. */
    bool (*locate)(hub_client *client, const char *commit, const char *file, char url[URL_BYTES],
                   stk_error *err);
    /* Fails, with the reason for an HTTP status. */
    bool (*explain)(const hub_client *client, const char *what, long status, stk_error *err);
};

hub_client *hub_client_open(const hub_repository *repository, hub_tick *tick, void *context, stk_error *err);
void hub_client_close(hub_client *client);
/* Ticks for a while. Fails only if cancelled. */
bool hub_client_pause(hub_client *client, double seconds, stk_error *err);
/* Gets a URL from `offset` on, and goes on from where it was if the connection breaks. */
bool hub_client_fetch(hub_client *client, const char *url, const char *what, uint64_t offset, hub_sink *sink,
                      void *context, stk_error *err);
bool hub_client_fetch_listing(hub_client *client, const char *url, buffer *text, stk_error *err);
/* Of the latest answer, or empty. It lasts until the next request. */
const char *hub_client_header(const hub_client *client, const char *name);

/* Ends a URL with a name that may hold any character. */
bool url_append(char url[URL_BYTES], const char *name, bool keeps_slashes, stk_error *err);

#endif
