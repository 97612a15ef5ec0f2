/* libevent's memory. evhttp reports few of its failures to allocate: it leaves out a header or a chunk's
 * frame, waits for a line that it has, or blames the client. So they are caught where they happen. */
#ifndef STOKER_ENGINE_HTTP_ALLOCATOR_H
#define STOKER_ENGINE_HTTP_ALLOCATOR_H

/* Until allocator_unwatch, each failure on this thread calls `starved`. That runs inside libevent, so it must
 * not call it. */
void allocator_watch(void (*starved)(void *context), void *context);
void allocator_unwatch(void);
/* Fails libevent's next allocation on this thread, without calling `starved`. */
void allocator_refuse_next(void);

#endif
