/* Turns tokens into text one at a time. What comes out is always valid UTF-8: the bytes of an unfinished
 * character wait for the next token, and bytes that can be no character become U+FFFD. A detokenizer is a
 * plain value that owns nothing, so it may be copied. It belongs to one thread at a time. */
#ifndef STOKER_ENGINE_TEXT_DETOKENIZER_H
#define STOKER_ENGINE_TEXT_DETOKENIZER_H

#include "base/buffer.h"
#include "base/utf8.h"
#include "engine/text/tokenizer.h"

typedef struct {
    bool skip_special_tokens;
    /* Special tokens that come out even so, such as reply_format_markers(). Ended by NULL, or NULL. Borrowed.
     */
    const char *const *kept_tokens;
} detokenizer_options;

typedef struct {
    const tokenizer *tokenizer;
    detokenizer_options options;
    bool at_start; /* a leading space would be dropped */
    size_t pending_length;
    char pending[UTF8_MAX_BYTES];
} detokenizer;

/* Starts after `prompt`, which may be empty. Its tail decides whether a leading space is kept, and supplies
 * the first bytes of a character that it leaves unfinished. */
void detokenizer_init(detokenizer *self, const tokenizer *source, detokenizer_options options,
                      const int32_t *prompt, size_t prompt_count);
/* Appends the text that the token completes, which may be none. */
void detokenizer_push(detokenizer *self, int32_t id, buffer *out);
/* Appends U+FFFD if a character is left unfinished. */
void detokenizer_finish(detokenizer *self, buffer *out);

/* Appends the text of a whole sequence. */
void detokenize(const tokenizer *source, const int32_t *ids, size_t count, bool skip_special_tokens,
                buffer *out);

#endif
