/* Building and pruning a network. */
#include "engine/decode/grammar/builder.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/utf8.h"

enum {
    MAX_MEMORY_BYTES = 128 << 20,
    MAX_NODES = 2 * 1000 * 1000,
    MAX_WORK = 50 * 1000 * 1000,
    FIRST_SURROGATE = 0xD800,
    LAST_SURROGATE = 0xDFFF,
};

void builder_fail(builder *self, stk_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_set_from_list(self->err, status, format, arguments);
    va_end(arguments);
    longjmp(self->exit, 1);
}

static _Noreturn void fail_too_large(builder *self)
{
    builder_fail(self, STK_UNSUPPORTED, "%s is too large to enforce; simplify it or lower its bounds",
                 self->subject);
}

void *builder_require(builder *self, void *made)
{
    if (!made)
        builder_fail(self, STK_NO_MEMORY, "out of host memory");
    return made;
}

void *builder_allocate(builder *self, size_t count, size_t item_bytes)
{
    void *memory = arena_allocate(&self->memory, count, item_bytes);
    if (!memory && !self->memory.was_starved)
        fail_too_large(self);
    return builder_require(self, memory);
}

void *builder_grow(builder *self, void *items, size_t count, size_t item_bytes)
{
    if (items && (count & (count - 1)) != 0)
        return items;
    void *grown = builder_allocate(self, count > 0 ? 2 * count : 1, item_bytes);
    return items ? memcpy(grown, items, count * item_bytes) : grown;
}

void builder_spend(builder *self, size_t work)
{
    self->work += work;
    if (self->work > MAX_WORK)
        fail_too_large(self);
}

json_t *builder_own(builder *self, json_t *value)
{
    enum {
        WORK_PER_VALUE = 200 /* which bounds their memory too */
    };
    builder_require(self, json_array_append_new(self->owned, value) == 0 ? value : NULL);
    builder_spend(self, WORK_PER_VALUE);
    return value;
}

int32_t builder_intern(builder *self, json_t *table, const void *key, size_t key_bytes, int32_t number)
{
    builder_spend(self, key_bytes + sizeof(json_t));
    const char *bytes = key_bytes > 0 ? key : "";
    const json_t *known = json_object_getn(table, bytes, key_bytes);
    if (known)
        return (int32_t)json_integer_value(known);
    builder_require(self, json_object_setn_new_nocheck(table, bytes, key_bytes, json_integer(number)) == 0
                              ? table
                              : NULL);
    return number;
}

static node_id add_node(builder *self, network_node node)
{
    if (self->node_count == MAX_NODES)
        fail_too_large(self);
    builder_require(self,
                    ARRAY_RESERVE(self->nodes, self->node_capacity, self->node_count + 1) ? self : NULL);
    self->nodes[self->node_count] = node;
    return (node_id)self->node_count++;
}

void builder_start(builder *self)
{
    self->memory.limit_bytes = MAX_MEMORY_BYTES;
    self->owned = builder_require(self, json_array());
    add_node(self, (network_node){.kind = NETWORK_DEAD_END});
    add_node(self, (network_node){.kind = NETWORK_RETURN});
}

void builder_free(builder *self)
{
    arena_free(&self->memory);
    json_decref(self->owned);
    pair_table_free(&self->pairs);
    buffer_free(&self->text);
    free(self->nodes);
}

node_id build_bytes(builder *self, int low, int high, node_id next)
{
    if (low > high || next == DEAD_END)
        return DEAD_END;
    return add_node(self, (network_node){NETWORK_BYTE, (uint8_t)low, (uint8_t)high, next, DEAD_END});
}

node_id build_literal(builder *self, const char *bytes, size_t length, node_id next)
{
    for (size_t i = length; i > 0; i--)
        next = build_bytes(self, (uint8_t)bytes[i - 1], (uint8_t)bytes[i - 1], next);
    return next;
}

node_id build_text(builder *self, const char *text, node_id next)
{
    return build_literal(self, text, strlen(text), next);
}

node_id build_either(builder *self, node_id first, node_id second)
{
    if (first == DEAD_END || second == DEAD_END)
        return first == DEAD_END ? second : first;
    return add_node(self, (network_node){.kind = NETWORK_SPLIT, .next = first, .other = second});
}

node_id build_call(builder *self, node_id rule, node_id next)
{
    if (next == RULE_END || next == DEAD_END)
        return next == RULE_END ? rule : DEAD_END;
    return add_node(self, (network_node){.kind = NETWORK_CALL, .next = next, .other = rule});
}

node_id build_room(builder *self, size_t character_count, node_id next)
{
    return add_node(self, (network_node){.kind = NETWORK_ROOM,
                                         .low = (uint8_t)MIN(character_count, PLAIN_MAX_CHARACTERS),
                                         .next = next});
}

