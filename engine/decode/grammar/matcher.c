/* Following one sequence through a grammar. A mask comes from walking the tries of tokens through the states,
 * which leaves out every branch as soon as it dies; inside a string the plain tokens need no walk at all. */
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "engine/decode/grammar/states.h"
#include "engine/decode/grammar/token_index.h"

enum {
    MAX_KEPT_STATES = 4096,
    MAX_KEPT_PLACES = 1 << 20,
    KEPT_MASK_COUNT = 16,
    MIN_KEPT_MASK_VISITS = 2000, /* a mask that took fewer is as quickly made again */
};

typedef struct {
    state_id state;
    uint32_t *words;
} kept_mask;

struct grammar_matcher {
    const grammar_vocabulary *vocabulary;
    state_table table;
    state_id state;
    kept_mask masks[KEPT_MASK_COUNT];
    size_t kept_count;
};

static bool check_table(const grammar_matcher *self, stk_error *err)
{
    if (self->table.failure == STK_NO_MEMORY)
        return FAIL_NO_MEMORY(err);
    return !self->table.failure ||
           FAIL(err, STK_UNSUPPORTED,
                "too many of the grammar's alternatives are open at once; make them differ sooner");
}

grammar_matcher *grammar_matcher_create(const grammar *rules, stk_error *err)
{
    grammar_matcher *self = calloc(1, sizeof *self);
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    self->vocabulary = rules->vocabulary;
    self->table.nodes = rules->nodes;
    self->state = states_start(&self->table, rules->start);
    if (check_table(self, err))
        return self;
    grammar_matcher_free(self);
    return NULL;
}

void grammar_matcher_free(grammar_matcher *self)
{
    if (!self)
        return;
    states_free(&self->table);
    for (size_t i = 0; i < KEPT_MASK_COUNT; i++)
        free(self->masks[i].words);
    free(self);
}

/* Returns the count of nodes that it visited. */
static size_t walk(state_table *table, state_id start, const token_trie *trie, uint32_t *mask,
                   bool *allows_any)
{
    state_id path[TRIE_MAX_DEPTH + 1] = {start};
    size_t visit_count = 0;
    bool has_found = false;
    for (size_t at = 0; at < trie->count; visit_count++) {
        const trie_node *node = &trie->nodes[at];
        state_id state = states_next(table, path[node->depth], node->byte);
        if (state == STATE_DEAD) {
            at = node->after;
            continue;
        }
        uint32_t is_token = node->token != NO_TOKEN;
        uint32_t token = is_token ? (uint32_t)node->token : 0;
        mask[token / 32] |= is_token << token % 32;
        has_found |= is_token;
        path[node->depth + 1] = state;
        at++;
    }
    *allows_any |= has_found;
    return visit_count;
}

/* Without memory for it, the mask is simply made again the next time. */
static void keep_mask(grammar_matcher *self, const uint32_t *mask)
{
    size_t bytes = self->vocabulary->word_count * sizeof *mask;
    kept_mask *slot = &self->masks[self->kept_count++ % KEPT_MASK_COUNT];
    slot->words = slot->words ? slot->words : malloc(bytes);
    if (!slot->words)
        return;
    memcpy(slot->words, mask, bytes);
    slot->state = self->state;
}

bool grammar_matcher_fill_mask(grammar_matcher *self, uint32_t *mask, stk_error *err)
{
    const grammar_vocabulary *vocabulary = self->vocabulary;
    size_t bytes = vocabulary->word_count * sizeof *mask;
    for (size_t i = 0; i < KEPT_MASK_COUNT; i++) {
        if (self->masks[i].words && self->masks[i].state == self->state) {
            memcpy(mask, self->masks[i].words, bytes);
            return check_table(self, err);
        }
    }
    int room = states_plain_room(&self->table, self->state);
    memcpy(mask, vocabulary->plain_masks + (size_t)MAX(room, 0) * vocabulary->word_count, bytes);
    bool allows_any = room > 0;
    size_t visit_count = walk(&self->table, self->state, &vocabulary->other_tokens, mask, &allows_any);
    if (room < 0)
        visit_count += walk(&self->table, self->state, &vocabulary->plain_tokens, mask, &allows_any);
    if (!check_table(self, err))
        return false;
    for (size_t i = 0; grammar_matcher_is_complete(self) && i < vocabulary->end_token_count; i++) {
        mask[vocabulary->end_tokens[i] / 32] |= 1U << vocabulary->end_tokens[i] % 32;
        allows_any = true;
    }
    if (!allows_any)
        return FAIL(err, STK_UNSUPPORTED, "this model has no token that the grammar allows next");
    if (visit_count >= MIN_KEPT_MASK_VISITS)
        keep_mask(self, mask);
    return true;
}

static state_id state_after(grammar_matcher *self, state_id state, int32_t token)
{
    uint8_t bytes[TRIE_MAX_DEPTH];
    size_t length = token_index_bytes(self->vocabulary, token, bytes);
    for (size_t i = 0; i < length; i++)
        state = states_next(&self->table, state, bytes[i]);
    return length > 0 ? state : STATE_DEAD;
}

bool grammar_matcher_fill_mask_after(grammar_matcher *self, const int32_t *tokens, int token_count,
                                     uint32_t *mask, stk_error *err)
{
    state_id present = self->state;
    state_id state = present;
    for (int i = 0; i < token_count && state != STATE_DEAD; i++)
        state = state_after(self, state, tokens[i]);
    if (state == STATE_DEAD) {
        memset(mask, UINT8_MAX, self->vocabulary->word_count * sizeof *mask);
        return check_table(self, err);
    }
    self->state = state;
    bool ok = grammar_matcher_fill_mask(self, mask, err);
    self->state = present;
    return ok;
}

bool grammar_matcher_accept(grammar_matcher *self, int32_t token, stk_error *err)
{
    if (token_index_is_end(self->vocabulary, token) && grammar_matcher_is_complete(self))
        return true;
    state_id state = state_after(self, self->state, token);
    if (state == STATE_DEAD)
        return check_table(self, err) &&
               FAIL(err, STK_INVALID, "the grammar does not allow token %d here", token);
    self->state = state;
    if (self->table.count > MAX_KEPT_STATES || self->table.places.count > MAX_KEPT_PLACES) {
        self->state = states_restart(&self->table, state);
        for (size_t i = 0; i < KEPT_MASK_COUNT; i++)
            self->masks[i].state = STATE_DEAD;
    }
    return check_table(self, err);
}

bool grammar_matcher_is_complete(const grammar_matcher *self)
{
    return self->table.states[self->state].is_complete;
}
