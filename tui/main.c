/* The program's entry. */
#include <locale.h>
#include <signal.h>

#include "tui/cli/command.h"

int main(int argument_count, char **arguments)
{
    setlocale(LC_CTYPE, "");
    /* A closed pipe or socket is then an error from write(). */
    signal(SIGPIPE, SIG_IGN);
    return command_main(argument_count, arguments);
}
