/* Mixing bits, for hash tables and for random numbers that are a function of a seed. */
#ifndef STOKER_BASE_HASH_H
#define STOKER_BASE_HASH_H

#include <stdint.h>

#ifdef __CUDACC__
#define HASH_FUNCTION static inline __host__ __device__
#else
#define HASH_FUNCTION static inline
#endif

/* The `index`th number of the SplitMix64 sequence that starts at `seed`. */
HASH_FUNCTION uint64_t hash_mix(uint64_t seed, uint64_t index)
{
    uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15ULL;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
    return bits ^ (bits >> 31);
}

/* A float strictly between 0 and 1. */
HASH_FUNCTION float hash_uniform(uint64_t seed, uint64_t index)
{
    return ((float)(hash_mix(seed, index) >> 41) + 0.5f) * (1.0f / (1 << 23));
}

#endif
