/* The CPU back end. Its ops run at once, on the calling thread and a pool of others. A row's result never
 * depends on the rows that share its batch. */
#ifndef STOKER_KERNELS_CPU_CPU_H
#define STOKER_KERNELS_CPU_CPU_H

#include "kernels/ops.h"

extern const op_table cpu_ops;

#endif
