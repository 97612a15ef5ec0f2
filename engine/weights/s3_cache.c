/* Where a prefix of a bucket is kept: in a folder named by the two, escaped as in a URL. */
#include <string.h>

#include "base/file.h"
#include "base/user_folder.h"
#include "base/utf8.h"
#include "engine/weights/hub_client.h"

static const char bucket_letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";

bool s3_cache_root(char out[PATH_MAX], stk_error *err)
{
    return user_path(out, USER_CACHE, "stoker/s3", err);
}

bool s3_repository_find(const char *name, hub_repository *repository, stk_error *err)
{
    const char *bucket = name + strlen(S3_SCHEME);
    size_t bucket_length = strspn(bucket, bucket_letters);
    size_t length = strlen(name);
    if (bucket_length == 0 || bucket[0] == '.' || (bucket[bucket_length] && bucket[bucket_length] != '/') ||
        utf8_valid_prefix(name, length) < length)
        return FAIL(err, STK_INVALID, "%.200s is not like s3://bucket/prefix", name);
    while (name[length - 1] == '/')
        length--;
    *repository = (hub_repository){.protocol = &s3_api, .revision = "main"};
    snprintf(repository->id, HUB_ID_BYTES, "%.*s", (int)length, name);
    char folder[URL_BYTES] = "";
    if (!url_append(folder, repository->id + strlen(S3_SCHEME), false, err))
        return false;
    if (length >= HUB_ID_BYTES || strlen(folder) > NAME_MAX)
        return FAIL(err, STK_INVALID, "%.200s is too long: the most is %d bytes, escaped as in a URL", name,
                    NAME_MAX);
    return s3_cache_root(repository->root, err) &&
           path_join(repository->folder, repository->root, folder, err) &&
           path_join(repository->lock_folder, repository->folder, "locks", err);
}

bool s3_name_of_folder(const char *folder_name, char name[HUB_ID_BYTES])
{
    char *plain = curl_easy_unescape(NULL, folder_name, 0, NULL);
    bool fits = plain && snprintf(name, HUB_ID_BYTES, S3_SCHEME "%s", plain) < HUB_ID_BYTES;
    curl_free(plain);
    return fits;
}
