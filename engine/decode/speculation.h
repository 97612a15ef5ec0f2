/* What --speculative-config asks for. Any thread. */
#ifndef STOKER_ENGINE_DECODE_SPECULATION_H
#define STOKER_ENGINE_DECODE_SPECULATION_H

#include "base/json.h"

enum {
    MAX_DRAFT_TOKENS = 32
};

typedef enum {
    SPECULATION_NONE,
    SPECULATION_NGRAM,
    SPECULATION_DRAFT_MODEL,
    SPECULATION_EAGLE, /* this and the rest are draft heads */
    SPECULATION_EAGLE3,
    SPECULATION_MTP,
} speculation_method;

typedef struct {
    speculation_method method;
    int most_tokens;   /* in one draft */
    bool fixed_length; /* every draft is as long as it can be, whatever it costs */
    bool logs_guesses;
    int shortest_ngram;
    int longest_ngram;
    const char *model;        /* this and the next are the draft model's, and point into `fields` */
    const char *quantization; /* or NULL */
    json_t *fields;
} speculation;

/* A NULL text is no speculation. `self` is to be freed even after a failure. */
bool speculation_read(speculation *self, const char *text, stk_error *err);
void speculation_free(speculation *self);
const char *speculation_name(const speculation *self);

static inline bool speculation_has_head(const speculation *self)
{
    return self->method >= SPECULATION_EAGLE;
}

#endif
