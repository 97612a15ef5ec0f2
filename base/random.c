/* Numbers and names that differ from one call to the next. */
#include "base/random.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "base/hash.h"

static pthread_once_t seeded = PTHREAD_ONCE_INIT;
static uint64_t process_seed;
static atomic_uint_fast64_t draws;

static void choose_seed(void)
{
    if (getentropy(&process_seed, sizeof process_seed) != 0)
        process_seed = hash_mix((uint64_t)time(NULL), (uint64_t)getpid());
}

uint64_t random_bits(void)
{
    pthread_once(&seeded, choose_seed);
    return hash_mix(process_seed, atomic_fetch_add(&draws, 1));
}

void random_name(char *out, size_t length)
{
    static const char alphabet[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    uint64_t seed = random_bits();
    for (size_t i = 0; i < length; i++)
        out[i] = alphabet[hash_mix(seed, i) % (sizeof alphabet - 1)];
    out[length] = '\0';
}
