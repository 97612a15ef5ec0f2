/* SHA-256 chains, for names that must mean the same in every process and that nobody can make collide. */
#ifndef STOKER_BASE_DIGEST_H
#define STOKER_BASE_DIGEST_H

#include <stddef.h>

enum {
    DIGEST_BYTES = 32,
    DIGEST_DIGITS = 2 * DIGEST_BYTES
};

/* Start from {0}. */
typedef struct {
    unsigned char bytes[DIGEST_BYTES];
} digest;

/* Replaces the digest with the SHA-256 of itself and the bytes; if memory runs out, with a unique one. */
void digest_add(digest *self, const void *bytes, size_t length);
/* Takes NULL as an empty text. */
void digest_add_text(digest *self, const char *text);
/* Makes it equal to no other. */
void digest_make_unique(digest *self);
/* Takes two digests, or two structs that begin with one, as tsearch() does. */
int digest_compare(const void *left, const void *right);
void digest_spell(const digest *self, char digits[DIGEST_DIGITS + 1]);

#endif
