/* The priors of labels. A key has one place, and replaces what is there. */
#include "engine/cache/prior_cache.h"

#include <string.h>

void prior_cache_init(prior_cache *self)
{
    memset(self->places, 0, sizeof self->places);
    pthread_mutex_init(&self->lock, NULL);
}

void prior_cache_free(prior_cache *self)
{
    pthread_mutex_destroy(&self->lock);
}

bool prior_cache_find(prior_cache *self, uint64_t key, float *logprobs, int count)
{
    size_t index = key % PRIOR_CACHE_PLACES;
    pthread_mutex_lock(&self->lock);
    bool found = self->places[index].key == key && self->places[index].count == count;
    if (found)
        memcpy(logprobs, self->places[index].logprobs, (size_t)count * sizeof *logprobs);
    pthread_mutex_unlock(&self->lock);
    return found;
}

void prior_cache_add(prior_cache *self, uint64_t key, const float *logprobs, int count)
{
    size_t index = key % PRIOR_CACHE_PLACES;
    pthread_mutex_lock(&self->lock);
    self->places[index].key = key;
    self->places[index].count = count;
    memcpy(self->places[index].logprobs, logprobs, (size_t)count * sizeof *logprobs);
    pthread_mutex_unlock(&self->lock);
}
