/* Prints what `stoker classify` finds, a row at a time: as a table, as JSON Lines or as CSV. */
#ifndef STOKER_TUI_CLI_CLASS_REPORT_H
#define STOKER_TUI_CLI_CLASS_REPORT_H

#include "base/json.h"

typedef enum {
    REPORT_TABLE,
    REPORT_JSON,
    REPORT_CSV,
} report_format;

typedef struct {
    report_format format;
    json_t *labels;  /* an array of strings */
    int input_width; /* of the table's first column */
} class_report;

/* Both fail if the output cannot be written. A row has one probability for each label, or else a `problem`.
 */
bool class_report_begin(const class_report *self, stk_error *err);
bool class_report_row(const class_report *self, const char *input, const float *probabilities,
                      const char *problem, stk_error *err);

#endif
