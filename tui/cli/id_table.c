/* A hash table in a sparse file. A name is known by its SHA-256. */
#include "tui/cli/id_table.h"

#include <errno.h>
#include <openssl/sha.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    uint8_t mark;
    unsigned char digest[SHA256_DIGEST_LENGTH];
} slot;

static bool fail_on_file(stk_error *err)
{
    return FAIL(err, STK_IO, "cannot use a temporary file: %s", strerror(errno));
}

bool id_table_open(id_table *self, uint64_t most_names, stk_error *err)
{
    *self = (id_table){.file = tmpfile(), .slot_count = 2 * most_names + 1};
    return (self->file && ftruncate(fileno(self->file), (off_t)(self->slot_count * sizeof(slot))) == 0) ||
           fail_on_file(err);
}

void id_table_close(id_table *self)
{
    if (self->file)
        fclose(self->file);
}

bool id_table_exchange(id_table *self, const char *name, size_t length, uint8_t mark, uint8_t *previous,
                       stk_error *err)
{
    slot wanted = {.mark = mark};
    SHA256((const unsigned char *)name, length, wanted.digest);
    uint64_t start;
    memcpy(&start, wanted.digest, sizeof start);
    start %= self->slot_count;
    for (uint64_t tried = 0; tried < self->slot_count; tried++) {
        off_t offset = (off_t)((start + tried) % self->slot_count * sizeof wanted);
        slot found;
        if (pread(fileno(self->file), &found, sizeof found, offset) != sizeof found)
            return fail_on_file(err);
        if (found.mark != 0 && memcmp(found.digest, wanted.digest, sizeof found.digest) != 0)
            continue;
        *previous = found.mark;
        return pwrite(fileno(self->file), &wanted, sizeof wanted, offset) == sizeof wanted ||
               fail_on_file(err);
    }
    return FAIL(err, STK_INVALID, "the input grew while it was being read; run the command again");
}
