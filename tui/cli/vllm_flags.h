/* What a command line that was written for vLLM may have, beyond the table of flags. Names come without
 * dashes in front. */
#ifndef STOKER_TUI_CLI_VLLM_FLAGS_H
#define STOKER_TUI_CLI_VLLM_FLAGS_H

/* The flag that `name` is short for, or else `name`. */
const char *vllm_long_name(const char *name);
/* Why a switch of vLLM's is not needed, or NULL if `name` is no such switch. */
const char *vllm_needless_switch(const char *name);

#endif
