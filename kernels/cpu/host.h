/* What this machine, and the container that the process may be in, has to give. */
#ifndef STOKER_KERNELS_CPU_HOST_H
#define STOKER_KERNELS_CPU_HOST_H

#include <stdbool.h>
#include <stddef.h>

/* The physical cores that the process may run on, and no more than its CPU quota. */
int host_core_count(void);
void host_memory(size_t *total_bytes, size_t *free_bytes);
void host_processor_name(char *name, size_t size);
#ifdef __x86_64__
/* Asks for the use of AMX in all of the process's threads. From then on, a signal's stack must have room for
 * its registers. */
bool host_grants_amx(void);
#endif

#endif
