/* The requests that `stoker bench serve` sends. */
#ifndef STOKER_TUI_CLI_WORKLOAD_H
#define STOKER_TUI_CLI_WORKLOAD_H

#include "tui/settings.h"

/* The route that the chosen workload goes to. */
const char *workload_path(const settings *chosen);
/* The body of one request, for the caller to free, or NULL for want of memory. It is a function of the seed
 * and the index. */
char *workload_body(const settings *chosen, const char *model_name, uint64_t seed, int index);

#endif
