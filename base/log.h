/* The library's log. Nothing is printed: lines go to the sink that the program installs. Any thread. */
#ifndef STOKER_BASE_LOG_H
#define STOKER_BASE_LOG_H

typedef enum {
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_ERROR,
} log_level;

/* Called for one line at a time, on the thread that logs. It must be quick and must not log. */
typedef void log_sink(void *context, log_level level, const char *line);

/* NULL drops the lines. Once this returns, the old sink is not running and is not called again. */
void log_set_sink(log_sink *sink, void *context);
void log_line(log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
