/* A prefix of an S3 bucket as a repository. libcurl signs the requests, and follows no redirect. A file's id
 * is made from its ETag, and the commit from those ids, so what has not changed is not fetched again. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/digest.h"
#include "engine/weights/hub_client.h"
#include "engine/weights/s3_answer.h"
#include "engine/weights/s3_settings.h"

#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

enum {
    PRECONDITION_FAILED = 412
};

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_member(object, key));
    return text ? text : "";
}

/* What every key starts with. */
static void write_prefix(const hub_client *client, char prefix[HUB_ID_BYTES + 1])
{
    const char *slash = strchr(client->repository->id + strlen(S3_SCHEME), '/');
    snprintf(prefix, HUB_ID_BYTES + 1, "%s%s", slash ? slash + 1 : "", slash ? "/" : "");
}

static bool add_header(hub_client *client, const char *name, const char *value, stk_error *err)
{
    if (!*value)
        return true;
    char line[2 * S3_VALUE_BYTES];
    snprintf(line, sizeof line, "%s: %.*s", name, (int)strcspn(value, "\r\n"), value);
    struct curl_slist *headers = curl_slist_append(client->headers, line);
    client->headers = headers ? headers : client->headers;
    return headers || FAIL_NO_MEMORY(err);
}

/* With an ETag, a file that has changed is refused, and so is never joined to the start of the old one. */
static bool set_headers(hub_client *client, const char *etag, stk_error *err)
{
    curl_slist_free_all(client->headers);
    client->headers = NULL;
    return add_header(client, "x-amz-content-sha256", EMPTY_SHA256, err) &&
           add_header(client, "x-amz-security-token", client->bucket->token, err) &&
           add_header(client, "If-Match", etag, err);
}

static bool aim(hub_client *client, stk_error *err)
{
    const s3_settings *settings = client->bucket;
    char text[HUB_ID_BYTES];
    const char *bucket = client->repository->id + strlen(S3_SCHEME);
    snprintf(text, sizeof text, "%.*s", (int)strcspn(bucket, "/"), bucket);
    if (!s3_bucket_url(settings, text, client->endpoint, sizeof client->endpoint))
        return FAIL(err, STK_INVALID, "the S3 endpoint is too long");
    curl_easy_setopt(client->easy, CURLOPT_PATH_AS_IS, 1L);
    snprintf(text, sizeof text, "aws:amz:%s:s3", settings->region);
    return !*settings->key_id ||
           (curl_easy_setopt(client->easy, CURLOPT_AWS_SIGV4, text) == CURLE_OK &&
            curl_easy_setopt(client->easy, CURLOPT_USERNAME, settings->key_id) == CURLE_OK &&
            curl_easy_setopt(client->easy, CURLOPT_PASSWORD, settings->secret) == CURLE_OK) ||
           FAIL(err, STK_UNSUPPORTED, "this system's libcurl cannot sign requests for S3");
}

static bool open_bucket(hub_client *client, stk_error *err)
{
    client->bucket = malloc(sizeof *client->bucket);
    client->listing = json_object();
    if (!client->bucket || !client->listing)
        return FAIL_NO_MEMORY(err);
    return s3_settings_read(client->bucket, err) && aim(client, err) && set_headers(client, "", err);
}

static const char *advice_for(const hub_client *client, const char *code, long status)
{
    static const char *const advice[][2] = {
        {"NoSuchBucket", "check the bucket's name, and AWS_ENDPOINT_URL"},
        {"InvalidAccessKeyId", "check the access key"},
        {"SignatureDoesNotMatch", "check the secret key"},
        {"InvalidToken", "check the session token"},
        {"ExpiredToken", "renew the session token"},
        {"RequestTimeTooSkewed", "set this machine's clock"},
        {"AuthorizationHeaderMalformed", "set AWS_REGION to the bucket's"},
        {"InvalidObjectState", "restore it from the archive"},
    };
    for (size_t i = 0; i < COUNT_OF(advice); i++) {
        if (strcmp(code, advice[i][0]) == 0)
            return advice[i][1];
    }
    if (status == 401 || status == 403)
        return *client->bucket->key_id
                   ? "the key needs s3:ListBucket and s3:GetObject"
                   : "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them in ~/.aws/credentials";
    if (status == PRECONDITION_FAILED)
        return "it has just changed; try again";
    return status >= 500 || status == 429 ? "try again later" : "check AWS_REGION and AWS_ENDPOINT_URL";
}

static bool explain(const hub_client *client, const char *what, long status, stk_error *err)
{
    json_t *answer = s3_answer_parse(client->refusal, strlen(client->refusal), "Error");
    const char *code = text_of(answer, "Code");
    error_set(err, status >= 500 || status == 429 ? STK_IO : STK_NOT_FOUND,
              "%s answered HTTP %ld%s%.64s for %s of %s: %s", client->endpoint, status, *code ? " " : "",
              code, what, client->repository->id, advice_for(client, code, status));
    json_decref(answer);
    return false;
}

