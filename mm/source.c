/* Reads the bytes that an image's URL names: its own data, an allowed file, or a file of an allowed host. */
#include "mm/source.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/base64.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/web.h"

enum {
    MAX_URL_BYTES = 8192,
    MAX_REDIRECTS = 5,
};

static bool starts_with(const char *text, size_t length, const char *start)
{
    return length >= strlen(start) && strncasecmp(text, start, strlen(start)) == 0;
}

static bool read_data(const char *url, size_t length, buffer *out, stk_error *err)
{
    static const char mark[] = ";base64";
    const char *comma = memchr(url, ',', length);
    if (!comma || (size_t)(comma - url) < strlen(mark) ||
        !starts_with(comma - strlen(mark), strlen(mark), mark))
        return FAIL(err, STK_INVALID, "a data URL must start like \"data:image/png;base64,\"");
    const char *data = comma + 1;
    size_t data_length = length - (size_t)(data - url);
    if (data_length > 2 * (size_t)IMAGE_MAX_FILE_BYTES)
        return FAIL(err, STK_INVALID, "the image is over the limit of %d bytes", IMAGE_MAX_FILE_BYTES);
    if (!memchr(data, '%', data_length))
        return base64_decode(data, data_length, out, err);
    int plain_length;
    char *plain = curl_easy_unescape(NULL, data, (int)data_length, &plain_length);
    bool ok = plain ? base64_decode(plain, (size_t)plain_length, out, err) : FAIL_NO_MEMORY(err);
    curl_free(plain);
    return ok;
}

static bool lies_under(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

static bool read_local(const char *url, const char *allowed, buffer *out, stk_error *err)
{
    if (!allowed || !*allowed)
        return FAIL(err, STK_INVALID,
                    "files are not read without --allowed-local-media-path; send a data URL");
    char folder[PATH_MAX];
    if (!realpath(allowed, folder))
        return FAIL(err, STK_INVALID, "the folder of --allowed-local-media-path does not exist");
    const char *escaped = url + strlen("file://");
    if (starts_with(escaped, strlen(escaped), "localhost/"))
        escaped += strlen("localhost");
    int length;
    char *given = curl_easy_unescape(NULL, escaped, 0, &length);
    if (!given)
        return FAIL_NO_MEMORY(err);
    char path[PATH_MAX];
    /* One message for all of these, so that a client cannot learn what exists elsewhere. */
    bool is_allowed = *given == '/' && strlen(given) == (size_t)length && realpath(given, path) &&
                      lies_under(path, folder) && path_is_file(path);
    curl_free(given);
    if (!is_allowed)
        return FAIL(err, STK_INVALID, "%s is not a file under --allowed-local-media-path", url);
    stk_error problem;
    return file_read(path, IMAGE_MAX_FILE_BYTES, out, &problem) ||
           FAIL(err, problem.status == STK_NO_MEMORY ? STK_NO_MEMORY : STK_INVALID, "%s", problem.message);
}

static bool is_listed(const char *host, const char *hosts)
{
    for (const char *at = hosts; *(at += strspn(at, ", "));) {
        size_t length = strcspn(at, ", ");
        if (length == strlen(host) && strncasecmp(at, host, length) == 0)
            return true;
        at += length;
    }
    return false;
}

/* Sets `address` to `url`, if its host is allowed. The transfer uses what was parsed here. */
static bool aim(CURLU *address, const char *url, const char *hosts, stk_error *err)
{
    char *host = NULL;
    bool ok = (starts_with(url, strlen(url), "http://") || starts_with(url, strlen(url), "https://")) &&
              curl_url_set(address, CURLUPART_URL, url, 0) == CURLUE_OK &&
              curl_url_get(address, CURLUPART_HOST, &host, 0) == CURLUE_OK;
    if (!ok)
        error_set(err, STK_INVALID, "%.200s is not a web address", url);
    else if (!is_listed(host, hosts ? hosts : ""))
        ok =
            FAIL(err, STK_INVALID, "the host %s is not among --allowed-media-domains; send a data URL", host);
    curl_free(host);
    return ok;
}

typedef struct {
    buffer *out;
    size_t start;
    bool is_too_large;
} download;

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    download *self = context;
    self->is_too_large = self->out->length - self->start + size * count > IMAGE_MAX_FILE_BYTES;
    if (!self->is_too_large)
        buffer_append(self->out, bytes, size * count);
    return self->is_too_large || self->out->failed ? 0 : size * count;
}

static bool transfer(CURL *easy, download *body, double deadline, long *status, stk_error *err)
{
    buffer_truncate(body->out, body->start);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, MAX((long)((deadline - clock_seconds()) * 1000), 1L));
    CURLcode code = curl_easy_perform(easy);
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, status);
    if (body->out->failed)
        return FAIL_NO_MEMORY(err);
    if (body->is_too_large)
        return FAIL(err, STK_INVALID, "the image is over the limit of %d bytes", IMAGE_MAX_FILE_BYTES);
    if (code == CURLE_OPERATION_TIMEDOUT)
        return FAIL(err, STK_INVALID, "the image did not arrive in %d seconds", IMAGE_FETCH_SECONDS);
    return code == CURLE_OK || FAIL(err, STK_INVALID, "cannot fetch the image: %s", curl_easy_strerror(code));
}

/* Redirects are followed here and not by libcurl, so that each host is checked before it is reached. */
static bool follow(CURL *easy, CURLU *address, const char *url, const char *hosts, buffer *out,
                   stk_error *err)
{
    double deadline = clock_seconds() + IMAGE_FETCH_SECONDS;
    download body = {.out = out, .start = out->length};
    curl_easy_setopt(easy, CURLOPT_CURLU, address);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "stoker");
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, &body);
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        long status = 0;
        if (!aim(address, url, hosts, err) || !transfer(easy, &body, deadline, &status, err))
            return false;
        if (status == 200)
            return true;
        if (curl_easy_getinfo(easy, CURLINFO_REDIRECT_URL, &url) != CURLE_OK || !url)
            return FAIL(err, STK_INVALID, "cannot fetch the image: its server answered %ld", status);
    }
    return FAIL(err, STK_INVALID, "cannot fetch the image: more than %d redirects", MAX_REDIRECTS);
}

static bool read_remote(const char *url, const char *hosts, buffer *out, stk_error *err)
{
    CURL *easy = web_open();
    CURLU *address = curl_url();
    bool ok = easy && address ? follow(easy, address, url, hosts, out, err) : FAIL_NO_MEMORY(err);
    curl_easy_cleanup(easy);
    curl_url_cleanup(address);
    return ok;
}

bool image_source_read(const char *url, size_t length, const media_policy *policy, buffer *out,
                       stk_error *err)
{
    if (starts_with(url, length, "data:"))
        return read_data(url, length, out, err);
    bool is_local = starts_with(url, length, "file://");
    if (!is_local && !starts_with(url, length, "http://") && !starts_with(url, length, "https://"))
        return FAIL(err, STK_INVALID, "an image's URL must start with data:, file://, http:// or https://");
    if (length >= MAX_URL_BYTES || memchr(url, '\0', length))
        return FAIL(err, STK_INVALID, "an image's address must be under %d bytes, with no NUL",
                    MAX_URL_BYTES);
    char address[MAX_URL_BYTES];
    memcpy(address, url, length);
    address[length] = '\0';
    return is_local ? read_local(address, policy->local_path, out, err)
                    : read_remote(address, policy->domains, out, err);
}
