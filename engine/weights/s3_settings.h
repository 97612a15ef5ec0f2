/* Credentials, region and endpoint, from AWS's standard variables and files. Nothing else is asked: no
 * metadata address, and no other program. */
#ifndef STOKER_ENGINE_WEIGHTS_S3_SETTINGS_H
#define STOKER_ENGINE_WEIGHTS_S3_SETTINGS_H

#include <stddef.h>

#include "base/error.h"

enum {
    S3_VALUE_BYTES = 8192
};

/* Each may be empty, but for the region. Without a key, requests are not signed. */
typedef struct s3_settings {
    char key_id[S3_VALUE_BYTES];
    char secret[S3_VALUE_BYTES];
    char token[S3_VALUE_BYTES];
    char region[S3_VALUE_BYTES];
    char endpoint[S3_VALUE_BYTES];
} s3_settings;

bool s3_settings_read(s3_settings *self, stk_error *err);
/* False, with no change, if that cannot be a region's name. */
bool s3_settings_set_region(s3_settings *self, const char *region);
/* With no slash at its end. False if it does not fit. */
bool s3_bucket_url(const s3_settings *self, const char *bucket, char *url, size_t url_bytes);

#endif
