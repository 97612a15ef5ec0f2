/* Prints what `stoker classify` finds. */
#include "tui/cli/class_report.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/array.h"
#include "base/utf8.h"
#include "tui/cli/output.h"

enum {
    MAX_LABEL_COLUMNS = 8, /* past this, the table shows the chosen label's probability alone */
    NUMBER_WIDTH = 5,
    GAP = 2,
};

static int label_count(const class_report *self)
{
    return (int)json_array_size(self->labels);
}

static const char *label_at(const class_report *self, int index)
{
    return json_string_value(json_array_get(self->labels, (size_t)index));
}

static int likeliest(const class_report *self, const float *probabilities)
{
    int best = 0;
    for (int i = 1; i < label_count(self); i++)
        best = probabilities[i] > probabilities[best] ? i : best;
    return best;
}

static bool print_row(buffer *line, stk_error *err)
{
    buffer_append_byte(line, '\n');
    progress_hide();
    if (!line->failed)
        print_text(stdout, line->data, line->length);
    bool ok = line->failed
                  ? FAIL_NO_MEMORY(err)
                  : fflush(stdout) == 0 || FAIL(err, STK_IO, "cannot write the output: %s", strerror(errno));
    buffer_free(line);
    return ok;
}

/* A file's name need not be UTF-8. */
static void append_mended(buffer *out, const char *text)
{
    for (size_t length = strlen(text), at = 0; at < length; at++) {
        size_t valid = utf8_valid_prefix(text + at, length - at);
        buffer_append(out, text + at, valid);
        at += valid;
        buffer_append_text(out, at < length ? "\uFFFD" : "");
    }
}

/* ---- The table ---- */

/* Appends the text on one line, unless `out` is NULL, and gives its width. */
static int append_shown(buffer *out, const char *text)
{
    int width = 0;
    for (size_t length = strlen(text), at = 0; at < length;) {
        uint32_t character;
        size_t size = utf8_decode(text + at, length - at, &character);
        character = size > 0 ? harmless_character(character) : UTF8_REPLACEMENT;
        char bytes[UTF8_MAX_BYTES];
        if (out)
            buffer_append(out, bytes, utf8_encode(character, bytes));
        width += utf8proc_charwidth((int32_t)character);
        at += MAX(size, 1);
    }
    return width;
}

static void append_column(buffer *out, const char *text, int width)
{
    int used = append_shown(out, text);
    buffer_printf(out, "%*s", MAX(width - used, 0) + GAP, "");
}

static int label_width(const class_report *self)
{
    int width = (int)strlen("LABEL");
    for (int i = 0; i < label_count(self); i++)
        width = MAX(width, append_shown(NULL, label_at(self, i)));
    return width;
}

static void table_header(const class_report *self, buffer *line)
{
    append_column(line, "INPUT", self->input_width);
    append_column(line, "LABEL", label_width(self));
    if (label_count(self) > MAX_LABEL_COLUMNS) {
        buffer_append_text(line, "PROBABILITY");
        return;
    }
    for (int i = 0; i < label_count(self); i++) {
        buffer_printf(line, "%*s",
                      MAX(NUMBER_WIDTH - append_shown(NULL, label_at(self, i)), 0) + (i > 0) * GAP, "");
        append_shown(line, label_at(self, i));
    }
}

static void table_row(const class_report *self, const char *input, const float *probabilities,
                      const char *problem, buffer *line)
{
    append_column(line, input, self->input_width);
    if (problem) {
        buffer_append_text(line, "error: ");
        append_shown(line, problem);
        return;
    }
    int best = likeliest(self, probabilities);
    append_column(line, label_at(self, best), label_width(self));
    if (label_count(self) > MAX_LABEL_COLUMNS) {
        buffer_printf(line, "%.3f", probabilities[best]);
        return;
    }
    for (int i = 0; i < label_count(self); i++)
        buffer_printf(line, "%*.3f", MAX(append_shown(NULL, label_at(self, i)), NUMBER_WIDTH) + (i > 0) * GAP,
                      probabilities[i]);
}

/* ---- CSV ---- */

/* A spreadsheet runs a cell that starts as a formula does, unless an apostrophe comes first. Texts are always
 * quoted, since some spreadsheets also split at semicolons and tabs. */
static void append_cell(buffer *line, const char *text)
{
    buffer mended = {0};
    append_mended(&mended, text);
    line->failed |= mended.failed;
    char first = text[strspn(text, " ")];
    buffer_append_text(line, first && strchr("=+-@\t\r\n", first) ? "\"'" : "\"");
    for (const char *at = buffer_text(&mended); *at; at++) {
        if (*at == '"')
            buffer_append_byte(line, '"');
        buffer_append_byte(line, *at);
    }
    buffer_append_byte(line, '"');
    buffer_free(&mended);
}

static void csv_header(const class_report *self, buffer *line)
{
    buffer_append_text(line, "input,label,");
    for (int i = 0; i < label_count(self); i++) {
        append_cell(line, label_at(self, i));
        buffer_append_byte(line, ',');
    }
    buffer_append_text(line, "error");
}

static void csv_row(const class_report *self, const char *input, const float *probabilities,
                    const char *problem, buffer *line)
{
    append_cell(line, input);
    buffer_append_byte(line, ',');
    if (!problem)
        append_cell(line, label_at(self, likeliest(self, probabilities)));
    for (int i = 0; i < label_count(self); i++) {
        buffer_append_byte(line, ',');
        if (!problem)
            buffer_printf(line, "%.6f", probabilities[i]);
    }
    buffer_append_byte(line, ',');
    if (problem)
        append_cell(line, problem);
}

/* ---- JSON ---- */

/* Classes of one name, such as ImageNet's two cranes, are added up. */
static json_t *probability_object(const class_report *self, const float *probabilities)
{
    json_t *object = json_object();
    for (int i = 0; object && i < label_count(self); i++) {
        double sum = json_real_value(json_object_get(object, label_at(self, i))) + probabilities[i];
        if (json_object_set_new(object, label_at(self, i), json_real(sum)) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

static void json_row(const class_report *self, const char *input, const float *probabilities,
                     const char *problem, buffer *line)
{
    buffer name = {0};
    append_mended(&name, input);
    json_t *row = problem ? json_pack("{s:s, s:s}", "input", buffer_text(&name), "error", problem)
                          : json_pack("{s:s, s:s, s:o}", "input", buffer_text(&name), "label",
                                      label_at(self, likeliest(self, probabilities)), "probs",
                                      probability_object(self, probabilities));
    char *text = json_text(row, JSON_REAL_PRECISION(7));
    buffer_append_text(line, text ? text : "");
    line->failed |= !text || name.failed;
    free(text);
    json_decref(row);
    buffer_free(&name);
}

bool class_report_begin(const class_report *self, stk_error *err)
{
    if (self->format == REPORT_JSON)
        return true;
    buffer line = {0};
    (self->format == REPORT_CSV ? csv_header : table_header)(self, &line);
    return print_row(&line, err);
}

bool class_report_row(const class_report *self, const char *input, const float *probabilities,
                      const char *problem, stk_error *err)
{
    buffer line = {0};
    (self->format == REPORT_JSON  ? json_row
     : self->format == REPORT_CSV ? csv_row
                                  : table_row)(self, input, probabilities, problem, &line);
    return print_row(&line, err);
}
