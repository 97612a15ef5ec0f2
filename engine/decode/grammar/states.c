/* The subset construction, one transition at a time. */
#include "engine/decode/grammar/states.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/hash.h"

enum {
    MAX_PLACES = 8 << 20, /* over all states */
    MAX_FRAMES = 1 << 20,
    MAX_VISITS = 1 << 18, /* for one state */
    MAX_INSERTION_SORTED = 32,
};

static void push(state_table *self, place_list *list, place item)
{
    if (list->count < list->capacity || ARRAY_RESERVE(list->items, list->capacity, list->count + 1))
        list->items[list->count++] = item;
    else
        self->failure = STK_NO_MEMORY;
}

static int32_t *entry_of(state_table *self, pair_table *table, int32_t first, int32_t second)
{
    int32_t *entry = pair_table_entry(table, first, second);
    if (!entry)
        self->failure = STK_NO_MEMORY;
    return entry;
}

static int32_t push_frame(state_table *self, place frame)
{
    int32_t *stack = entry_of(self, &self->frame_numbers, frame.node, frame.stack);
    if (stack && *stack == PAIR_ABSENT) {
        push(self, &self->frames, frame);
        *stack = (int32_t)self->frames.count;
    }
    return stack ? *stack : 0;
}

/* Appends to `places` all that the unvisited ones reach without reading: those that read a byte, those that
 * say how much room there is, and the end of the text. */
static void close_over(state_table *self)
{
    pair_table_clear(&self->visited);
    while (self->unvisited.count > 0 && !self->failure) {
        place here = self->unvisited.items[--self->unvisited.count];
        const network_node *node = &self->nodes[here.node];
        int32_t *mark =
            node->kind == NETWORK_DEAD_END ? NULL : entry_of(self, &self->visited, here.node, here.stack);
        if (!mark || *mark != PAIR_ABSENT)
            continue;
        *mark = 0;
        if (self->visited.count > MAX_VISITS || self->places.count > MAX_PLACES ||
            self->frames.count > MAX_FRAMES)
            self->failure = STK_UNSUPPORTED;
        if (node->kind == NETWORK_SPLIT)
            push(self, &self->unvisited, (place){node->other, here.stack});
        if (node->kind == NETWORK_SPLIT || node->kind == NETWORK_ROOM)
            push(self, &self->unvisited, (place){node->next, here.stack});
        if (node->kind == NETWORK_CALL)
            push(self, &self->unvisited,
                 (place){node->other, push_frame(self, (place){node->next, here.stack})});
        else if (node->kind == NETWORK_RETURN && here.stack > 0)
            push(self, &self->unvisited, self->frames.items[here.stack - 1]);
        else if (node->kind != NETWORK_SPLIT)
            push(self, &self->places, here);
    }
    self->unvisited.count = 0;
}

static int compare_places(const void *first, const void *second)
{
    const place *left = first;
    const place *right = second;
    return left->node != right->node ? left->node - right->node : left->stack - right->stack;
}

static void sort_places(place *places, size_t count)
{
    if (count > MAX_INSERTION_SORTED) {
        qsort(places, count, sizeof *places, compare_places);
        return;
    }
    for (size_t i = 1; i < count; i++) {
        place moved = places[i];
        size_t hole = i;
        for (; hole > 0 && compare_places(&places[hole - 1], &moved) > 0; hole--)
            places[hole] = places[hole - 1];
        places[hole] = moved;
    }
}

static state_id add_state(state_table *self, state_summary summary)
{
    if (self->count == STATE_UNKNOWN)
        self->failure = STK_UNSUPPORTED;
    else if (!ARRAY_RESERVE(self->states, self->capacity, self->count + 1) ||
             !ARRAY_RESERVE(self->transitions, self->transition_capacity, self->count + 1))
        self->failure = STK_NO_MEMORY;
    if (self->failure)
        return STATE_DEAD;
    state_id *row = memset(self->transitions[self->count], STATE_DEAD, sizeof *self->transitions);
    for (size_t i = 0; i < summary.place_count; i++) {
        const network_node *node = &self->nodes[self->places.items[summary.first_place + i].node];
        summary.is_complete |= node->kind == NETWORK_RETURN;
        for (int byte = node->low; node->kind == NETWORK_BYTE && byte <= node->high; byte++)
            row[byte] = STATE_UNKNOWN;
    }
    self->states[self->count] = summary;
    return (state_id)self->count++;
}

