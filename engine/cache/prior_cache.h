/* How likely a model finds each label's answer before it has seen any input, for the latest few questions. A
 * folder of inputs asks the same one thousands of times. Any thread. */
#ifndef STOKER_ENGINE_CACHE_PRIOR_CACHE_H
#define STOKER_ENGINE_CACHE_PRIOR_CACHE_H

#include <pthread.h>

#include "engine/stoker.h"

enum {
    PRIOR_CACHE_PLACES = 32
};

typedef struct {
    pthread_mutex_t lock;
    struct {
        uint64_t key;
        int count;
        float logprobs[STK_MAX_CHOICES];
    } places[PRIOR_CACHE_PLACES];
} prior_cache;

void prior_cache_init(prior_cache *self);
void prior_cache_free(prior_cache *self);
bool prior_cache_find(prior_cache *self, uint64_t key, float *logprobs, int count);
void prior_cache_add(prior_cache *self, uint64_t key, const float *logprobs, int count);

#endif
