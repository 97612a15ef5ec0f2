/* Messages between ranks, and the one failure that ends them all. Any thread, but only one at a time reads a
 * peer's messages of a tag, which come in the order that they were sent. Every wait ends with the failure. */
#ifndef STOKER_ENGINE_PARALLEL_WIRE_H
#define STOKER_ENGINE_PARALLEL_WIRE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/buffer.h"
#include "engine/model/share.h"
#include "engine/parallel/mpi/table.h"
#include "engine/parallel/patience.h"

enum {
    TAG_GREETING,
    TAG_CALL, /* this and the next are the watch's */
    TAG_REPORT,
    TAG_ORDER,
    TAG_LOADER_ANSWER, /* to an order from that thread */
    TAG_STEPPER_ANSWER,
    TAG_STEPS /* and from here, one for each model's results */
};

typedef struct parcel parcel;

typedef struct {
    const mpi_table *mpi;
    int rank;
    int rank_count;
    atomic_bool failed;
    pthread_mutex_t lock; /* for the rest */
    stk_error failure;
    parcel *parcels; /* on their way out */
} wire;

/* Only the first failure is kept. Gives false. */
bool wire_fail(wire *self, const stk_error *failure);
/* False, with the failure, if there has been one. */
bool wire_check(wire *self, stk_error *err);
/* One pause of a wait. False if there is no use in looking again. */
bool wire_pause(wire *self, patience *waiting);
bool wire_wait(wire *self, mpi_request *request);

/* Takes the message over, and returns at once. */
void wire_send(wire *self, index_range peers, int tag, buffer *message);
/* The same for a copy of one struct. */
void wire_send_bytes(wire *self, int peer, int tag, const void *data, size_t bytes);
/* Whether a message was there to replace the buffer's contents. */
bool wire_poll(wire *self, int peer, int tag, buffer *message);
bool wire_receive(wire *self, int peer, int tag, buffer *message);
/* Waits until all that was sent has left. */
bool wire_flush(wire *self);

/* A message is a series of pieces, each aligned for any of our types. All ranks run the same build, so
 * structs travel as they are. */
void message_put(buffer *message, const void *data, size_t bytes);
void message_put_text(buffer *message, const char *text); /* or NULL */
#define MESSAGE_PUT(message, value) message_put(message, &(value), sizeof(value))

typedef struct {
    char *next;
} message_reader;

/* These point into the message. */
void *message_take(message_reader *self, size_t bytes);
const char *message_take_text(message_reader *self);
#define MESSAGE_TAKE(reader, type) (*(type *)message_take(reader, sizeof(type)))

#endif
