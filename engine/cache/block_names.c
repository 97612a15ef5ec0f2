/* The names of a sequence's blocks. */
#include "engine/cache/block_names.h"

#include <stdlib.h>

#include "base/array.h"

static void check_root(block_names *self)
{
    digest root = *self->weights;
    digest_add(&root, self->adapter, self->adapter ? sizeof *self->adapter : 0);
    digest_add(&root, &self->salt, sizeof self->salt);
    if (digest_compare(&root, &self->root) != 0)
        self->count = 0;
    self->root = root;
}

bool block_names_extend(block_names *self, const int32_t *tokens, const tile_list *images, int block_size,
                        int block_count)
{
    if (!ARRAY_RESERVE(self->chain, self->capacity, (size_t)block_count))
        return false;
    check_root(self);
    for (; self->count < block_count; self->count++) {
        int start = self->count * block_size;
        digest link = self->count > 0 ? self->chain[self->count - 1] : self->root;
        digest_add(&link, tokens + start, (size_t)block_size * sizeof *tokens);
        for (int i = tile_list_count_before(images, start);
             i < images->count && images->spans[i].start < start + block_size; i++) {
            digest_add(&link, &images->contents[i], sizeof images->contents[i]);
            digest_add(&link, &images->spans[i].start, sizeof images->spans[i].start);
        }
        self->chain[self->count] = link;
    }
    return true;
}

digest block_names_get(const block_names *self, int group, int index)
{
    digest name = self->chain[index];
    name.bytes[DIGEST_BYTES - 1] ^= (unsigned char)group;
    return name;
}

void block_names_free(block_names *self)
{
    free(self->chain);
}
