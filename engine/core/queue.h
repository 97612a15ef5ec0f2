/* The producers' side of event queues. */
#ifndef STOKER_ENGINE_CORE_QUEUE_H
#define STOKER_ENGINE_CORE_QUEUE_H

#include "base/error.h"
#include "engine/stoker.h"

/* One malloc() block, with what the event points to behind it. */
typedef struct event_node {
    struct event_node *next;
    stk_queue *queue;
    stk_event event;
} event_node;

/* Where one piece of work reports. It keeps the queue alive, and has the END event ready, so that ending
 * cannot fail. It belongs to the thread that has the work. */
typedef struct {
    stk_queue *queue;
    stk_id id;
    void *tag;
    event_node *end; /* NULL once it has ended */
} reporter;

/* Events gathered in order, so that a step wakes each reader once. Start from {0}. */
typedef struct {
    event_node *first;
    event_node *last;
} outbox;

bool reporter_open(reporter *self, stk_queue *queue, void *tag, stk_error *err);
/* For work that was refused before it got an id, and so sends nothing. */
void reporter_discard(reporter *self);
/* Whether the reader has closed the queue. */
bool reporter_is_abandoned(const reporter *self);
/* Fills in what every event has, with empty texts. */
void reporter_stamp(const reporter *self, event_node *node, stk_event_kind kind);
/* The END event, to be sent; a success if `outcome` is NULL. */
event_node *reporter_end(reporter *self, const stk_error *outcome);

/* Changes whenever a queue is closed with work unfinished. */
unsigned queue_abandonments(void);

void event_send(event_node *node);
void outbox_add(outbox *self, event_node *node);
void outbox_flush(outbox *self);

#endif
