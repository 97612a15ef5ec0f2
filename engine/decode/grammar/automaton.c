/* Making and combining automata. */
#include "engine/decode/grammar/automaton.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/utf8.h"

automaton *automaton_new(builder *build)
{
    automaton *self = builder_allocate(build, 1, sizeof *self);
    automaton_add_state(build, self);
    return self;
}

int32_t automaton_add_state(builder *build, automaton *self)
{
    self->states = builder_grow(build, self->states, self->count, sizeof *self->states);
    return (int32_t)self->count++;
}

void automaton_add_edge(builder *build, automaton *self, int32_t from, uint32_t low, uint32_t high,
                        int32_t target)
{
    automaton_state *state = &self->states[from];
    state->edges = builder_grow(build, state->edges, state->edge_count, sizeof *state->edges);
    state->edges[state->edge_count++] = (automaton_edge){low, high, target};
}

void automaton_add_free_edge(builder *build, automaton *self, int32_t from, int32_t target)
{
    automaton_add_edge(build, self, from, LABEL_FREE, LABEL_FREE, target);
}

void automaton_add_text(builder *build, automaton *self, const char *text, size_t length)
{
    int32_t state = 0;
    for (size_t at = 0; at < length;) {
        uint32_t character;
        at += MAX(utf8_decode(text + at, length - at, &character), 1);
        int32_t next = automaton_add_state(build, self);
        automaton_add_edge(build, self, state, character, character, next);
        state = next;
    }
    self->states[state].accepts = true;
}

automaton *automaton_of_lengths(builder *build, size_t least, size_t most)
{
    automaton *self = automaton_new(build);
    for (int32_t length = 0;; length++) {
        self->states[length].accepts = (size_t)length >= least;
        if ((size_t)length == most)
            return self;
        bool loops = most == UNLIMITED && (size_t)length == least;
        automaton_add_edge(build, self, length, 0, LAST_CHARACTER,
                           loops ? length : automaton_add_state(build, self));
        if (loops)
            return self;
    }
}

typedef struct {
    automaton *result;
    int32_t (*pairs)[2]; /* for each of its states */
} product;

static int32_t product_state(builder *build, product *self, int32_t first, int32_t second)
{
    int32_t *state = builder_require(build, pair_table_entry(&build->pairs, first, second));
    if (*state == PAIR_ABSENT) {
        self->pairs = builder_grow(build, self->pairs, self->result->count, sizeof *self->pairs);
        *state = automaton_add_state(build, self->result);
        self->pairs[*state][0] = first;
        self->pairs[*state][1] = second;
    }
    return *state;
}

const automaton *automaton_intersect(builder *build, const automaton *first, const automaton *second)
{
    if (!first)
        return second;
    pair_table_clear(&build->pairs);
    product self = {.result = builder_allocate(build, 1, sizeof(automaton))};
    product_state(build, &self, 0, 0);
    for (int32_t state = 0; self.pairs && state < (int32_t)self.result->count; state++) {
        int32_t left_id = self.pairs[state][0];
        int32_t right_id = self.pairs[state][1];
        const automaton_state *left = &first->states[left_id];
        const automaton_state *right = &second->states[right_id];
        self.result->states[state].accepts = left->accepts && right->accepts;
        builder_spend(build, (left->edge_count + 1) * (right->edge_count + 1));
        for (size_t j = 0; j < right->edge_count; j++)
            if (right->edges[j].low == LABEL_FREE)
                automaton_add_free_edge(build, self.result, state,
                                        product_state(build, &self, left_id, right->edges[j].target));
        for (size_t i = 0; i < left->edge_count; i++) {
            const automaton_edge *edge = &left->edges[i];
            if (edge->low == LABEL_FREE)
                automaton_add_free_edge(build, self.result, state,
                                        product_state(build, &self, edge->target, right_id));
            for (size_t j = 0; j < right->edge_count && edge->low != LABEL_FREE; j++) {
                uint32_t low = MAX(edge->low, right->edges[j].low);
                uint32_t high = MIN(edge->high, right->edges[j].high);
                if (low > high)
                    continue;
                int32_t target = product_state(build, &self, edge->target, right->edges[j].target);
                if (low > LAST_CHARACTER)
                    low = high = LABEL_FREE;
                automaton_add_edge(build, self.result, state, low, high, target);
            }
        }
    }
    return self.result;
}

typedef struct {
    int32_t *members;
    size_t count;
} state_set;

/* Steps from one set of states to the next. */
typedef struct {
    const automaton *source;
    state_set reached;
    bool *is_reached;
} stepper;

static stepper stepper_new(builder *build, const automaton *source)
{
    return (stepper){source,
                     {builder_allocate(build, source->count, sizeof(int32_t)), 0},
                     builder_allocate(build, source->count, sizeof(bool))};
}

