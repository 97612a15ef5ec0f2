/* The program's entry. */
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "tui/cli/command.h"

enum {
    EXIT_HANDLER_SECONDS = 5
};

int main(int argument_count, char **arguments)
{
    setlocale(LC_CTYPE, "");
    /* A closed pipe or socket is then an error from write(). */
    signal(SIGPIPE, SIG_IGN);
    int status = command_main(argument_count, arguments);
    /* After a failure a card may never finish its work, and its driver's exit handlers may wait for that. */
    if (status != 0) {
        fflush(NULL);
        alarm(EXIT_HANDLER_SECONDS);
    }
    return status;
}
