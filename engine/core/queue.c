/* Event queues: many producers, one reader, and a descriptor to wait on. */
#include "engine/core/queue.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"

struct stk_queue {
    pthread_mutex_t lock;
    int descriptor;
    int references; /* the reader, and each piece of work that has not ended */
    bool signalled;
    atomic_bool closed;
    event_node *first;
    event_node *last;
    event_node *taken; /* the reader's, without the lock */
    event_node *shown; /* the event that the reader is looking at */
};

static atomic_uint abandonments;

static void free_events(event_node *node)
{
    while (node) {
        event_node *next = node->next;
        free(node);
        node = next;
    }
}

static void release_and_unlock(stk_queue *queue, int count)
{
    queue->references -= count;
    bool unused = queue->references == 0;
    pthread_mutex_unlock(&queue->lock);
    if (!unused)
        return;
    close(queue->descriptor);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

stk_queue *stk_queue_open(stk_error *err)
{
    stk_queue *queue = calloc(1, sizeof *queue);
    if (!queue) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    queue->descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (queue->descriptor < 0) {
        error_set(err, STK_IO, "cannot open an event queue: %s", strerror(errno));
        free(queue);
        return NULL;
    }
    pthread_mutex_init(&queue->lock, NULL);
    queue->references = 1;
    return queue;
}

void stk_queue_close(stk_queue *queue)
{
    if (!queue)
        return;
    free(queue->shown);
    free_events(queue->taken);
    pthread_mutex_lock(&queue->lock);
    event_node *unread = queue->first;
    queue->first = NULL;
    queue->closed = true;
    if (queue->references > 1)
        abandonments++;
    release_and_unlock(queue, 1);
    free_events(unread);
}

int stk_queue_descriptor(const stk_queue *queue)
{
    return queue->descriptor;
}

static void take_events(stk_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->taken = queue->first;
    queue->first = NULL;
    if (!queue->taken && queue->signalled) {
        eventfd_t count;
        eventfd_read(queue->descriptor, &count);
        queue->signalled = false;
    }
    pthread_mutex_unlock(&queue->lock);
}

const stk_event *stk_queue_next(stk_queue *queue, int timeout_ms)
{
    free(queue->shown);
    queue->shown = NULL;
    double deadline = timeout_ms > 0 ? clock_seconds() + timeout_ms * 1e-3 : 0;
    if (!queue->taken)
        take_events(queue);
    while (!queue->taken) {
        int wait_ms = timeout_ms > 0 ? (int)ceil(fmax(0, deadline - clock_seconds()) * 1e3) : timeout_ms;
        if (wait_ms == 0)
            return NULL;
        poll(&(struct pollfd){.fd = queue->descriptor, .events = POLLIN}, 1, wait_ms);
        take_events(queue);
    }
    queue->shown = queue->taken;
    queue->taken = queue->taken->next;
    return &queue->shown->event;
}

unsigned queue_abandonments(void)
{
    return abandonments;
}

bool reporter_open(reporter *self, stk_queue *queue, void *tag, stk_error *err)
{
    *self = (reporter){.queue = queue, .tag = tag, .end = malloc(sizeof(event_node) + STK_ERROR_BYTES)};
    if (!self->end)
        return FAIL_NO_MEMORY(err);
    pthread_mutex_lock(&queue->lock);
    queue->references++;
    pthread_mutex_unlock(&queue->lock);
    return true;
}

void reporter_discard(reporter *self)
{
    if (!self->end)
        return;
    free(self->end);
    self->end = NULL;
    pthread_mutex_lock(&self->queue->lock);
    release_and_unlock(self->queue, 1);
}

bool reporter_is_abandoned(const reporter *self)
{
    return self->queue->closed;
}

void reporter_stamp(const reporter *self, event_node *node, stk_event_kind kind)
{
    node->next = NULL;
    node->queue = self->queue;
    node->event = (stk_event){.kind = kind,
                              .id = self->id,
                              .tag = self->tag,
                              .activity = "",
                              .file = "",
                              .model = "",
                              .prompt_text = "",
                              .reasoning = "",
                              .content = "",
                              .stop_token = -1,
                              .message = ""};
}

event_node *reporter_end(reporter *self, const stk_error *outcome)
{
    event_node *node = self->end;
    self->end = NULL;
    reporter_stamp(self, node, STK_EVENT_END);
    if (outcome) {
        char *message = (char *)(node + 1);
        snprintf(message, STK_ERROR_BYTES, "%s", outcome->message);
        node->event.status = outcome->status;
        node->event.message = message;
    }
    return node;
}

/* Hands over the events from `first` on that are for the same queue, and returns the one after them. */
static event_node *deliver_run(event_node *first)
{
    stk_queue *queue = first->queue;
    event_node *last = first;
    int ended = last->event.kind == STK_EVENT_END;
    while (last->next && last->next->queue == queue) {
        last = last->next;
        ended += last->event.kind == STK_EVENT_END;
    }
    event_node *rest = last->next;
    last->next = NULL;
    pthread_mutex_lock(&queue->lock);
    if (queue->closed) {
        free_events(first);
    } else {
        *(queue->first ? &queue->last->next : &queue->first) = first;
        queue->last = last;
        if (!queue->signalled)
            eventfd_write(queue->descriptor, 1);
        queue->signalled = true;
    }
    release_and_unlock(queue, ended);
    return rest;
}

void event_send(event_node *node)
{
    deliver_run(node);
}

void outbox_add(outbox *self, event_node *node)
{
    *(self->first ? &self->last->next : &self->first) = node;
    self->last = node;
}

void outbox_flush(outbox *self)
{
    while (self->first)
        self->first = deliver_run(self->first);
}
