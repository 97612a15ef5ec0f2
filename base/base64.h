/* Base64, through OpenSSL. */
#ifndef STOKER_BASE_BASE64_H
#define STOKER_BASE_BASE64_H

#include "base/buffer.h"
#include "base/error.h"

/* Appends the standard alphabet, padded and on one line. */
void base64_encode(const void *bytes, size_t length, buffer *out);
/* Appends the bytes. It takes either alphabet, with or without padding, and skips white space. */
bool base64_decode(const char *text, size_t length, buffer *out, stk_error *err);

#endif
