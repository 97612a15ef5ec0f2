/* The text of /help and F1. */
#include "tui/console/commands/commands.h"
#include "tui/console/views/views.h"

static const char KEYS[] = "Keys\n"
                           "Enter\tsend; during a reply, send when it ends\n"
                           "Alt-Enter, Ctrl-J\tadd a line\n"
                           "Ctrl-C\tstop the reply, or clear the line\n"
                           "Ctrl-D\tquit, on an empty line\n"
                           "Tab\tcomplete commands, models, settings and paths\n"
                           "Up, Down\tmove in the draft, then in the history\n"
                           "Ctrl-R\tsearch the history\n"
                           "Ctrl-G\twrite the message in $EDITOR\n"
                           "Ctrl-O\tfold or unfold reasoning\n"
                           "PageUp, PageDown\tscroll; so does the wheel, and Home and End on an empty line\n"
                           "F2, F3, F4\tthe engine; the models; the pane beside the chat\n"
                           "Ctrl-Z, Ctrl-L\tsuspend; draw the screen again\n";

void help_open(console *self)
{
    buffer text = {0};
    for (const slash_command *entry = slash_commands; entry->help; entry++) {
        if (!entry->name)
            buffer_printf(&text, "%s%s\n", entry == slash_commands ? "" : "\n", entry->help);
        else if (!(entry->traits & UNLISTED))
            buffer_printf(&text, "%s %s\t%s\n", entry->name, entry->usage, entry->help);
    }
    buffer_printf(&text, "\n%s", KEYS);
    help_view_open(self, buffer_text(&text));
    buffer_free(&text);
}
