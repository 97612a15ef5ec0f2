/* The deterministic states of a network, made as they are needed. A state is the set of places, each with its
 * stack of calls, that the text so far may have reached. One thread at a time. */
#ifndef STOKER_ENGINE_DECODE_GRAMMAR_STATES_H
#define STOKER_ENGINE_DECODE_GRAMMAR_STATES_H

#include "engine/decode/grammar/network.h"
#include "engine/decode/grammar/pair_table.h"

typedef uint16_t state_id;

enum {
    STATE_DEAD = 0,
    STATE_UNKNOWN = UINT16_MAX,
};

typedef struct {
    node_id node;
    int32_t stack; /* 0 is empty; otherwise one more than the index of its top frame */
} place;

typedef struct {
    place *items;
    size_t count;
    size_t capacity;
} place_list;

typedef struct {
    size_t first_place;
    size_t place_count;
    state_id same_hash; /* the next state of its chain */
    bool is_complete;
} state_summary;

/* Start from {0} and `nodes`. Once `failure` is set, new states come out dead. */
typedef struct {
    const network_node *nodes;
    state_id (*transitions)[256];
    size_t transition_capacity;
    state_summary *states;
    size_t count;
    size_t capacity;
    pair_table by_hash;
    place_list places; /* of all states, each one's in order */
    place_list frames; /* where a call returns to, and the stack below it */
    pair_table frame_numbers;
    place_list unvisited;
    pair_table visited;
    stk_status failure;
} state_table;

state_id states_start(state_table *self, node_id start);
/* Works out, and records, a transition that is STATE_UNKNOWN. It may move `transitions`. */
state_id states_explore(state_table *self, state_id from, uint8_t byte);
/* If the plain tokens that the state allows are just those of up to so many characters, that count; else -1.
 */
int states_plain_room(state_table *self, state_id state);
/* Forgets all states but one, and returns its new number. */
state_id states_restart(state_table *self, state_id kept);
void states_free(state_table *self);

static inline state_id states_next(state_table *self, state_id from, uint8_t byte)
{
    state_id next = self->transitions[from][byte];
    return next == STATE_UNKNOWN ? states_explore(self, from, byte) : next;
}

#endif
