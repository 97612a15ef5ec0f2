/* Seeded changes to an input. */
#ifndef STOKER_TESTS_FUZZ_MUTATE_H
#define STOKER_TESTS_FUZZ_MUTATE_H

#include <stdint.h>

#include "base/buffer.h"

/* Changes some bytes, in place. */
typedef void byte_mutator(buffer *bytes, uint64_t seed);

/* Changed bytes seldom leave JSON whole, so JSON mostly has one of its values changed, dropped or copied.
 * Anything else goes to `change_bytes`, and so do strings. */
void mutate(buffer *input, uint64_t seed, byte_mutator *change_bytes);

#endif
