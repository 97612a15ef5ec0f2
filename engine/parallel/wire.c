/* Sends never wait: a message stays on a list until MPI has done with it. */
#include "engine/parallel/wire.h"

#include <stdlib.h>
#include <string.h>

enum {
    PIECE_ALIGNMENT = 8
};

struct parcel {
    parcel *next;
    buffer message;
    int open_count;
    mpi_request requests[];
};

static const stk_error no_memory = {STK_NO_MEMORY, "out of host memory"};

bool wire_fail(wire *self, const stk_error *failure)
{
    pthread_mutex_lock(&self->lock);
    if (!self->failed)
        self->failure = *failure;
    self->failed = true;
    pthread_mutex_unlock(&self->lock);
    return false;
}

bool wire_check(wire *self, stk_error *err)
{
    return !self->failed || FAIL(err, self->failure.status, "%s", self->failure.message);
}

bool wire_pause(wire *self, patience *waiting)
{
    sleep_seconds(patience_seconds(waiting));
    return !self->failed;
}

static bool has_ended(wire *self, mpi_request *request)
{
    stk_error problem;
    bool ended = false;
    return self->mpi->test(request, &ended, &problem) ? ended : wire_fail(self, &problem);
}

bool wire_wait(wire *self, mpi_request *request)
{
    patience waiting = {0};
    while (!has_ended(self, request))
        if (!wire_pause(self, &waiting))
            return false;
    return true;
}

/* Adds a parcel unless that is NULL, frees those that have left, and returns whether all have. */
static bool tend_parcels(wire *self, parcel *added)
{
    stk_error problem;
    bool ok = true;
    pthread_mutex_lock(&self->lock);
    if (added) {
        added->next = self->parcels;
        self->parcels = added;
    }
    for (parcel **link = &self->parcels; ok && *link;) {
        parcel *one = *link;
        for (bool ended = true; ok && ended && one->open_count > 0; one->open_count -= ended)
            ok = self->mpi->test(&one->requests[one->open_count - 1], &ended, &problem);
        if (one->open_count > 0) {
            link = &one->next;
            continue;
        }
        *link = one->next;
        buffer_free(&one->message);
        free(one);
    }
    bool emptied = !self->parcels;
    pthread_mutex_unlock(&self->lock);
    return ok ? emptied : wire_fail(self, &problem);
}

void wire_send(wire *self, index_range peers, int tag, buffer *message)
{
    parcel *added = message->failed ? NULL : malloc(sizeof *added + peers.count * sizeof(mpi_request));
    if (!added) {
        buffer_free(message);
        wire_fail(self, &no_memory);
        return;
    }
    *added = (parcel){.message = *message};
    *message = (buffer){0};
    for (int peer = peers.first; peer < peers.first + peers.count; peer++) {
        stk_error problem;
        if (self->mpi->send(0, peer, tag, added->message.data, added->message.length,
                            &added->requests[added->open_count], &problem))
            added->open_count++;
        else
            wire_fail(self, &problem);
    }
    tend_parcels(self, added);
}

void wire_send_bytes(wire *self, int peer, int tag, const void *data, size_t bytes)
{
    buffer message = {0};
    message_put(&message, data, bytes);
    wire_send(self, (index_range){peer, 1}, tag, &message);
}

bool wire_poll(wire *self, int peer, int tag, buffer *message)
{
    stk_error problem;
    bool found = false;
    size_t bytes = 0;
    mpi_request request;
    if (!self->mpi->probe(peer, tag, &found, &bytes, &problem))
        return wire_fail(self, &problem);
    if (!found)
        return false;
    buffer_truncate(message, 0);
    if (!buffer_reserve(message, bytes))
        return wire_fail(self, &no_memory);
    if (!self->mpi->receive(0, peer, tag, message->data, bytes, &request, &problem))
        return wire_fail(self, &problem);
    message->length = bytes;
    if (wire_wait(self, &request))
        return true;
    *message = (buffer){0}; /* MPI may yet write to it */
    return false;
}

bool wire_receive(wire *self, int peer, int tag, buffer *message)
{
    patience waiting = {0};
    while (!wire_poll(self, peer, tag, message))
        if (!wire_pause(self, &waiting))
            return false;
    return true;
}

bool wire_flush(wire *self)
{
    patience waiting = {0};
    while (!tend_parcels(self, NULL))
        if (!wire_pause(self, &waiting))
            return false;
    return true;
}

void message_put(buffer *message, const void *data, size_t bytes)
{
    static const char zeros[PIECE_ALIGNMENT];
    if (bytes == 0)
        return;
    buffer_append(message, data, bytes);
    buffer_append(message, zeros, ROUND_UP(bytes, PIECE_ALIGNMENT) - bytes);
}

void message_put_text(buffer *message, const char *text)
{
    size_t bytes = text ? strlen(text) + 1 : 0;
    MESSAGE_PUT(message, bytes);
    message_put(message, text, bytes);
}

void *message_take(message_reader *self, size_t bytes)
{
    char *piece = self->next;
    self->next += ROUND_UP(bytes, PIECE_ALIGNMENT);
    return piece;
}

const char *message_take_text(message_reader *self)
{
    size_t bytes = MESSAGE_TAKE(self, size_t);
    return bytes ? message_take(self, bytes) : NULL;
}
