/* A struct and all that it points to, in one block. */
#include "base/pack.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"

enum {
    ALIGNMENT = 8
};

bool pack_allocate(pack *self)
{
    self->block = malloc(self->used);
    self->used = 0;
    return self->block != NULL;
}

void *pack_take(pack *self, size_t bytes)
{
    char *room = self->block ? self->block + self->used : NULL;
    self->used += ROUND_UP(bytes, ALIGNMENT);
    return room;
}

void *pack_copy(pack *self, const void *source, size_t bytes)
{
    void *room = pack_take(self, bytes);
    if (room && bytes > 0)
        memcpy(room, source, bytes);
    return room;
}

const char *pack_text(pack *self, const char *text, size_t length)
{
    char *room = pack_take(self, length + 1);
    if (!room)
        return NULL;
    if (length > 0)
        memcpy(room, text, length);
    room[length] = '\0';
    return room;
}

const char *pack_string(pack *self, const char *text)
{
    return text ? pack_text(self, text, strlen(text)) : NULL;
}

const char *const *pack_strings(pack *self, const char *const *texts, int count)
{
    const char **copies = pack_take(self, (size_t)count * sizeof *copies);
    for (int i = 0; i < count; i++) {
        const char *copy = pack_string(self, texts[i]);
        if (copies)
            copies[i] = copy;
    }
    return copies;
}
