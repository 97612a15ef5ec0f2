/* The labels among which a chat model classifies, as a person types them. */
#include "tui/labels.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/utf8.h"

enum {
    MAX_FILE_BYTES = 1 << 20
};

static bool parse(label_list *self, const char *text, size_t length, bool by_lines, stk_error *err)
{
    if (utf8_valid_prefix(text, length) < length)
        return FAIL(err, STK_INVALID, "the labels are not UTF-8");
    char *rest = self->text = strndup(text, length);
    if (!rest)
        return FAIL_NO_MEMORY(err);
    for (char *name; (name = strsep(&rest, by_lines ? "\n" : ","));) {
        name += strspn(name, " \t");
        for (char *end = name + strlen(name); end > name && (end[-1] == ' ' || end[-1] == '\t');)
            *--end = '\0';
        if (!*name && by_lines)
            continue;
        if (!*name)
            return FAIL(err, STK_INVALID, "label %d is empty", self->count + 1);
        if (self->count == STK_MAX_CHOICES)
            return FAIL(err, STK_INVALID, "there are more than %d labels", STK_MAX_CHOICES);
        for (int i = 0; i < self->count; i++)
            if (strcmp(self->names[i], name) == 0)
                return FAIL(err, STK_INVALID, "the label \"%s\" is there twice", name);
        self->names[self->count++] = name;
    }
    return self->count > 1 || FAIL(err, STK_INVALID, "give two labels or more, %s",
                                   by_lines ? "one to a line" : "with commas between them");
}

bool label_list_parse(label_list *self, const char *text, size_t length, stk_error *err)
{
    return parse(self, text, length, false, err);
}

bool label_list_read(label_list *self, const char *path, stk_error *err)
{
    buffer text = {0};
    bool ok = file_read_text(path, MAX_FILE_BYTES, &text, err) &&
              (parse(self, buffer_text(&text), text.length, true, err) || FAIL_WITHIN(err, "%s", path));
    buffer_free(&text);
    return ok;
}

void label_list_free(label_list *self)
{
    free(self->text);
    *self = (label_list){0};
}
