/* The loop of a driver: it reads one JSON request a line, and answers each with one line. */
#ifndef STOKER_TESTS_DRIVERS_DRIVER_H
#define STOKER_TESTS_DRIVERS_DRIVER_H

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/json.h"

/* Returns the answer, or NULL and an error. */
typedef json_t *driver_handler(void *context, const json_t *request, stk_error *err);

static inline const char *request_text(const json_t *request, const char *key, size_t *length)
{
    const json_t *text = json_object_get(request, key);
    if (length)
        *length = json_string_length(text);
    return json_string_value(text);
}

static inline bool request_flag(const json_t *request, const char *key)
{
    return json_is_true(json_object_get(request, key));
}

/* The processor time of this thread, which other programs do not disturb. */
static inline double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline void driver_serve(driver_handler *handle, void *context)
{
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        stk_error err = {0};
        json_t *request = json_parse(line, (size_t)length, &err);
        json_t *answer = request ? handle(context, request, &err) : NULL;
        if (!answer)
            answer = json_pack("{s:s, s:i}", "error", err.message, "status", (int)err.status);
        json_dumpf(answer, stdout, JSON_COMPACT);
        putchar('\n');
        fflush(stdout);
        json_decref(answer);
        json_decref(request);
    }
    free(line);
}

#endif