node_id build_junction(builder *self)
{
    return add_node(self, (network_node){.kind = NETWORK_SPLIT});
}

void junction_add(builder *self, node_id junction, node_id choice)
{
    node_id earlier = build_either(self, self->nodes[junction].next, self->nodes[junction].other);
    self->nodes[junction].next = choice;
    self->nodes[junction].other = earlier;
}

static node_id build_halves(builder *self, uint32_t low, uint32_t middle, uint32_t high, node_id next)
{
    node_id first = build_characters(self, low, middle, next);
    return build_either(self, first, build_characters(self, middle + 1, high, next));
}

/* The range is halved until each of its bytes ranges freely of the others. */
node_id build_characters(builder *self, uint32_t low, uint32_t high, node_id next)
{
    static const uint32_t edges[] = {0x7F, 0x7FF, FIRST_SURROGATE - 1, LAST_SURROGATE, 0xFFFF};
    if (low > high || (low >= FIRST_SURROGATE && high <= LAST_SURROGATE))
        return DEAD_END;
    for (size_t i = 0; i < COUNT_OF(edges); i++)
        if (low <= edges[i] && edges[i] < high)
            return build_halves(self, low, edges[i], high, next);
    char first[UTF8_MAX_BYTES];
    char last[UTF8_MAX_BYTES];
    size_t length = utf8_encode(low, first);
    utf8_encode(high, last);
    for (size_t i = 1; i < length; i++) {
        uint32_t tail = (1U << (6 * i)) - 1;
        if ((low & ~tail) != (high & ~tail) && (low & tail) != 0)
            return build_halves(self, low, low | tail, high, next);
        if ((low & ~tail) != (high & ~tail) && (high & tail) != tail)
            return build_halves(self, low, (high & ~tail) - 1, high, next);
    }
    for (size_t i = length; i > 0; i--)
        next = build_bytes(self, (uint8_t)first[i - 1], (uint8_t)last[i - 1], next);
    return next;
}

/* How much of `end` is matched after `matched` bytes of it and one more byte. */
static size_t match_after(const char *end, size_t matched, int byte)
{
    for (size_t length = matched + 1; length > 0; length--)
        if ((uint8_t)end[length - 1] == byte && memcmp(end, end + matched + 1 - length, length - 1) == 0)
            return length;
    return 0;
}

node_id build_text_until(builder *self, const char *end, node_id instead, node_id next)
{
    size_t length = strlen(end);
    node_id *states = builder_allocate(self, length + 1, sizeof *states);
    for (size_t i = 0; i < length; i++)
        states[i] = build_junction(self);
    states[length] = next;
    node_id unmatched = states[0];
    states[0] = build_room(self, PLAIN_MAX_CHARACTERS, unmatched);
    for (size_t i = 0; i < length; i++) {
        node_id junction = i == 0 ? unmatched : states[i];
        junction_add(self, junction, instead);
        for (int low = 0, high = 0; high < SPECIAL_TOKEN_BYTE; high++) {
            size_t matched = match_after(end, i, high);
            if (high + 1 == SPECIAL_TOKEN_BYTE || match_after(end, i, high + 1) != matched) {
                junction_add(self, junction, build_bytes(self, low, high, states[matched]));
                low = high + 1;
            }
        }
    }
    return states[0];
}

void builder_prune(builder *self)
{
    /* Link 2n stands for node n's `next` and link 2n+1 for its `other`; they are listed by where they lead.
     */
    size_t count = self->node_count;
    int32_t *first_link = builder_allocate(self, count, sizeof *first_link);
    int32_t *next_link = builder_allocate(self, 2 * count, sizeof *next_link);
    for (int32_t link = 2 * (RULE_END + 1); link < 2 * (int32_t)count; link++) {
        node_id target = link % 2 ? self->nodes[link / 2].other : self->nodes[link / 2].next;
        next_link[link] = first_link[target];
        first_link[target] = link;
    }
    bool *is_live = builder_allocate(self, count, sizeof *is_live);
    node_id *found = builder_allocate(self, count, sizeof *found);
    size_t found_count = 0;
    found[found_count++] = RULE_END;
    is_live[RULE_END] = true;
    for (size_t i = 0; i < found_count; i++) {
        for (int32_t link = first_link[found[i]]; link != 0; link = next_link[link]) {
            const network_node *source = &self->nodes[link / 2];
            if (is_live[link / 2] ||
                (source->kind == NETWORK_CALL && !(is_live[source->next] && is_live[source->other])))
                continue;
            is_live[link / 2] = true;
            found[found_count++] = link / 2;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (!is_live[i])
            self->nodes[i] = (network_node){.kind = NETWORK_DEAD_END};
}
