/* Putting another conversation in the place of the open one. */
#include <string.h>

#include "tui/console/state.h"

void conversations_replace(console *self, const conversation *next)
{
    conversation_free(&self->talk);
    self->talk = *next;
    transcript_clear(&self->shown);
    chat_changed(self, 0);
}

void conversations_report(console *self, const char *how, int damaged_count)
{
    say(self, BLOCK_NOTE, "%s: %s%s%s", how, format_counted(self->talk.count, "message").text,
        self->talk.system.length > 0 ? ", and the system prompt: " : "", buffer_text(&self->talk.system));
    if (damaged_count > 0)
        say(self, BLOCK_WARNING, "passed over %s", format_counted(damaged_count, "damaged line").text);
}

void conversations_resume(console *self, const char *name)
{
    if (self->talk.has_file && strcmp(self->talk.name, name) == 0) {
        say(self, BLOCK_NOTE, "that is this conversation");
        return;
    }
    stk_error err;
    conversation next = {0};
    int damaged_count;
    if (!conversation_resume(&next, name, &damaged_count, &err)) {
        say(self, BLOCK_ERROR, "%s", err.message);
        return;
    }
    conversations_replace(self, &next);
    conversations_report(self, next.has_file ? "resumed" : "resumed as a copy, since the original is in use",
                         damaged_count);
}
