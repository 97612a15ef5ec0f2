/* Runs a target on each file, and then on seeded changes to them, without libFuzzer. An input that fails is
 * left in $FUZZ_MODELS/latest. Usage: seeded COUNT FILE... */
#include <string.h>

#include "base/array.h"
#include "base/hash.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/targets.h"

enum {
    MAX_INPUT_BYTES = 1 << 22,
    MAX_SPLICE_BYTES = 24,
    MAX_CHANGES = 3
};

/* Puts a random byte, nothing, or a run from elsewhere in the place of a short run. */
static void change_bytes(buffer *bytes, uint64_t seed)
{
    const char *text = buffer_text(bytes);
    size_t start = hash_mix(seed, 0) % (bytes->length + 1);
    size_t end = MIN(start + hash_mix(seed, 1) % 4, bytes->length);
    size_t source = hash_mix(seed, 2) % (bytes->length + 1);
    uint64_t chance = hash_mix(seed, 3);
    buffer changed = {0};
    buffer_append(&changed, text, start);
    if (chance % 3 == 0)
        buffer_append_byte(&changed, (char)(chance >> 32));
    else if (chance % 3 == 1)
        buffer_append(&changed, text + source,
                      MIN((chance >> 32) % MAX_SPLICE_BYTES, bytes->length - source));
    buffer_append(&changed, text + end, bytes->length - end);
    buffer_free(bytes);
    *bytes = changed;
}

static void run(const buffer *input)
{
    char path[PATH_MAX];
    fixture_path(path, "latest");
    remove(path); /* ext4 waits for the disk when a file is overwritten */
    FILE *file = fopen(path, "wb");
    HOLDS(file);
    HOLDS(fwrite(buffer_text(input), 1, input->length, file) == input->length && fclose(file) == 0);
    char *exact = malloc(MAX(input->length, 1)); /* so that a read past its end shows */
    HOLDS(exact);
    memcpy(exact, buffer_text(input), input->length);
    chosen_target()(exact, input->length);
    free(exact);
}

int main(int argc, char **argv)
{
    HOLDS(argc > 2);
    uint64_t file_count = (uint64_t)argc - 2;
    uint64_t count = file_count + strtoull(argv[1], NULL, 10);
    for (uint64_t i = 0; i < count; i++) {
        buffer input = {0};
        HOLDS(file_read(argv[2 + i % file_count], MAX_INPUT_BYTES, &input, NULL));
        for (uint64_t change = 0; i >= file_count && change <= hash_mix(i, MAX_CHANGES) % MAX_CHANGES;
             change++)
            mutate(&input, hash_mix(i, change), change_bytes);
        run(&input);
        buffer_free(&input);
    }
    printf("%llu inputs\n", (unsigned long long)count);
    return 0;
}
