/* Mends tables and masks maths. Nothing here looks past an empty line, so a reply can be done in parts. */
#include "tui/console/text/mend.h"

#include <ctype.h>
#include <string.h>

#include "base/array.h"

enum {
    CODE_INDENT = 4,
    LONGEST_FORMULA = 4096,
    MASK = ','
};

typedef struct {
    const char *start;
    const char *end; /* before the line break */
} line_span;

void fence_follow(code_fence *fence, const char *line, const char *end)
{
    const char *start = line + strspn(line, " \t\r");
    size_t marks = *start == '`' ? strspn(start, "`") : strspn(start, "~");
    if (marks >= 3 && !fence->mark)
        *fence = (code_fence){*start, marks};
    else if (fence->mark && *start == fence->mark && marks >= fence->length &&
             start + marks + strspn(start + marks, " \r") == end)
        fence->mark = '\0';
}

/* ---- Tables ---- */

static line_span line_at(const char *start, const char *limit)
{
    const char *end = memchr(start, '\n', (size_t)(limit - start));
    return (line_span){start, end ? end : limit};
}

static line_span trimmed(line_span line)
{
    while (line.start < line.end && isspace((unsigned char)*line.start))
        line.start++;
    while (line.start < line.end && isspace((unsigned char)line.end[-1]))
        line.end--;
    return line;
}

static bool is_empty(line_span line)
{
    return trimmed(line).start == line.end;
}

static int indent_of(line_span line)
{
    int columns = 0;
    for (const char *at = line.start; at < line.end && (*at == ' ' || *at == '\t'); at++)
        columns += *at == '\t' ? CODE_INDENT : 1;
    return columns;
}

/* Gives 0 for a line with no pipe. */
static int count_cells(line_span line)
{
    line = trimmed(line);
    int inner = 0;
    bool has_pipe = false;
    for (const char *at = line.start; at < line.end; at++) {
        if (*at != '|' || (at > line.start && at[-1] == '\\'))
            continue;
        has_pipe = true;
        inner += at > line.start && at + 1 < line.end;
    }
    return has_pipe ? inner + 1 : 0;
}

static bool is_delimiter_row(line_span line)
{
    int dash_runs = 0;
    for (const char *at = line.start; at < line.end; at++) {
        if (!*at || !strchr("|:- \t\r", *at))
            return false;
        dash_runs += *at == '-' && (at == line.start || at[-1] != '-');
    }
    return dash_runs > 0 && dash_runs == count_cells(line);
}

static bool starts_table(line_span before, line_span head, line_span next)
{
    bool may_be_code =
        indent_of(head) >= CODE_INDENT && (is_empty(before) || indent_of(before) >= CODE_INDENT);
    return !may_be_code && is_delimiter_row(next) && count_cells(head) > 0 &&
           count_cells(head) <= count_cells(next);
}

static void append_delimiter_row(buffer *out, line_span row)
{
    for (const char *at = row.start; at < row.end; at++) {
        if (*at == '-' && (at == row.start || at[-1] != '-'))
            buffer_append_text(out, "--");
        buffer_append_byte(out, *at);
    }
}

void mend_tables(buffer *out, const char *text, size_t length)
{
    const char *limit = text + length;
    code_fence fence = {0};
    line_span before = {text, text};
    int table_rows = 0;
    while (text < limit) {
        line_span line = line_at(text, limit);
        text = line.end + (line.end < limit);
        fence_follow(&fence, line.start, line.end);
        if (fence.mark || count_cells(line) == 0) {
            /* md4c would take even a fence for one more row. */
            buffer_append_text(out, table_rows > 0 && !is_empty(line) ? "\n" : "");
            table_rows = 0;
        } else if (table_rows > 0) {
            table_rows++;
        } else if (starts_table(before, line, line_at(text, limit))) {
            buffer_append_text(out, is_empty(before) ? "" : "\n");
            table_rows = 1;
        }
        if (table_rows == 2)
            append_delimiter_row(out, line);
        else
            buffer_append(out, line.start, (size_t)(line.end - line.start));
        buffer_append(out, line.end, (size_t)(text - line.end));
        before = line;
    }
}

/* ---- Maths ---- */

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Gives 0 unless a whole formula starts here. None runs into code, or past its paragraph. */
static size_t formula_length(const char *text)
{
    static const struct {
        const char *opener;
        const char *closer;
        bool takes_lines;
    } kinds[] = {{"$$", "$$", true}, {"\\[", "\\]", true}, {"\\(", "\\)", false}, {"$", "$", false}};
    size_t kind = 0;
    while (kind < COUNT_OF(kinds) && !starts_with(text, kinds[kind].opener))
        kind++;
    if (kind == COUNT_OF(kinds))
        return 0;
    size_t width = strlen(kinds[kind].opener);
    for (const char *at = text + width; *at && at < text + LONGEST_FORMULA; at++) {
        if (starts_with(at, kinds[kind].closer)) {
            bool is_money = width == 1 && (text[1] == ' ' || at[-1] == ' ' || isdigit((unsigned char)at[1]));
            return is_money ? 0 : (size_t)(at - text) + width;
        }
        if (*at == '`' || starts_with(at, "~~~") ||
            (*at == '\n' && (!kinds[kind].takes_lines || at[1 + strspn(at + 1, " \t\r")] == '\n')))
            return 0;
        at += *at == '\\' && (at[1] == '\\' || at[1] == '$');
    }
    return 0;
}

/* The marks of a quote and the pipes of a table around the formula go on working. */
static void mask_formula(char *text, size_t length)
{
    for (size_t i = length; i-- > 0;) {
        bool is_structure = text[i] == '>' || (text[i] == '|' && text[i - 1] != '\\');
        if (ispunct((unsigned char)text[i]) && !is_structure)
            text[i] = MASK;
    }
}

/* Gives the number of stars here, if they are those of a*b or x**2. */
static size_t operator_length(const char *text)
{
    if (text[0] != '*' || !isalnum((unsigned char)text[-1]))
        return 0;
    return isalnum((unsigned char)text[1]) ? 1 : text[1] == '*' && isdigit((unsigned char)text[2]) ? 2 : 0;
}

void mask_maths(char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        size_t masked = at > 0 ? operator_length(text + at) : 0;
        masked = masked ? masked : formula_length(text + at);
        mask_formula(text + at, masked);
        if (masked > 0)
            at += masked;
        else if (starts_with(text + at, "://")) /* md4c copies a link's target, so a mask in it would show */
            at += strcspn(text + at, " \t\n)>");
        else
            at += text[at] == '\\' ? 2 : 1;
    }
}
