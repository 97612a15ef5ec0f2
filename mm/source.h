/* Reads the bytes that an image's URL names. Any thread; it may block, for a bounded time. */
#ifndef STOKER_MM_SOURCE_H
#define STOKER_MM_SOURCE_H

#include "base/buffer.h"
#include "base/error.h"

enum {
    IMAGE_MAX_FILE_BYTES = 64 << 20,
    IMAGE_FETCH_SECONDS = 10, /* for a web address, redirects included */
};

/* Data URLs are always allowed. */
typedef struct {
    const char *local_path; /* the folder under which file:// URLs may lie, or NULL */
    const char *domains;    /* the hosts of http(s):// URLs, with commas between them, or NULL */
} media_policy;

/* Appends to `out`. Whatever is wrong with the URL or with what it names is STK_INVALID. */
bool image_source_read(const char *url, size_t length, const media_policy *policy, buffer *out,
                       stk_error *err);

#endif
