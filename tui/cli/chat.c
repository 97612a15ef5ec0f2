/* `stoker` with no command: the console, or with no terminal one answer. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/utf8.h"
#include "tui/cli/command.h"
#include "tui/cli/output.h"
#include "tui/console/console.h"

int console_command(invocation *call)
{
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return run_command(call);
    if (call->argument_count > 1)
        return report_usage("the console takes no prompt; `stoker run %s PROMPT` answers one",
                            call->arguments[0]);
    if (!utf8_is_valid(call->chosen.system))
        return report_usage("the system prompt is not UTF-8");
    stk_error err;
    int end_signal = 0;
    if (!console_run(&call->chosen, call->argument_count > 0 ? call->arguments[0] : NULL, &end_signal, &err))
        return report_failure(&err);
    /* Now that all is put away, the parent should still learn what ended the program. */
    if (end_signal)
        raise(end_signal);
    return EXIT_SUCCESS;
}
