/* From a regular expression to an automaton. A repeated part is parsed again for each copy. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/array.h"
#include "base/utf8.h"
#include "engine/decode/grammar/automaton.h"

enum {
    MAX_DEPTH = 100,
    LETTER_COUNT = 26,
    MAX_COUNT = 1 << 24,
    MAX_QUOTED_BYTES = 200,
    NOT_ONE_CHARACTER = LAST_CHARACTER + 1,
};

typedef struct {
    uint32_t (*ranges)[2];
    size_t count;
} character_class;

typedef struct {
    builder *build;
    automaton *result;
    const char *text;
    const char *at;
    const char *end;
    int depth;
    character_class categories[LETTER_COUNT * (LETTER_COUNT + 1)]; /* those read so far, by their letters */
} regex_reader;

typedef struct {
    int32_t entry;
    int32_t exit;
} fragment;

static _Noreturn void refuse(regex_reader *self, stk_status status, const char *fault)
{
    builder_fail(self->build, status, "%s at offset %td of the pattern %.*s", fault, self->at - self->text,
                 (int)MIN(self->end - self->text, MAX_QUOTED_BYTES), self->text);
}

static char peek(const regex_reader *self)
{
    return self->at < self->end ? *self->at : '\0';
}

static bool take(regex_reader *self, const char *text)
{
    bool is_next =
        (size_t)(self->end - self->at) >= strlen(text) && memcmp(self->at, text, strlen(text)) == 0;
    self->at += is_next ? strlen(text) : 0;
    return is_next;
}

static uint32_t take_character(regex_reader *self)
{
    if (self->at == self->end)
        refuse(self, STK_INVALID, "an unexpected end");
    uint32_t character;
    self->at += MAX(utf8_decode(self->at, (size_t)(self->end - self->at), &character), 1);
    return character;
}

static void add_range(regex_reader *self, character_class *set, uint32_t low, uint32_t high)
{
    set->ranges = builder_grow(self->build, set->ranges, set->count, sizeof *set->ranges);
    set->ranges[set->count][0] = low;
    set->ranges[set->count++][1] = high;
}

static int compare_ranges(const void *first, const void *second)
{
    return (int)*(const uint32_t *)first - (int)*(const uint32_t *)second;
}

static void add_class(regex_reader *self, character_class *set, character_class more, bool is_negated)
{
    if (more.ranges)
        qsort(more.ranges, more.count, sizeof *more.ranges, compare_ranges);
    uint32_t gap_start = 0;
    for (size_t i = 0; more.ranges && i < more.count; i++) {
        if (!is_negated)
            add_range(self, set, more.ranges[i][0], more.ranges[i][1]);
        else if (more.ranges[i][0] > gap_start)
            add_range(self, set, gap_start, more.ranges[i][0] - 1);
        gap_start = MAX(gap_start, more.ranges[i][1] + 1);
    }
    if (is_negated && gap_start <= LAST_CHARACTER)
        add_range(self, set, gap_start, LAST_CHARACTER);
}

/* \p{L} or \p{Lu}: a general category of Unicode. */
static character_class read_category(regex_reader *self)
{
    static const char unknown[] = "a property that is no general category cannot be enforced,";
    char name[3] = {0};
    bool is_braced = take(self, "{");
    for (size_t i = 0; i < (is_braced ? 2U : 1U) && (uint8_t)peek(self) < 0x80 && isalpha(peek(self)); i++)
        name[i] = *self->at++;
    if ((is_braced && !take(self, "}")) || !isupper(name[0]) || isupper(name[1]))
        refuse(self, STK_UNSUPPORTED, unknown);
    character_class *known =
        &self->categories[(name[0] - 'A') * (LETTER_COUNT + 1) + (name[1] ? name[1] - 'a' + 1 : 0)];
    if (known->count > 0)
        return *known;
    character_class set = {0};
    builder_spend(self->build, LAST_CHARACTER);
    for (uint32_t character = 0; character <= LAST_CHARACTER; character++) {
        const char *own = utf8proc_category_string((utf8proc_int32_t)character);
        if (own[0] != name[0] || (name[1] && own[1] != name[1]))
            continue;
        if (set.count > 0 && set.ranges[set.count - 1][1] + 1 == character)
            set.ranges[set.count - 1][1] = character;
        else
            add_range(self, &set, character, character);
    }
    if (set.count == 0)
        refuse(self, STK_UNSUPPORTED, unknown);
    *known = set;
    return set;
}

