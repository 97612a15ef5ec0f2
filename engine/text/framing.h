/* The post-processor of tokenizer.json: the special tokens that go around one text or a pair. */
#ifndef STOKER_ENGINE_TEXT_FRAMING_H
#define STOKER_ENGINE_TEXT_FRAMING_H

#include <jansson.h>

#include "engine/text/tokenizer.h"

enum {
    FRAME_MAX_ITEMS = 32,
    FRAME_FIRST_TEXT = -2,
    FRAME_SECOND_TEXT = -3,
};

typedef struct {
    int32_t id; /* a token, or one of the texts */
    int32_t segment;
} frame_item;

typedef struct {
    frame_item items[FRAME_MAX_ITEMS];
    size_t count;
} frame;

typedef struct {
    frame single;
    frame pair;
} framing;

bool framing_read(framing *self, const json_t *description, int32_t vocabulary_size, stk_error *err);

#endif
