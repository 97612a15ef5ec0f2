/* The entry points of libFuzzer, for `make fuzz`. */
#include <string.h>

#include "tests/fuzz/mutate.h"
#include "tests/fuzz/targets.h"

enum {
    GROWTH_BYTES = 256
};

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void change_bytes(buffer *bytes, uint64_t seed)
{
    (void)seed;
    HOLDS(buffer_reserve(bytes, GROWTH_BYTES));
    bytes->length = LLVMFuzzerMutate((uint8_t *)bytes->data, bytes->length, bytes->length + GROWTH_BYTES);
    bytes->data[bytes->length] = '\0';
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    buffer input = {0};
    buffer_append(&input, data, size);
    mutate(&input, seed, change_bytes);
    if (input.length <= max_size) {
        memcpy(data, buffer_text(&input), input.length);
        size = input.length;
    }
    buffer_free(&input);
    return size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    chosen_target()((const char *)data, size);
    return 0;
}
