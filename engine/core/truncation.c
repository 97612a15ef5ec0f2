/* Shortening a rendered conversation. The cut falls in one span of the messages' text. Later spans are
 * emptied, and that one loses its last tokens. */
#include "engine/core/truncation.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    PARAGRAPH_BREAK_BYTES = 2
};

static size_t find_kept_start(const truncation *self)
{
    const char *text = buffer_text(&self->rendered->text);
    const char *end = text + self->rendered->text.length;
    const char *last = end;
    const char *part = self->kept_part;
    if (!part)
        return (size_t)(end - text);
    size_t length = strlen(part);
    for (; length > 1 && isspace((unsigned char)*part); length--) /* as a template may have trimmed it */
        part++;
    while (length > 1 && isspace((unsigned char)part[length - 1]))
        length--;
    for (const char *found = text; (found = memmem(found, (size_t)(end - found), part, length));)
        last = found++;
    for (int i = 0; i < PARAGRAPH_BREAK_BYTES && last > text && last[-1] == '\n'; i++)
        last--;
    return (size_t)(last - text);
}

static void append_within(buffer *out, const char *text, text_span one, text_span other)
{
    size_t start = MAX(one.start, other.start);
    size_t end = MIN(one.end, other.end);
    if (start < end)
        buffer_append(out, text + start, end - start);
}

/* Replaces `out` with the tokens of the bytes in `range`, less the messages' text in `gap`. */
static bool encode(const truncation *self, text_span range, text_span gap, token_list *out, stk_error *err)
{
    const chat_prompt *whole = self->rendered;
    const char *text = buffer_text(&whole->text);
    chat_prompt part = {.spans = calloc(whole->span_count + 1, sizeof *part.spans)};
    size_t copied = 0;
    while (part.spans && part.span_count < whole->span_count) {
        text_span span = whole->spans[part.span_count];
        append_within(&part.text, text, range, (text_span){copied, span.start});
        size_t start = part.text.length;
        append_within(&part.text, text, range, (text_span){span.start, MIN(span.end, gap.start)});
        append_within(&part.text, text, range, (text_span){MAX(span.start, gap.end), span.end});
        part.spans[part.span_count++] = (text_span){start, part.text.length};
        copied = span.end;
    }
    append_within(&part.text, text, range, (text_span){copied, whole->text.length});
    tokenizer_input input = {.text = buffer_text(&part.text),
                             .length = part.text.length,
                             .plain_spans = part.spans,
                             .plain_span_count = self->guards ? part.span_count : 0};
    out->count = 0;
    bool ok = ((part.spans && !part.text.failed) || FAIL_NO_MEMORY(err)) &&
              tokenizer_encode(self->tokenizer, &input, out, err);
    chat_prompt_free(&part);
    return ok;
}

/* What stays if the cut falls in some span. */
typedef struct {
    text_span gap;
    size_t opening_count;
    size_t closing_count;
} frame;

static bool measure_frame(const truncation *self, text_span span, size_t kept_start, frame *out,
                          stk_error *err)
{
    token_list tokens = {0};
    out->gap = (text_span){MIN(span.end, kept_start), kept_start};
    bool ok = encode(self, (text_span){0, span.start}, out->gap, &tokens, err);
    out->opening_count = tokens.count;
    ok = ok && encode(self, (text_span){out->gap.start, SIZE_MAX}, out->gap, &tokens, err);
    out->closing_count = tokens.count;
    free(tokens.ids);
    return ok;
}

static bool leaves_room(const truncation *self, const frame *around)
{
    return around->opening_count + around->closing_count < self->limit;
}

bool truncation_cut(const truncation *self, token_list *tokens, size_t *frame_count, stk_error *err)
{
    const text_span *spans = self->rendered->spans;
    size_t kept_start = find_kept_start(self);
    size_t high = self->rendered->span_count;
    while (high > 0 && spans[high - 1].start >= kept_start)
        high--;
    *frame_count = tokens->count;
    if (high == 0)
        return true;
    frame best;
    if (!measure_frame(self, spans[0], kept_start, &best, err))
        return false;
    *frame_count = best.opening_count + best.closing_count;
    if (!leaves_room(self, &best))
        return true;

    /* The last span that would keep a token is at `low` or after it, and before `high`. */
    for (size_t low = 0; low + 1 < high;) {
        size_t middle = (low + high) / 2;
        frame tried;
        if (!measure_frame(self, spans[middle], kept_start, &tried, err))
            return false;
        if (leaves_room(self, &tried)) {
            best = tried;
            low = middle;
        } else {
            high = middle;
        }
    }
    if (best.gap.start < best.gap.end && !encode(self, (text_span){0, SIZE_MAX}, best.gap, tokens, err))
        return false;
    if (tokens->count > self->limit) {
        memmove(tokens->ids + self->limit - best.closing_count,
                tokens->ids + tokens->count - best.closing_count, best.closing_count * sizeof *tokens->ids);
        tokens->count = self->limit;
    }
    return true;
}
