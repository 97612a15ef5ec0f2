/* The labels among which a chat model classifies, as a person types them. */
#include "tui/labels.h"

#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"

bool label_list_parse(label_list *self, const char *text, size_t length, stk_error *err)
{
    if (utf8_valid_prefix(text, length) < length)
        return FAIL(err, STK_INVALID, "the labels are not UTF-8");
    char *rest = self->text = strndup(text, length);
    if (!rest)
        return FAIL_NO_MEMORY(err);
    for (char *name; (name = strsep(&rest, ","));) {
        name += strspn(name, " \t");
        for (char *end = name + strlen(name); end > name && (end[-1] == ' ' || end[-1] == '\t');)
            *--end = '\0';
        if (!*name)
            return FAIL(err, STK_INVALID, "label %d is empty", self->count + 1);
        if (self->count == STK_MAX_CHOICES)
            return FAIL(err, STK_INVALID, "there are more than %d labels", STK_MAX_CHOICES);
        for (int i = 0; i < self->count; i++)
            if (strcmp(self->names[i], name) == 0)
                return FAIL(err, STK_INVALID, "the label \"%s\" is there twice", name);
        self->names[self->count++] = name;
    }
    return self->count > 1 || FAIL(err, STK_INVALID, "give two labels or more, with commas between them");
}

void label_list_free(label_list *self)
{
    free(self->text);
    *self = (label_list){0};
}
