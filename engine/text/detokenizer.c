/* Turning tokens into valid UTF-8, one at a time. */
#include "engine/text/detokenizer.h"

#include <string.h>

#include "engine/text/characters.h"

static bool is_shown(const detokenizer *self, int32_t id, const char *bytes, size_t length)
{
    if (!self->options.skip_special_tokens || !tokenizer_is_special(self->tokenizer, id))
        return true;
    for (const char *const *kept = self->options.kept_tokens; kept && *kept; kept++)
        if (strlen(*kept) == length && memcmp(*kept, bytes, length) == 0)
            return true;
    return false;
}

/* Whether the byte can come next in the unfinished character. The second byte rules out overlong forms,
 * surrogates and what lies past U+10FFFF. */
static bool continues_pending(const detokenizer *self, uint8_t byte)
{
    uint8_t lead = self->pending_length == 1 ? (uint8_t)self->pending[0] : 0;
    uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return byte >= lowest && byte <= highest;
}

static void push_byte(detokenizer *self, uint8_t byte, buffer *out)
{
    if (self->pending_length > 0 && !continues_pending(self, byte))
        detokenizer_finish(self, out);
    if (self->pending_length == 0 && byte >= 0x80 && (byte < 0xC2 || byte > 0xF4)) {
        character_append(out, UTF8_REPLACEMENT);
        return;
    }
    self->pending[self->pending_length++] = (char)byte;
    if (self->pending_length == character_size(self->pending[0])) {
        buffer_append(out, self->pending, self->pending_length);
        self->pending_length = 0;
    }
}

void detokenizer_push(detokenizer *self, int32_t id, buffer *out)
{
    size_t length;
    const char *bytes = tokenizer_token_bytes(self->tokenizer, id, &length);
    if (length == 0 || !is_shown(self, id, bytes, length))
        return;
    size_t at = self->at_start && bytes[0] == ' ';
    self->at_start = false;
    size_t whole = self->pending_length == 0 ? utf8_valid_prefix(bytes + at, length - at) : 0;
    buffer_append(out, bytes + at, whole);
    for (at += whole; at < length; at++)
        push_byte(self, (uint8_t)bytes[at], out);
}

void detokenizer_finish(detokenizer *self, buffer *out)
{
    if (self->pending_length > 0)
        character_append(out, UTF8_REPLACEMENT);
    self->pending_length = 0;
}

void detokenizer_init(detokenizer *self, const tokenizer *source, detokenizer_options options,
                      const int32_t *prompt, size_t prompt_count)
{
    *self = (detokenizer){
        .tokenizer = source, .options = options, .at_start = tokenizer_strips_leading_space(source)};
    buffer nowhere = {.failed = true};
    size_t first = prompt_count > UTF8_MAX_BYTES ? prompt_count - UTF8_MAX_BYTES : 0;
    self->at_start &= first == 0;
    for (size_t i = first; i < prompt_count; i++)
        detokenizer_push(self, prompt[i], &nowhere);
}

void detokenize(const tokenizer *source, const int32_t *ids, size_t count, bool skip_special_tokens,
                buffer *out)
{
    detokenizer state;
    detokenizer_init(&state, source, (detokenizer_options){.skip_special_tokens = skip_special_tokens}, NULL,
                     0);
    for (size_t i = 0; i < count; i++)
        detokenizer_push(&state, ids[i], out);
    detokenizer_finish(&state, out);
}
