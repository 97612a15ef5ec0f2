/* Drafts by n-gram lookup: where a sequence's last tokens came before, and so what may follow. Every token
 * shows whether the guess for it was right, drafted or not, so the odds are learnt at no cost to the device.
 * One thread at a time. */
#ifndef STOKER_ENGINE_DECODE_LOOKUP_H
#define STOKER_ENGINE_DECODE_LOOKUP_H

#include <stdint.h>

#include "engine/decode/speculation.h"

enum {
    MATCH_CLASSES = 6
};

typedef struct {
    int shortest;
    int longest;
    int32_t *latest;  /* by the hash of `shortest` tokens, the position after their latest run; or 0 */
    int32_t *earlier; /* for such a position, the one before it with that hash; or 0 */
    uint32_t hash_mask;
    int token_count;           /* that it has seen */
    int source;                /* the position of the token that it expects next, or 0 */
    int match_length;          /* how many tokens before that are the sequence's last */
    float odds[MATCH_CLASSES]; /* that a guess is right, by the length of its match */
} lookup;

/* False when memory runs out. `self` is to be freed even then. */
bool lookup_init(lookup *self, const speculation *settings, const int32_t *prompt, int prompt_count,
                 int max_count);
void lookup_free(lookup *self);
/* Catches up with the sequence, which only ever grows. */
void lookup_follow(lookup *self, const int32_t *tokens, int token_count);
/* The chance that all of so many drafted tokens are right. */
float lookup_odds(const lookup *self, int draft_count);
/* Writes a draft behind the tokens that it has seen, up to the first id that cannot be sampled. Returns its
 * length. */
int lookup_draft(const lookup *self, int32_t *tokens, int draft_count, int vocabulary_size);

#endif
