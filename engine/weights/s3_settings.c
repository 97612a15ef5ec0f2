/* AWS's standard variables, and one profile of its two files. */
#include "engine/weights/s3_settings.h"

#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/file.h"
#include "base/json.h"
#include "base/user_folder.h"

enum {
    MAX_FILE_BYTES = 4 << 20,
    MAX_REGION_BYTES = 63
};

static const char host_letters[] = "abcdefghijklmnopqrstuvwxyz0123456789-";

/* NULL if it is empty. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

static char *trim(char *text)
{
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text + strspn(text, " \t");
}

static bool is_header_of(char *line, const char *profile)
{
    static const char mark[] = "profile ";
    line[strcspn(line, "]")] = '\0';
    char *name = trim(line + 1);
    return strcmp(strncmp(name, mark, strlen(mark)) == 0 ? trim(name + strlen(mark)) : name, profile) == 0;
}

/* Adds the keys of the profile's section, and "" if there is one. Those that are indented under another key
 * are a service's own, and are left out. */
static bool read_section(char *text, const char *profile, json_t *values)
{
    bool inside = false;
    size_t key_indent = SIZE_MAX;
    bool ok = true;
    for (char *line; ok && (line = strsep(&text, "\n"));) {
        size_t indent = strspn(line, " \t");
        line = trim(line);
        if (*line == '[') {
            inside = is_header_of(line, profile);
            key_indent = SIZE_MAX;
            ok = !inside || json_object_set_new(values, "", json_true()) == 0;
        }
        char *equals = strchr(line, '=');
        if (!inside || !equals || strchr("#;[", *line) || indent > key_indent)
            continue;
        key_indent = indent;
        *equals = '\0';
        for (char *letter = line; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        const char *value = trim(equals + 1);
        ok = !*value || json_object_set_new(values, trim(line), json_string(value)) == 0;
    }
    return ok;
}

static bool read_file(const char *name, const char *profile, json_t *values, stk_error *err)
{
    char path[PATH_MAX];
    if (!user_path_expand(path, name, NULL) || !path_is_file(path))
        return true;
    buffer text = {0};
    bool ok = file_read_text(path, MAX_FILE_BYTES, &text, err) &&
              (read_section(text.data, profile, values) || FAIL_NO_MEMORY(err));
    buffer_free(&text);
    return ok;
}

static const char *stored(const json_t *values, const char *key)
{
    return json_string_value(json_member(values, key));
}

/* They go into headers, so a line's end must not be among them. */
static bool take(char out[S3_VALUE_BYTES], const char *value, const char *what, stk_error *err)
{
    bool sound = snprintf(out, S3_VALUE_BYTES, "%s", either(value, "")) < S3_VALUE_BYTES;
    for (const char *letter = out; *letter; letter++)
        sound &= !iscntrl((unsigned char)*letter);
    return sound || FAIL(err, STK_INVALID, "the AWS %s is too long, or has a control character", what);
}

static bool check_profile(const char *profile, const json_t *values, stk_error *err)
{
    static const char *const other_ways[] = {"role_arn", "credential_process", "sso_session",
                                             "sso_start_url"};
    if (variable("AWS_PROFILE") && !json_member(values, ""))
        return FAIL(err, STK_INVALID, "AWS_PROFILE names %.100s, which is in neither of AWS's files",
                    profile);
    for (size_t i = 0; i < COUNT_OF(other_ways); i++) {
        if (stored(values, other_ways[i]))
            return FAIL(err, STK_UNSUPPORTED,
                        "the AWS profile %.100s uses %s, and only keys are read; `aws configure "
                        "export-credentials --format env` gives them",
                        profile, other_ways[i]);
    }
    return true;
}

/* The three come from one place. */
static bool take_credentials(s3_settings *self, const char *profile, const json_t *values, stk_error *err)
{
    const char *key_id = variable("AWS_ACCESS_KEY_ID");
    const char *secret = variable("AWS_SECRET_ACCESS_KEY");
    const char *token = variable("AWS_SESSION_TOKEN");
    if (!key_id != !secret)
        return FAIL(err, STK_INVALID, "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither");
    if (!key_id) {
        key_id = stored(values, "aws_access_key_id");
        secret = stored(values, "aws_secret_access_key");
        token = stored(values, "aws_session_token");
        if (!check_profile(profile, values, err))
            return false;
    }
    if (!key_id != !secret)
        return FAIL(err, STK_INVALID,
                    "the AWS profile %.100s needs aws_access_key_id and aws_secret_access_key", profile);
    return take(self->key_id, key_id, "access key", err) && take(self->secret, secret, "secret key", err) &&
           take(self->token, token, "session token", err);
}

static bool take_place(s3_settings *self, const json_t *values, stk_error *err)
{
    const char *region = either(either(variable("AWS_REGION"), variable("AWS_DEFAULT_REGION")),
                                either(stored(values, "region"), "us-east-1"));
    const char *endpoint = either(either(variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL")),
                                  stored(values, "endpoint_url"));
    if (!s3_settings_set_region(self, region))
        return FAIL(err, STK_INVALID, "\"%.100s\" is not the name of a region", region);
    if (endpoint && strncasecmp(endpoint, "https://", strlen("https://")) != 0 &&
        strncasecmp(endpoint, "http://", strlen("http://")) != 0)
        return FAIL(err, STK_INVALID, "the S3 endpoint %.200s must start with https:// or http://", endpoint);
    return take(self->endpoint, endpoint, "endpoint", err);
}

bool s3_settings_read(s3_settings *self, stk_error *err)
{
    const char *profile = either(variable("AWS_PROFILE"), "default");
    json_t *values = json_object();
    bool ok = (values || FAIL_NO_MEMORY(err)) &&
              read_file(either(variable("AWS_CONFIG_FILE"), "~/.aws/config"), profile, values, err) &&
              read_file(either(variable("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials"), profile,
                        values, err) &&
              take_credentials(self, profile, values, err) && take_place(self, values, err);
    json_decref(values);
    return ok;
}

bool s3_settings_set_region(s3_settings *self, const char *region)
{
    size_t length = strspn(region, host_letters);
    if (length == 0 || length > MAX_REGION_BYTES || region[length])
        return false;
    memcpy(self->region, region, length + 1);
    return true;
}

/* AWS has a bucket in the host's name, unless its certificate could not cover that. */
bool s3_bucket_url(const s3_settings *self, const char *bucket, char *url, size_t url_bytes)
{
    const char *domain =
        strncmp(self->region, "cn-", strlen("cn-")) == 0 ? "amazonaws.com.cn" : "amazonaws.com";
    int length = (int)strlen(self->endpoint);
    if (length > 0)
        length = snprintf(url, url_bytes, "%.*s/%s", length - (self->endpoint[length - 1] == '/'),
                          self->endpoint, bucket);
    else if (bucket[strspn(bucket, host_letters)] == '\0')
        length = snprintf(url, url_bytes, "https://%s.s3.%s.%s", bucket, self->region, domain);
    else
        length = snprintf(url, url_bytes, "https://s3.%s.%s/%s", self->region, domain, bucket);
    return (size_t)length < url_bytes;
}