/* The state that the unvisited places make up. */
static state_id settle(state_table *self)
{
    size_t first = self->places.count;
    close_over(self);
    size_t count = self->places.count - first;
    if (self->failure || count == 0)
        return STATE_DEAD;
    place *places = self->places.items + first;
    sort_places(places, count);
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++)
        hash += hash_mix((uint64_t)places[i].node << 32, (uint64_t)places[i].stack);
    int32_t *chain = entry_of(self, &self->by_hash, (int32_t)(hash >> 33), (int32_t)(hash & INT32_MAX));
    if (!chain)
        return STATE_DEAD;
    state_id head = *chain == PAIR_ABSENT ? STATE_DEAD : (state_id)*chain;
    for (state_id known = head; known != STATE_DEAD; known = self->states[known].same_hash) {
        const state_summary *other = &self->states[known];
        if (other->place_count == count &&
            memcmp(self->places.items + other->first_place, places, count * sizeof *places) == 0) {
            self->places.count = first;
            return known;
        }
    }
    state_id made =
        add_state(self, (state_summary){.first_place = first, .place_count = count, .same_hash = head});
    *chain = made;
    return made;
}

state_id states_start(state_table *self, node_id start)
{
    add_state(self, (state_summary){0});
    push(self, &self->unvisited, (place){start, 0});
    return settle(self);
}

/* The neighbouring bytes that the same places read get the same transition. */
state_id states_explore(state_table *self, state_id from, uint8_t byte)
{
    int low = 0;
    int high = UINT8_MAX;
    const state_summary *summary = &self->states[from];
    for (size_t i = 0; i < summary->place_count; i++) {
        place here = self->places.items[summary->first_place + i];
        const network_node *node = &self->nodes[here.node];
        if (node->kind != NETWORK_BYTE)
            continue;
        if (byte < node->low) {
            high = MIN(high, node->low - 1);
        } else if (byte > node->high) {
            low = MAX(low, node->high + 1);
        } else {
            low = MAX(low, node->low);
            high = MIN(high, node->high);
            push(self, &self->unvisited, (place){node->next, here.stack});
        }
    }
    state_id next = settle(self);
    for (int each = low; each <= high; each++)
        self->transitions[from][each] = next;
    return next;
}

/* Little room counts only if the state holds nothing but what follows from such promises. */
int states_plain_room(state_table *self, state_id state)
{
    int room = -1;
    const state_summary *summary = &self->states[state];
    for (size_t i = 0; i < summary->place_count; i++) {
        place here = self->places.items[summary->first_place + i];
        if (self->nodes[here.node].kind == NETWORK_ROOM) {
            room = MAX(room, self->nodes[here.node].low);
            push(self, &self->unvisited, here);
        }
    }
    if (room == -1 || room == PLAIN_MAX_CHARACTERS) {
        self->unvisited.count = 0;
        return room;
    }
    return settle(self) == state ? room : -1;
}

state_id states_restart(state_table *self, state_id kept)
{
    const state_summary *summary = &self->states[kept];
    for (size_t i = 0; i < summary->place_count; i++)
        push(self, &self->unvisited, self->places.items[summary->first_place + i]);
    self->count = STATE_DEAD + 1;
    self->places.count = 0;
    pair_table_clear(&self->by_hash);
    return settle(self);
}

void states_free(state_table *self)
{
    free(self->transitions);
    free(self->states);
    pair_table_free(&self->by_hash);
    free(self->places.items);
    free(self->frames.items);
    pair_table_free(&self->frame_numbers);
    free(self->unvisited.items);
    pair_table_free(&self->visited);
}
