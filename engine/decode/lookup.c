/* Drafts by n-gram lookup. A match is followed for as long as it holds, so a long copy needs no search. */
#include "engine/decode/lookup.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/hash.h"

enum {
    MOST_CANDIDATES = 16,
    EXPECTED_OUTPUT_TOKENS = 2048
};

/* The longest match of each class but the last. */
static const int class_lengths[MATCH_CLASSES - 1] = {1, 2, 3, 5, 9};
static const float first_odds[MATCH_CLASSES] = {0.15f, 0.3f, 0.45f, 0.6f, 0.7f, 0.85f};
/* How much of the odds one guess makes up. */
static const float guess_weight = 0.1f;

static int class_of(int match_length)
{
    int index = 0;
    while (index < MATCH_CLASSES - 1 && match_length > class_lengths[index])
        index++;
    return index;
}

static void index_run(lookup *self, const int32_t *tokens, int end)
{
    uint64_t hash = 0;
    for (int i = end - self->shortest; i < end; i++)
        hash = hash_mix(hash, (uint64_t)tokens[i]);
    int32_t *latest = &self->latest[hash & self->hash_mask];
    self->earlier[end] = *latest;
    *latest = end;
}

/* Takes the longest match of the run that ends at `end`, and of equals the latest. */
static void search(lookup *self, const int32_t *tokens, int end)
{
    int candidate = self->earlier[end];
    for (int tried = 0; candidate > 0 && tried < MOST_CANDIDATES && self->match_length < self->longest;
         tried++) {
        int length = 0;
        while (length < MIN(candidate, self->longest) &&
               tokens[candidate - 1 - length] == tokens[end - 1 - length])
            length++;
        if (length >= self->shortest && length > self->match_length) {
            self->source = candidate;
            self->match_length = length;
        }
        candidate = self->earlier[candidate];
    }
}

bool lookup_init(lookup *self, const speculation *settings, const int32_t *prompt, int prompt_count,
                 int max_count)
{
    uint32_t hash_count = 1;
    while (hash_count < (uint32_t)MIN(max_count, prompt_count + EXPECTED_OUTPUT_TOKENS))
        hash_count *= 2;
    *self = (lookup){.shortest = settings->shortest_ngram,
                     .longest = settings->longest_ngram,
                     .latest = calloc(hash_count, sizeof *self->latest),
                     .earlier = malloc(((size_t)max_count + 1) * sizeof *self->earlier),
                     .hash_mask = hash_count - 1,
                     .token_count = prompt_count};
    if (!self->latest || !self->earlier)
        return false;
    memcpy(self->odds, first_odds, sizeof self->odds);
    for (int end = self->shortest; end <= prompt_count; end++)
        index_run(self, prompt, end);
    return true;
}

void lookup_free(lookup *self)
{
    free(self->latest);
    free(self->earlier);
}

static void judge_guess(lookup *self, bool right)
{
    float *odds = &self->odds[class_of(self->match_length)];
    *odds += guess_weight * ((float)right - *odds);
    self->source = right ? self->source + 1 : 0;
    self->match_length = right ? self->match_length + 1 : 0;
}

void lookup_follow(lookup *self, const int32_t *tokens, int token_count)
{
    while (self->token_count < token_count) {
        if (self->source > 0)
            judge_guess(self, tokens[self->source] == tokens[self->token_count]);
        if (++self->token_count < self->shortest)
            continue;
        index_run(self, tokens, self->token_count);
        search(self, tokens, self->token_count);
    }
}

float lookup_odds(const lookup *self, int draft_count)
{
    if (self->source == 0)
        return 0;
    float odds = 1;
    for (int i = 0; i < draft_count; i++)
        odds *= self->odds[class_of(self->match_length + i)];
    return odds;
}

/* A match that is close behind runs on into the draft itself, which then repeats. */
int lookup_draft(const lookup *self, int32_t *tokens, int draft_count, int vocabulary_size)
{
    int count = 0;
    for (; count < draft_count && tokens[self->source + count] < vocabulary_size; count++)
        tokens[self->token_count + count] = tokens[self->source + count];
    return count;
}
