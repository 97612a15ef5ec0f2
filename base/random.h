/* Numbers and names that differ from one call, and one process, to the next. Any thread. Not for secrets. */
#ifndef STOKER_BASE_RANDOM_H
#define STOKER_BASE_RANDOM_H

#include <stddef.h>
#include <stdint.h>

uint64_t random_bits(void);
/* Writes `length` letters and digits, then a NUL. */
void random_name(char *out, size_t length);

#endif
