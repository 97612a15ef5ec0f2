/* Beam search as transformers does it without early stopping: which beams go on, and which are finished. It
 * knows nothing of sequences. One thread at a time. */
#ifndef STOKER_ENGINE_DECODE_BEAM_SEARCH_H
#define STOKER_ENGINE_DECODE_BEAM_SEARCH_H

#include "kernels/args.h"

enum {
    /* Each beam's likeliest tokens must be enough for all beams, though every end token be among them. */
    MAX_BEAM_CANDIDATES = MAX_LOGPROBS
};

typedef struct {
    int width;
    int min_length;
    int max_length;
    float length_penalty;
    int32_t end_tokens[MAX_BEAM_CANDIDATES];
    int end_token_count;
} beam_settings;

typedef struct {
    int parent; /* or NO_INDEX */
    sample_result result;
} beam_node;

typedef struct {
    int node; /* its last token */
    int length;
    double score; /* the sum of its logprobs; once finished, over length to the power of the penalty */
} beam;

/* Start from the settings and a live_count of 1. */
typedef struct {
    beam_settings settings;
    int live_count;
    beam live[MAX_BEAM_CANDIDATES];
    int origins[MAX_BEAM_CANDIDATES];           /* the beam that each continued in the last round */
    sample_result results[MAX_BEAM_CANDIDATES]; /* for the caller to fill, one for each live beam */
    beam finished[MAX_BEAM_CANDIDATES];         /* best first */
    int finished_count;
    beam_node *nodes;
    size_t node_count;
    size_t node_capacity;
} beam_search;

void beam_search_free(beam_search *self);
/* Lengthens the beams by a token, or ends the search and sets live_count to 0. A beam that is continued keeps
 * its index. False when memory runs out. */
bool beam_search_advance(beam_search *self);
/* Writes the nodes of a beam's tokens, first to last. */
void beam_search_trace(const beam_search *self, const beam *traced, int *nodes);

#endif
