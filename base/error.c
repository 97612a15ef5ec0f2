/* Filling an stk_error. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

/* Messages quote users' bytes and may be cut short, yet must be fit to put in JSON. */
static void mend_encoding(char *message)
{
    size_t length = strlen(message);
    size_t at = utf8_valid_prefix(message, length);
    while (at < length) {
        message[at] = '?';
        at += utf8_valid_prefix(message + at, length - at);
    }
}

void error_set_from_list(stk_error *err, stk_status status, const char *format, va_list arguments)
{
    if (!err)
        return;
    char message[STK_ERROR_BYTES]; /* an argument may point into err->message */
    vsnprintf(message, sizeof message, format, arguments);
    mend_encoding(message);
    err->status = status;
    memcpy(err->message, message, strlen(message) + 1);
}

void error_set(stk_error *err, stk_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_set_from_list(err, status, format, arguments);
    va_end(arguments);
}

void error_prefix(stk_error *err, const char *format, ...)
{
    if (!err)
        return;
    char context[STK_ERROR_BYTES / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    error_set(err, err->status, "%s: %s", context, err->message);
}
