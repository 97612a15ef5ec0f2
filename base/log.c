/* The library's log. */
#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    LINE_BYTES = 1280
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static log_sink *current_sink;
static void *current_context;

void log_set_sink(log_sink *sink, void *context)
{
    pthread_mutex_lock(&lock);
    current_sink = sink;
    current_context = context;
    pthread_mutex_unlock(&lock);
}

void log_line(log_level level, const char *format, ...)
{
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&lock);
    if (current_sink)
        current_sink(current_context, level, line);
    pthread_mutex_unlock(&lock);
}
