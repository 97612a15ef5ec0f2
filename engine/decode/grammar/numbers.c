/* Automata that compare a number, as it is written, with a bound, or divide it. They assume a well-formed
 * number, so they are meant to be intersected with its syntax. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/decode/grammar/automaton.h"

enum {
    MAX_DIGITS = 700, /* a double, written out */
    MAX_SIGNIFICANT_DIGITS = 17,
    SCIENTIFIC_BYTES = 40,
};

/* A magnitude, with no zeros at its ends but the one that may stand before the point. */
typedef struct {
    char digits[MAX_DIGITS];
    int whole_count;
    int count;
} decimal;

static void write_decimal(const json_t *number, decimal *out)
{
    if (json_is_integer(number)) {
        json_int_t integer = json_integer_value(number);
        unsigned long long magnitude =
            integer < 0 ? -(unsigned long long)integer : (unsigned long long)integer;
        out->count = out->whole_count = snprintf(out->digits, sizeof out->digits, "%llu", magnitude);
        return;
    }
    double magnitude = fabs(json_real_value(number));
    char text[SCIENTIFIC_BYTES];
    for (int decimals = 0; decimals < MAX_SIGNIFICANT_DIGITS; decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, magnitude);
        if (strtod(text, NULL) == magnitude)
            break;
    }
    int exponent = (int)strtol(text + strcspn(text, "e") + 1, NULL, 10);
    memset(out->digits, '0', sizeof out->digits);
    out->whole_count = exponent < 0 ? 1 : exponent + 1;
    out->count = exponent < 0 ? -exponent : 0;
    for (const char *at = text; *at && *at != 'e'; at++)
        if (isdigit((unsigned char)*at))
            out->digits[out->count++] = *at;
    out->count = out->count < out->whole_count ? out->whole_count : out->count;
}

typedef struct {
    builder *build;
    automaton *result;
    unsigned relations;
} comparison;

static int32_t add_state(comparison *self, unsigned relation_if_ending)
{
    int32_t state = automaton_add_state(self->build, self->result);
    self->result->states[state].accepts = self->relations & relation_if_ending;
    return state;
}

static void add_edge(comparison *self, int32_t from, int low, int high, int32_t target)
{
    if (low <= high)
        automaton_add_edge(self->build, self->result, from, (uint32_t)low, (uint32_t)high, target);
}

/* Nothing that follows can change the outcome. */
static int32_t add_settled(comparison *self, unsigned relation)
{
    int32_t state = add_state(self, relation);
    add_edge(self, state, '.', '9', state);
    return state;
}

static void add_digit_edges(comparison *self, int32_t from, char digit, const int32_t targets[3])
{
    add_edge(self, from, '0', digit - 1, targets[0]);
    add_edge(self, from, digit, digit, targets[1]);
    add_edge(self, from, digit + 1, '9', targets[2]);
}

/* Returns the state that reads a magnitude. In the whole part a longer number is greater whatever its digits,
 * so the order of the digits so far is carried along: one state each for less, equal and greater. */
static int32_t add_magnitude(comparison *self, const decimal *bound)
{
    int32_t less = add_settled(self, IS_LESS);
    int32_t greater = add_settled(self, IS_GREATER);
    int32_t equal = add_state(self, IS_EQUAL);
    add_digit_edges(self, equal, '0', (int32_t[]){less, equal, greater});
    for (int i = bound->count - 1; i >= bound->whole_count; i--) {
        int32_t earlier = add_state(self, IS_LESS);
        add_digit_edges(self, earlier, bound->digits[i], (int32_t[]){less, equal, greater});
        equal = earlier;
    }
    int32_t states[3] = {add_state(self, IS_LESS),
                         add_state(self, bound->count > bound->whole_count ? IS_LESS : IS_EQUAL),
                         add_state(self, IS_GREATER)};
    for (int order = 0; order < 3; order++) {
        add_edge(self, states[order], '0', '9', greater);
        add_edge(self, states[order], '.', '.', (int32_t[]){less, equal, greater}[order]);
    }
    for (int i = bound->whole_count - 1; i >= 0; i--) {
        int32_t later[3] = {states[0], states[1], states[2]};
        for (int order = 0; order < 3; order++) {
            states[order] = add_state(self, IS_LESS);
            add_edge(self, states[order], '.', '.', less);
            if (order == 1)
                add_digit_edges(self, states[order], bound->digits[i], later);
            else
                add_edge(self, states[order], '0', '9', later[order]);
        }
    }
    return states[1];
}

static unsigned mirrored(unsigned relations)
{
    return (relations & IS_EQUAL) | (relations & IS_LESS ? IS_GREATER : 0) |
           (relations & IS_GREATER ? IS_LESS : 0);
}

automaton *automaton_of_comparison(builder *build, const json_t *bound, unsigned relations)
{
    double value = json_number_value(bound);
    decimal magnitude;
    write_decimal(bound, &magnitude);
    comparison self = {build, automaton_new(build), relations};
    if (value < 0)
        add_edge(&self, 0, '0', '9', add_settled(&self, IS_GREATER));
    else
        automaton_add_free_edge(build, self.result, 0, add_magnitude(&self, &magnitude));
    self.relations = mirrored(relations);
    add_edge(&self, 0, '-', '-',
             value > 0 ? add_settled(&self, IS_GREATER) : add_magnitude(&self, &magnitude));
    return self.result;
}

automaton *automaton_of_multiples(builder *build, int32_t divisor)
{
    automaton *self = automaton_new(build);
    while ((int32_t)self->count < divisor)
        automaton_add_state(build, self);
    self->states[0].accepts = true;
    automaton_add_edge(build, self, 0, '-', '-', 0);
    for (int32_t remainder = 0; remainder < divisor; remainder++)
        for (int32_t digit = 0; digit < 10; digit++)
            automaton_add_edge(build, self, remainder, (uint32_t)('0' + digit), (uint32_t)('0' + digit),
                               (remainder * 10 + digit) % divisor);
    return self;
}
