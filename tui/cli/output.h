/* How commands talk: results on stdout; progress, the log and errors on stderr. Only a terminal gets escape
 * codes, and it never gets those of a model or a file. */
#ifndef STOKER_TUI_CLI_OUTPUT_H
#define STOKER_TUI_CLI_OUTPUT_H

#include <stdio.h>

#include "tui/settings.h"

/* Both print a message, and give the exit status to return. */
int report_failure(const stk_error *err);
int report_usage(const char *format, ...) __attribute__((format(printf, 1, 2)));
void print_note(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Sends the library's log to stderr, from this level up. */
void print_log_from(stk_log_level level);

void print_text(FILE *stream, const char *text, size_t length);
/* Takes the reference, which may be NULL for want of memory. Gives the exit status. */
int print_json_result(json_t *value);
/* Flushes stdout, and gives the exit status. */
int finish_output(void);

/* A bar on a terminal; elsewhere, a line now and then for a download. */
void progress_show(const char *activity, const char *file, uint64_t done_bytes, uint64_t total_bytes);
/* The same for things that are counted, on a terminal only. */
void progress_count(const char *activity, uint64_t done_count, uint64_t total_count);
/* Takes the bar out of the way of a result, until it is next shown. */
void progress_hide(void);
void progress_end(void);

/* Reads all of stdin into an empty buffer, as UTF-8. */
bool read_input(buffer *out, stk_error *err);
/* Loads `source` with the chosen settings, showing progress. */
bool load_model(stk_engine *engine, const settings *chosen, const char *source, stk_error *err);

#endif
