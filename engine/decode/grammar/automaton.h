/* Sets of texts, as nondeterministic automata over characters. Patterns, formats, lengths and number ranges
 * all become these, so that they can be combined. They live in the builder's memory. */
#ifndef STOKER_ENGINE_DECODE_GRAMMAR_AUTOMATON_H
#define STOKER_ENGINE_DECODE_GRAMMAR_AUTOMATON_H

#include "engine/decode/grammar/builder.h"

#define UNLIMITED SIZE_MAX

/* Labels past the last character read nothing. An anchor is followed only where an intersection pairs it with
 * the same anchor, and is free after that. */
enum {
    LAST_CHARACTER = 0x10FFFF,
    LABEL_START_ANCHOR,
    LABEL_END_ANCHOR,
    LABEL_FREE,
};

typedef struct {
    uint32_t low;
    uint32_t high;
    int32_t target;
} automaton_edge;

typedef struct {
    automaton_edge *edges;
    size_t edge_count;
    bool accepts;
} automaton_state;

/* It starts at state 0. */
typedef struct {
    automaton_state *states;
    size_t count;
} automaton;

/* With the start state alone, so it accepts nothing. */
automaton *automaton_new(builder *build);
int32_t automaton_add_state(builder *build, automaton *self);
void automaton_add_edge(builder *build, automaton *self, int32_t from, uint32_t low, uint32_t high,
                        int32_t target);
void automaton_add_free_edge(builder *build, automaton *self, int32_t from, int32_t target);
/* Makes it accept this text too. */
void automaton_add_text(builder *build, automaton *self, const char *text, size_t length);

automaton *automaton_of_lengths(builder *build, size_t least, size_t most);
/* `first` may be NULL, for all texts. */
const automaton *automaton_intersect(builder *build, const automaton *first, const automaton *second);
automaton *automaton_determinize(builder *build, const automaton *self);
automaton *automaton_complement(builder *build, const automaton *self);
bool automaton_accepts(builder *build, const automaton *self, const char *text, size_t length);

/* ECMAScript's syntax, less what no automaton can do. Unless `is_whole`, a match may lie anywhere. */
const automaton *automaton_from_regex(builder *build, const char *regex, size_t length, bool is_whole);
const automaton *automaton_from_own_regex(builder *build, const char *regex);
/* NULL for a name that JSON Schema does not define, which is then a mere annotation. */
const automaton *automaton_from_format(builder *build, const char *name);

enum {
    IS_LESS = 1,
    IS_EQUAL = 2,
    IS_GREATER = 4,
};

/* Of the numbers written without an exponent: those that stand to `bound` in one of the `relations`, and the
 * integers that `divisor` divides. */
automaton *automaton_of_comparison(builder *build, const json_t *bound, unsigned relations);
automaton *automaton_of_multiples(builder *build, int32_t divisor);

/* With `in_json`, as the inside of a JSON string. */
node_id build_automaton(builder *build, const automaton *self, bool in_json, node_id next);

#endif