/* A file at the top or in a folder there; that folder gets an entry too. */
static bool add_object(hub_client *client, const char *prefix, const json_t *object, stk_error *err)
{
    const char *key = text_of(object, "Key");
    const char *path = strncmp(key, prefix, strlen(prefix)) == 0 ? key + strlen(prefix) : "";
    const char *slash = strchr(path, '/');
    if (!hub_is_safe_path(path) || (slash && strchr(slash + 1, '/')))
        return true;
    digest id = {0};
    digest_add_text(&id, text_of(object, "ETag"));
    digest_add_text(&id, text_of(object, "Size"));
    digest_add_text(&id, text_of(object, "LastModified"));
    digest_add_text(&id, path);
    char digits[DIGEST_DIGITS + 1];
    digest_spell(&id, digits);
    json_t *entry =
        json_pack("{ss# sI ss}", "oid", digits, HUB_COMMIT_DIGITS, "size",
                  (json_int_t)strtoll(text_of(object, "Size"), NULL, 10), "etag", text_of(object, "ETag"));
    bool added =
        json_object_set_new(client->listing, path, entry) == 0 &&
        (!slash || json_object_setn_new(client->listing, path, (size_t)(slash - path), json_object()) == 0);
    return added || FAIL_NO_MEMORY(err);
}

/* The query is written as it is signed, in order and escaped, which older versions of libcurl do not do. */
static json_t *fetch_page(hub_client *client, const char *prefix, bool deep, const char *token,
                          stk_error *err)
{
    char url[URL_BYTES];
    snprintf(url, sizeof url, "%s/?%s", client->endpoint, *token ? "continuation-token=" : "");
    if (!url_append(url, token, false, err))
        return NULL;
    snprintf(url + strlen(url), sizeof url - strlen(url), "%s%slist-type=2%s", *token ? "&" : "",
             deep ? "" : "delimiter=%2F&", *prefix ? "&prefix=" : "");
    buffer text = {0};
    bool fetched = url_append(url, prefix, false, err) && hub_client_fetch_listing(client, url, &text, err);
    json_t *page = fetched ? s3_answer_parse(buffer_text(&text), text.length, "ListBucketResult") : NULL;
    if (fetched && !page)
        error_set(err, STK_IO, "%s did not answer as S3 does; check AWS_ENDPOINT_URL and any proxy",
                  client->endpoint);
    buffer_free(&text);
    return page;
}

static bool list_objects(hub_client *client, bool deep, stk_error *err)
{
    char prefix[HUB_ID_BYTES + 1];
    write_prefix(client, prefix);
    json_t *page = NULL;
    bool ok = true;
    for (int count = 0; ok && (count == 0 || strcmp(text_of(page, "IsTruncated"), "true") == 0); count++) {
        json_t *next = fetch_page(client, prefix, deep, text_of(page, "NextContinuationToken"), err);
        json_decref(page);
        page = next;
        ok = page && (count < MAX_LISTING_PAGES ||
                      FAIL(err, STK_UNSUPPORTED, "%s has too many objects to be a model's folder",
                           client->repository->id));
        const json_t *objects = json_member(page, "Contents");
        for (size_t i = 0; ok && i < json_array_size(objects); i++)
            ok = add_object(client, prefix, json_array_get(objects, i), err);
    }
    json_decref(page);
    return ok;
}

/* A bucket that is asked in the wrong region names its own. */
static bool move_to_region(hub_client *client)
{
    const char *region = hub_client_header(client, "x-amz-bucket-region");
    return strcmp(region, client->bucket->region) != 0 && s3_settings_set_region(client->bucket, region) &&
           aim(client, NULL);
}

static bool find_commit(hub_client *client, char commit[HUB_COMMIT_DIGITS + 1], stk_error *err)
{
    if (!list_objects(client, false, err) && !(move_to_region(client) && list_objects(client, false, err)))
        return false;
    if (json_object_size(client->listing) == 0)
        return FAIL(err, STK_NOT_FOUND,
                    "there are no files at %s/; name the prefix that holds " HUB_CONFIG_FILE,
                    client->repository->id);
    if (json_member(client->listing, MODULES_FILE) && !list_objects(client, true, err))
        return false;
    digest all = {0};
    const char *path;
    json_t *entry;
    json_object_foreach (client->listing, path, entry)
        digest_add_text(&all, text_of(entry, "oid"));
    char digits[DIGEST_DIGITS + 1];
    digest_spell(&all, digits);
    snprintf(commit, HUB_COMMIT_DIGITS + 1, "%s", digits);
    return true;
}

static bool list_files(hub_client *client, const char *commit, const char *folder, json_t *files,
                       stk_error *err)
{
    (void)commit;
    return folder || json_object_update(files, client->listing) == 0 || FAIL_NO_MEMORY(err);
}

static bool locate(hub_client *client, const char *commit, const char *file, char url[URL_BYTES],
                   stk_error *err)
{
    (void)commit;
    char prefix[HUB_ID_BYTES + 1];
    write_prefix(client, prefix);
    snprintf(url, URL_BYTES, "%s/", client->endpoint);
    return url_append(url, prefix, true, err) && url_append(url, file, true, err) &&
           set_headers(client, text_of(json_member(client->listing, file), "etag"), err);
}

const hub_protocol s3_api = {.cache_variable = "XDG_CACHE_HOME",
                             .folder_mode = 0700,
                             .open = open_bucket,
                             .commit = find_commit,
                             .list = list_files,
                             .locate = locate,
                             .explain = explain};
