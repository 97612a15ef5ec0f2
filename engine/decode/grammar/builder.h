/* Builds a network from back to front: each function takes the node that follows, and returns the node to
 * start at. A failure jumps out to grammar_compile, which frees whatever the builder holds. */
#ifndef STOKER_ENGINE_DECODE_GRAMMAR_BUILDER_H
#define STOKER_ENGINE_DECODE_GRAMMAR_BUILDER_H

#include <setjmp.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "engine/decode/grammar/network.h"
#include "engine/decode/grammar/pair_table.h"

typedef struct {
    jmp_buf exit;
    stk_error *err;
    const char *subject; /* what is being compiled, to be blamed for passing a limit */
    arena memory;
    size_t work;
    json_t *owned;
    pair_table pairs;
    buffer text;
    network_node *nodes;
    size_t node_count;
    size_t node_capacity;
} builder;

/* Call it once `exit` and `err` are set. */
void builder_start(builder *self);
void builder_free(builder *self);
_Noreturn void builder_fail(builder *self, stk_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Fails, for want of memory, if this is NULL. */
void *builder_require(builder *self, void *made) __attribute__((returns_nonnull));
void *builder_allocate(builder *self, size_t count, size_t item_bytes) __attribute__((returns_nonnull));
/* Returns the array with room for one item more than its `count`, given that it only ever grew this way. */
void *builder_grow(builder *self, void *items, size_t count, size_t item_bytes)
    __attribute__((returns_nonnull));
void builder_spend(builder *self, size_t work);
/* Takes over the reference, and returns it borrowed. */
json_t *builder_own(builder *self, json_t *value) __attribute__((returns_nonnull));
/* The number kept in the JSON object under these bytes. If there is none, `number` is kept and returned. */
int32_t builder_intern(builder *self, json_t *table, const void *key, size_t key_bytes, int32_t number);

node_id build_bytes(builder *self, int low, int high, node_id next);
node_id build_literal(builder *self, const char *bytes, size_t length, node_id next);
node_id build_text(builder *self, const char *text, node_id next);
node_id build_either(builder *self, node_id first, node_id second);
node_id build_call(builder *self, node_id rule, node_id next);
node_id build_room(builder *self, size_t character_count, node_id next);
/* A node that leads nowhere until choices are added to it, for loops and recursion. */
node_id build_junction(builder *self);
void junction_add(builder *self, node_id junction, node_id choice);
/* One character of the range, in UTF-8. */
node_id build_characters(builder *self, uint32_t low, uint32_t high, node_id next);
/* Any text up to and including the first `end`, which is at least seven bytes and closes with '>' or ']'.
 * Where `instead` is not a dead end, it may come in place of `end`. */
node_id build_text_until(builder *self, const char *end, node_id instead, node_id next);
/* Turns every node from which no text can be completed into a dead end. */
void builder_prune(builder *self);

#endif
