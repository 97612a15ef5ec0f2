/* Filling an stk_error. A function that can fail takes one last, and returns false or NULL. */
#ifndef STOKER_BASE_ERROR_H
#define STOKER_BASE_ERROR_H

#include <stdarg.h>
#include <stdbool.h>

#include "base/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* All do nothing when `err` is NULL. */
void error_set(stk_error *err, stk_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void error_set_from_list(stk_error *err, stk_status status, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));
/* Puts "CONTEXT: " before the message that is already there. */
void error_prefix(stk_error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

#ifdef __cplusplus
}
#endif

/* For `return FAIL(err, ...)`. Macros, so that static analysis sees the false. */
#define FAIL(err, status, ...) (error_set(err, status, __VA_ARGS__), false)
#define FAIL_NO_MEMORY(err) FAIL(err, STK_NO_MEMORY, "out of host memory")
#define FAIL_WITHIN(err, ...) (error_prefix(err, __VA_ARGS__), false)

#endif
