/* The saved conversations as a whole, and writing one out for other programs. */
#ifndef STOKER_TUI_CONSOLE_STORE_ARCHIVE_H
#define STOKER_TUI_CONSOLE_STORE_ARCHIVE_H

#include <stdint.h>

#include "tui/console/store/conversation.h"

#define NANOSECONDS 1000000000LL /* in a second */

typedef struct {
    char name[LABEL_BYTES];   /* of its file */
    char title[LABEL_BYTES];  /* the given one, or the start of the first message */
    char latest[LABEL_BYTES]; /* the start of the last message from the user, if there are several */
    bool has_given_title;
    int message_count;            /* -1 if the file cannot be read */
    int64_t modified_nanoseconds; /* since 1970 */
    char *text;                   /* all that was said, to search */
} archive_entry;

typedef struct {
    archive_entry *entries; /* the newest first */
    size_t capacity;
    int count;
} archive;

/* Reads them into an empty archive. One that cannot be read is listed. */
bool archive_read(archive *self, stk_error *err);
void archive_free(archive *self);

/* By the end of the path: ".json" is OpenAI's messages, ".jsonl" our own format, and any other Markdown. */
bool archive_export(const conversation *source, const char *path, stk_error *err);

#endif