static character_class named_class(regex_reader *self, int letter)
{
    static const uint32_t words[][2] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    static const uint32_t spaces[][2] = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},
                                         {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
                                         {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
    if (letter == 'p')
        return read_category(self);
    character_class set = {0};
    size_t count = letter == 's' ? COUNT_OF(spaces) : letter == 'w' ? COUNT_OF(words) : 1;
    for (size_t i = 0; i < count; i++)
        add_range(self, &set, (letter == 's' ? spaces : words)[i][0], (letter == 's' ? spaces : words)[i][1]);
    return set;
}

static uint32_t read_code(regex_reader *self, int digit_count)
{
    bool is_braced = take(self, "{");
    uint32_t code = 0;
    for (int i = 0; is_braced ? i == 0 || !take(self, "}") : i < digit_count; i++) {
        int digit = tolower((uint8_t)peek(self));
        code = code * 16 + (uint32_t)(isdigit(digit) ? digit - '0' : digit - 'a' + 10);
        if (!isxdigit(digit) || code > LAST_CHARACTER)
            refuse(self, STK_INVALID, "a malformed escape");
        self->at++;
    }
    return code;
}

/* From after the backslash. A class goes into `set`. */
static uint32_t read_escape(regex_reader *self, character_class *set)
{
    static const char letters[] = "fnrtv0";
    uint32_t character = take_character(self);
    if (character >= 0x80 || !isalnum((int)character))
        return character;
    if (strchr("dswp", tolower((int)character))) {
        add_class(self, set, named_class(self, tolower((int)character)), isupper((int)character));
        return NOT_ONE_CHARACTER;
    }
    if (character == 'x' || character == 'u') {
        uint32_t code = read_code(self, character == 'x' ? 2 : 4);
        bool is_pair = code >> 10 == 0xD800 >> 10 && take(self, "\\u");
        return is_pair ? 0x10000 + ((code & 0x3FF) << 10 | (read_code(self, 4) & 0x3FF)) : code;
    }
    const char *letter = strchr(letters, (int)character);
    if (!letter)
        refuse(self, STK_UNSUPPORTED,
               "a back-reference, word boundary or unknown escape cannot be enforced,");
    return (uint32_t) "\f\n\r\t\v"[letter - letters];
}

static uint32_t read_member(regex_reader *self, character_class *set)
{
    return take(self, "\\") ? read_escape(self, set) : take_character(self);
}

/* From after the bracket. */
static void read_class(regex_reader *self, character_class *out)
{
    bool is_negated = take(self, "^");
    character_class set = {0};
    while (!take(self, "]")) {
        uint32_t low = read_member(self, &set);
        if (low == NOT_ONE_CHARACTER)
            continue;
        uint32_t high = low;
        if (self->end - self->at >= 2 && self->at[1] != ']' && take(self, "-"))
            high = read_member(self, &set);
        if (high == NOT_ONE_CHARACTER) {
            add_range(self, &set, '-', '-');
            high = low;
        }
        if (high < low)
            refuse(self, STK_INVALID, "a range out of order");
        add_range(self, &set, low, high);
    }
    add_class(self, out, set, is_negated);
}

static fragment new_fragment(regex_reader *self)
{
    int32_t entry = automaton_add_state(self->build, self->result);
    return (fragment){entry, automaton_add_state(self->build, self->result)};
}

static void link_states(regex_reader *self, int32_t from, int32_t target)
{
    automaton_add_free_edge(self->build, self->result, from, target);
}

static fragment read_alternatives(regex_reader *self);

/* From after the bracket. */
static fragment read_group(regex_reader *self)
{
    if (take(self, "?=") || take(self, "?!") || take(self, "?<=") || take(self, "?<!"))
        refuse(self, STK_UNSUPPORTED, "look-around cannot be enforced,");
    if (take(self, "?<") || take(self, "?P<")) {
        while (take_character(self) != '>')
            continue;
    } else if (!take(self, "?:") && peek(self) == '?') {
        refuse(self, STK_UNSUPPORTED, "a flag or a special group cannot be enforced,");
    }
    if (++self->depth > MAX_DEPTH)
        refuse(self, STK_UNSUPPORTED, "groups are nested too deeply");
    fragment inner = read_alternatives(self);
    self->depth--;
    if (!take(self, ")"))
        refuse(self, STK_INVALID, "a missing )");
    return inner;
}

static fragment read_atom(regex_reader *self)
{
    if (take(self, "("))
        return read_group(self);
    if (peek(self) == '*' || peek(self) == '+' || peek(self) == '?')
        refuse(self, STK_INVALID, "nothing to repeat");
    character_class set = {0};
    if (take(self, "^") || take(self, "\\A")) {
        add_range(self, &set, LABEL_START_ANCHOR, LABEL_START_ANCHOR);
    } else if (take(self, "$") || take(self, "\\Z") || take(self, "\\z")) {
        add_range(self, &set, LABEL_END_ANCHOR, LABEL_END_ANCHOR);
    } else if (take(self, ".")) {
        add_class(self, &set, (character_class){(uint32_t[][2]){{'\n', '\n'}, {'\r', '\r'}}, 2}, true);
    } else if (take(self, "[")) {
        read_class(self, &set);
    } else {
        uint32_t character = read_member(self, &set);
        if (character != NOT_ONE_CHARACTER)
            add_range(self, &set, character, character);
    }
    fragment atom = new_fragment(self);
    for (size_t i = 0; i < set.count; i++)
        automaton_add_edge(self->build, self->result, atom.entry, set.ranges[i][0], set.ranges[i][1],
                           atom.exit);
    return atom;
}

static size_t read_count(regex_reader *self, size_t fallback)
{
    size_t count = isdigit((uint8_t)peek(self)) ? 0 : fallback;
    for (; isdigit((uint8_t)peek(self)); self->at++)
        count = MIN(count * 10 + (size_t)(*self->at - '0'), MAX_COUNT);
    return count;
}

/* A brace that starts no quantifier is an ordinary character. */
static bool read_quantifier(regex_reader *self, size_t *least, size_t *most)
{
    const char *start = self->at;
    if (take(self, "*") || take(self, "+") || take(self, "?")) {
        *least = *start == '+';
        *most = *start == '?' ? 1 : UNLIMITED;
    } else if (take(self, "{")) {
        *least = read_count(self, 0);
        *most = take(self, ",") ? read_count(self, UNLIMITED) : *least;
        if (self->at == start + 1 || !take(self, "}"))
            self->at = start;
    }
    if (self->at == start)
        return false;
    if (*most < *least)
        refuse(self, STK_INVALID, "a count out of order");
    take(self, "?"); /* laziness does not change what matches */
    return true;
}

static fragment read_repeated(regex_reader *self)
{
    const char *start = self->at;
    fragment copy = read_atom(self);
    builder_spend(self->build, (size_t)(self->at - start));
    size_t least = 1;
    size_t most = 1;
    if (!read_quantifier(self, &least, &most))
        return copy;
    const char *after = self->at;
    fragment whole = new_fragment(self);
    int32_t last = whole.entry;
    for (size_t count = 0; count < (most == UNLIMITED ? MAX(least, 1) : most); count++) {
        self->at = start;
        copy = count == 0 ? copy : read_atom(self);
        builder_spend(self->build, (size_t)(after - start));
        if (count >= least)
            link_states(self, last, whole.exit);
        link_states(self, last, copy.entry);
        last = copy.exit;
    }
    if (most == UNLIMITED)
        link_states(self, last, copy.entry);
    link_states(self, last, whole.exit);
    self->at = after;
    return whole;
}

static fragment read_alternatives(regex_reader *self)
{
    fragment whole = new_fragment(self);
    do {
        int32_t last = whole.entry;
        while (self->at < self->end && peek(self) != '|' && peek(self) != ')') {
            fragment part = read_repeated(self);
            link_states(self, last, part.entry);
            last = part.exit;
        }
        link_states(self, last, whole.exit);
    } while (take(self, "|"));
    return whole;
}

/* Accepts any text, with start anchors only before it and end anchors only after it. */
static automaton *anchor_places(builder *build)
{
    enum {
        AT_START,
        INSIDE,
        AT_BOTH,
        AT_END,
    };
    automaton *self = automaton_new(build);
    for (int32_t state = AT_START; state <= AT_END; state++) {
        if (state > AT_START)
            automaton_add_state(build, self);
        bool is_at_start = state == AT_START || state == AT_BOTH;
        self->states[state].accepts = true;
        if (is_at_start)
            automaton_add_edge(build, self, state, LABEL_START_ANCHOR, LABEL_START_ANCHOR, state);
        automaton_add_edge(build, self, state, LABEL_END_ANCHOR, LABEL_END_ANCHOR,
                           is_at_start ? AT_BOTH : AT_END);
        if (state <= INSIDE)
            automaton_add_edge(build, self, state, 0, LAST_CHARACTER, INSIDE);
    }
    return self;
}

const automaton *automaton_from_regex(builder *build, const char *regex, size_t length, bool is_whole)
{
    regex_reader self = {
        .build = build, .result = automaton_new(build), .text = regex, .at = regex, .end = regex + length};
    fragment body = read_alternatives(&self);
    if (self.at < self.end)
        refuse(&self, STK_INVALID, "an unmatched )");
    int32_t final = automaton_add_state(build, self.result);
    self.result->states[final].accepts = true;
    link_states(&self, 0, body.entry);
    link_states(&self, body.exit, final);
    if (!is_whole) {
        automaton_add_edge(build, self.result, 0, 0, LAST_CHARACTER, 0);
        automaton_add_edge(build, self.result, final, 0, LAST_CHARACTER, final);
    }
    return automaton_intersect(build, self.result, anchor_places(build));
}

const automaton *automaton_from_own_regex(builder *build, const char *regex)
{
    return automaton_from_regex(build, regex, strlen(regex), true);
}