static void reach(stepper *self, int32_t state)
{
    if (!self->is_reached[state])
        self->reached.members[self->reached.count++] = state;
    self->is_reached[state] = true;
}

static void reach_by(builder *build, stepper *self, const state_set *from, uint32_t label,
                     uint32_t *last_alike)
{
    for (size_t i = 0; i < from->count; i++) {
        const automaton_state *state = &self->source->states[from->members[i]];
        builder_spend(build, state->edge_count + 1);
        for (const automaton_edge *edge = state->edges; edge && edge < state->edges + state->edge_count;
             edge++) {
            if (edge->low <= label && label <= edge->high)
                reach(self, edge->target);
            if (edge->high >= label)
                *last_alike = MIN(*last_alike, edge->low > label ? edge->low - 1 : edge->high);
        }
    }
}

/* Such a state need not tell two sets apart. */
static bool only_passes_on(const automaton_state *state)
{
    for (size_t i = 0; i < state->edge_count; i++)
        if (state->edges[i].low != LABEL_FREE)
            return false;
    return !state->accepts;
}

static int compare_states(const void *first, const void *second)
{
    return *(const int32_t *)first - *(const int32_t *)second;
}

/* Leaves in `reached`, sorted, where the character leads from the set, or the start if that is NULL. Returns
 * the last character that leads to the same. */
static uint32_t step(builder *build, stepper *self, const state_set *from, uint32_t character)
{
    uint32_t last_alike = LAST_CHARACTER;
    self->reached.count = 0;
    if (from)
        reach_by(build, self, from, character, &last_alike);
    else
        reach(self, 0);
    reach_by(build, self, &self->reached, LABEL_FREE, &last_alike);
    size_t kept_count = 0;
    for (size_t i = 0; i < self->reached.count; i++) {
        int32_t state = self->reached.members[i];
        self->is_reached[state] = false;
        if (!only_passes_on(&self->source->states[state]))
            self->reached.members[kept_count++] = state;
    }
    self->reached.count = kept_count;
    qsort(self->reached.members, self->reached.count, sizeof(int32_t), compare_states);
    return last_alike;
}

static bool set_accepts(const automaton *source, const state_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        if (source->states[set->members[i]].accepts)
            return true;
    return false;
}

bool automaton_accepts(builder *build, const automaton *self, const char *text, size_t length)
{
    stepper turns[] = {stepper_new(build, self), stepper_new(build, self)};
    size_t turn = 0;
    step(build, &turns[turn], NULL, 0);
    for (size_t at = 0; at < length; turn = !turn) {
        uint32_t character;
        at += MAX(utf8_decode(text + at, length - at, &character), 1);
        step(build, &turns[!turn], &turns[turn].reached, character);
    }
    return set_accepts(self, &turns[turn].reached);
}

typedef struct {
    automaton *result;
    json_t *numbers;
    state_set *sets; /* for each of its states */
    bool inverts;
} subsets;

static int32_t subset_state(builder *build, subsets *self, const stepper *walk)
{
    const state_set *set = &walk->reached;
    size_t bytes = set->count * sizeof(int32_t);
    int32_t state = builder_intern(build, self->numbers, set->members, bytes, (int32_t)self->result->count);
    if (state == (int32_t)self->result->count) {
        self->sets = builder_grow(build, self->sets, self->result->count, sizeof *self->sets);
        self->sets[state] =
            (state_set){memcpy(builder_allocate(build, bytes, 1), set->members, bytes), set->count};
        automaton_add_state(build, self->result);
        self->result->states[state].accepts = set_accepts(walk->source, set) != self->inverts;
    }
    return state;
}

static automaton *construct_subsets(builder *build, const automaton *self, bool inverts)
{
    stepper walk = stepper_new(build, self);
    subsets made = {builder_allocate(build, 1, sizeof(automaton)), builder_own(build, json_object()), NULL,
                    inverts};
    step(build, &walk, NULL, 0);
    subset_state(build, &made, &walk);
    for (int32_t state = 0; made.sets && state < (int32_t)made.result->count; state++) {
        for (uint32_t low = 0; low <= LAST_CHARACTER;) {
            uint32_t high = step(build, &walk, &made.sets[state], low);
            if (inverts || walk.reached.count > 0)
                automaton_add_edge(build, made.result, state, low, high, subset_state(build, &made, &walk));
            low = high + 1;
        }
    }
    json_object_clear(made.numbers);
    return made.result;
}

automaton *automaton_determinize(builder *build, const automaton *self)
{
    return construct_subsets(build, self, false);
}

automaton *automaton_complement(builder *build, const automaton *self)
{
    return construct_subsets(build, self, true);
}
