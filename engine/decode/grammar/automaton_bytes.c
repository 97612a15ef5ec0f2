/* Writing an automaton over characters into the network over bytes. */
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "engine/decode/grammar/automaton.h"

enum {
    FIRST_WIDE_CHARACTER = 0x80,
    MAX_ROOM_PASSES = 4 * PLAIN_MAX_CHARACTERS,
};

static const uint32_t plain_ranges[][2] = {{' ', '"' - 1}, {'"' + 1, '\\' - 1}, {'\\' + 1, LAST_CHARACTER}};

/* Each character has one spelling here. Control characters without a short escape are written only where the
 * range asks for nothing else. */
static node_id build_json_characters(builder *build, uint32_t low, uint32_t high, node_id next)
{
    static const char escaped[] = "\"\\\b\f\n\r\t";
    node_id escapes = DEAD_END;
    for (size_t i = 0; escaped[i]; i++)
        if (low <= (uint32_t)escaped[i] && (uint32_t)escaped[i] <= high)
            escapes = build_either(build, escapes, build_literal(build, &"\"\\bfnrt"[i], 1, next));
    for (uint32_t control = low; control <= high && high < ' '; control++) {
        char digits[sizeof "u0000"];
        snprintf(digits, sizeof digits, "u%04x", control);
        escapes = build_either(build, escapes, build_text(build, digits, next));
    }
    node_id choices = build_text(build, "\\", escapes);
    for (size_t i = 0; i < COUNT_OF(plain_ranges); i++)
        choices = build_either(
            build, choices,
            build_characters(build, MAX(low, plain_ranges[i][0]), MIN(high, plain_ranges[i][1]), next));
    return choices;
}

/* The fewest plain characters that are sure to fit after one more, or -1 if some plain character does not. */
static int room_after_any(const automaton_state *state, const int *rooms)
{
    int least = PLAIN_MAX_CHARACTERS;
    for (size_t i = 0; i < COUNT_OF(plain_ranges); i++) {
        for (uint32_t character = plain_ranges[i][0]; character <= plain_ranges[i][1];) {
            const automaton_edge *best = NULL;
            for (size_t j = 0; j < state->edge_count; j++) {
                const automaton_edge *edge = &state->edges[j];
                if (edge->low <= character && character <= edge->high &&
                    (!best || rooms[edge->target] > rooms[best->target]))
                    best = edge;
            }
            if (!best || rooms[best->target] < 0)
                return -1;
            least = MIN(least, rooms[best->target]);
            character = best->high + 1;
        }
    }
    return least;
}

/* For each state, how many plain characters are sure to leave a way to acceptance; -1 where none is known.
 * Stopping early only makes the figures too low. */
static int *measure_rooms(builder *build, const automaton *self)
{
    int *rooms = builder_allocate(build, self->count, sizeof *rooms);
    for (size_t i = 0; i < self->count; i++)
        rooms[i] = self->states[i].accepts ? 0 : -1;
    bool has_changed = true;
    for (int pass = 0; has_changed && pass < MAX_ROOM_PASSES; pass++) {
        has_changed = false;
        for (size_t i = self->count; i-- > 0;) {
            const automaton_state *state = &self->states[i];
            if (rooms[i] == PLAIN_MAX_CHARACTERS)
                continue;
            builder_spend(build, state->edge_count);
            int room = room_after_any(state, rooms);
            room = MAX(rooms[i], room < 0 ? room : MIN(room + 1, PLAIN_MAX_CHARACTERS));
            for (size_t j = 0; j < state->edge_count; j++) {
                int after = rooms[state->edges[j].target];
                room = MAX(room, state->edges[j].low == LABEL_FREE ? after : MIN(after, 0));
            }
            has_changed |= room != rooms[i];
            rooms[i] = room;
        }
    }
    return rooms;
}

node_id build_automaton(builder *build, const automaton *self, bool in_json, node_id next)
{
    const int *rooms = measure_rooms(build, self);
    node_id *junctions = builder_allocate(build, self->count, sizeof *junctions);
    node_id *entries = builder_allocate(build, self->count, sizeof *entries);
    node_id *wide_entries =
        builder_allocate(build, self->count, sizeof *wide_entries); /* by any wide character */
    for (size_t i = 0; i < self->count; i++) {
        junctions[i] = build_junction(build);
        entries[i] = rooms[i] == PLAIN_MAX_CHARACTERS ? build_room(build, PLAIN_MAX_CHARACTERS, junctions[i])
                                                      : junctions[i];
    }
    for (size_t i = 0; i < self->count; i++) {
        if (self->states[i].accepts)
            junction_add(build, junctions[i], next);
        for (size_t j = 0; j < self->states[i].edge_count; j++) {
            automaton_edge edge = self->states[i].edges[j];
            node_id target = entries[edge.target];
            if (edge.low == LABEL_FREE) {
                junction_add(build, junctions[i], target);
                continue;
            }
            if (edge.low <= FIRST_WIDE_CHARACTER && edge.high == LAST_CHARACTER) {
                if (wide_entries[edge.target] == DEAD_END)
                    wide_entries[edge.target] =
                        build_characters(build, FIRST_WIDE_CHARACTER, LAST_CHARACTER, target);
                junction_add(build, junctions[i], wide_entries[edge.target]);
                edge.high = FIRST_WIDE_CHARACTER - 1;
            }
            junction_add(
                build, junctions[i],
                (in_json ? build_json_characters : build_characters)(build, edge.low, edge.high, target));
        }
    }
    return entries[0];
}
