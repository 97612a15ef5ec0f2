/* Beam search's rounds. */
#include "engine/decode/beam_search.h"

#include <math.h>
#include <stdlib.h>

#include "base/array.h"

typedef struct {
    int origin;
    int rank; /* among its beam's likeliest tokens, from 0 */
    bool ends;
    double score;
} candidate;

void beam_search_free(beam_search *self)
{
    free(self->nodes);
}

static bool is_end(const beam_settings *settings, int32_t token)
{
    for (int i = 0; i < settings->end_token_count; i++) {
        if (settings->end_tokens[i] == token)
            return true;
    }
    return false;
}

static int best_first(const void *left, const void *right)
{
    const candidate *one = left;
    const candidate *other = right;
    if (one->score != other->score)
        return one->score > other->score ? -1 : 1;
    return one->origin != other->origin ? one->origin - other->origin : one->rank - other->rank;
}

static int list_candidates(const beam_search *self, candidate *candidates)
{
    const beam_settings *settings = &self->settings;
    int count = 0;
    for (int origin = 0; origin < self->live_count; origin++) {
        const beam *from = &self->live[origin];
        const sample_result *result = &self->results[origin];
        for (int rank = 0; rank < settings->width + settings->end_token_count; rank++) {
            bool ends = is_end(settings, result->top_tokens[rank]);
            if (!ends || from->length >= settings->min_length)
                candidates[count++] =
                    (candidate){origin, rank, ends, from->score + result->top_logprobs[rank]};
        }
    }
    qsort(candidates, (size_t)count, sizeof *candidates, best_first);
    return count;
}

static beam grow(beam_search *self, const candidate *chosen)
{
    const beam *from = &self->live[chosen->origin];
    beam_node *node = &self->nodes[self->node_count];
    *node = (beam_node){.parent = from->length > 0 ? from->node : NO_INDEX,
                        .result = self->results[chosen->origin]};
    node->result.token = node->result.top_tokens[chosen->rank];
    node->result.logprob = node->result.top_logprobs[chosen->rank];
    node->result.rank = chosen->rank + 1;
    return (beam){.node = (int)self->node_count++, .length = from->length + 1, .score = chosen->score};
}

static double final_score(const beam_search *self, const beam *scored)
{
    return scored->score / pow(scored->length, self->settings.length_penalty);
}

static void finish(beam_search *self, beam done)
{
    done.score = final_score(self, &done);
    int width = self->settings.width;
    if (self->finished_count == width && done.score <= self->finished[width - 1].score)
        return;
    self->finished_count = MIN(self->finished_count + 1, width);
    int place = self->finished_count - 1;
    for (; place > 0 && done.score > self->finished[place - 1].score; place--)
        self->finished[place] = self->finished[place - 1];
    self->finished[place] = done;
}

/* Each origin's best child takes its place, and the other children those of the beams that had none. */
static void place_beams(beam_search *self, const beam *grown, const int *origins)
{
    int width = self->settings.width;
    bool placed[MAX_BEAM_CANDIDATES] = {0};
    for (int index = 0; index < width; index++)
        self->origins[index] = NO_INDEX;
    for (int i = 0; i < width; i++) {
        placed[i] = self->origins[origins[i]] == NO_INDEX;
        if (placed[i]) {
            self->origins[origins[i]] = origins[i];
            self->live[origins[i]] = grown[i];
        }
    }
    for (int i = 0, index = 0; i < width; i++) {
        if (placed[i])
            continue;
        while (self->origins[index] != NO_INDEX)
            index++;
        self->origins[index] = origins[i];
        self->live[index] = grown[i];
    }
    self->live_count = width;
}

bool beam_search_advance(beam_search *self)
{
    int width = self->settings.width;
    if (!ARRAY_RESERVE(self->nodes, self->node_capacity, self->node_count + 2 * (size_t)width))
        return false;
    candidate candidates[MAX_BEAM_CANDIDATES * MAX_BEAM_CANDIDATES];
    int count = list_candidates(self, candidates);
    bool is_last = self->live[0].length + 1 == self->settings.max_length;
    beam grown[MAX_BEAM_CANDIDATES] = {0};
    int origins[MAX_BEAM_CANDIDATES] = {0};
    for (int i = 0, grown_count = 0; i < count && grown_count < width; i++) {
        if (!candidates[i].ends && !is_last) {
            origins[grown_count] = candidates[i].origin;
            grown[grown_count++] = grow(self, &candidates[i]);
        } else if (i < width) {
            finish(self, grow(self, &candidates[i]));
        }
    }
    if (is_last ||
        (self->finished_count == width && final_score(self, &grown[0]) <= self->finished[width - 1].score))
        self->live_count = 0;
    else
        place_beams(self, grown, origins);
    return true;
}

void beam_search_trace(const beam_search *self, const beam *traced, int *nodes)
{
    for (int i = traced->length - 1, node = traced->node; i >= 0; i--, node = self->nodes[node].parent)
        nodes[i] = node;
}
