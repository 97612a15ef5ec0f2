/* The commands. Each returns the program's exit status. */
#ifndef STOKER_TUI_CLI_COMMAND_H
#define STOKER_TUI_CLI_COMMAND_H

#include "tui/settings.h"

enum {
    EXIT_USAGE = 2
};

/* A command's settings and its arguments other than flags, whose count the table has checked. */
typedef struct {
    settings chosen;
    char **arguments;
    int argument_count;
} invocation;

/* Finds the command in the table, reads its flags and runs it. */
int command_main(int argument_count, char **arguments);

int console_command(invocation *call);
int run_command(invocation *call);
int serve_command(invocation *call);
int classify_command(invocation *call);
int batch_command(invocation *call);
int pull_command(invocation *call);
int list_command(invocation *call);
int show_command(invocation *call);
int remove_command(invocation *call);
int template_command(invocation *call);
int perplexity_command(invocation *call);
int bench_latency_command(invocation *call);
int bench_throughput_command(invocation *call);
int bench_serve_command(invocation *call);
int bench_kernels_command(invocation *call);
int tune_command(invocation *call);
int doctor_command(invocation *call);

#endif
