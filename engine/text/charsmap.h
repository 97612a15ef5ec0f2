/* SentencePiece's precompiled normalisation rules: a double-array trie from texts to their replacements. */
#ifndef STOKER_ENGINE_TEXT_CHARSMAP_H
#define STOKER_ENGINE_TEXT_CHARSMAP_H

#include "base/buffer.h"
#include "base/error.h"

typedef struct charsmap charsmap;

/* The caller frees it with free(). */
charsmap *charsmap_from_base64(const char *text, stk_error *err);
/* Appends the normalised form of valid UTF-8. */
void charsmap_apply(const charsmap *self, const char *text, size_t length, buffer *out);

#endif
