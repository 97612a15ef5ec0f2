/* The labels among which a chat model classifies, as a person types them. */
#ifndef STOKER_TUI_LABELS_H
#define STOKER_TUI_LABELS_H

#include "base/error.h"
#include "engine/stoker.h"

/* Start from {0}. */
typedef struct {
    char *text; /* which the names point into */
    const char *names[STK_MAX_CHOICES];
    int count;
} label_list;

/* Splits at commas, and drops the blanks around each name. The caller frees the list even after a failure. */
bool label_list_parse(label_list *self, const char *text, size_t length, stk_error *err);
/* The same for a file that has one to a line. */
bool label_list_read(label_list *self, const char *path, stk_error *err);
void label_list_free(label_list *self);

#endif
