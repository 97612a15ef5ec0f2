/* One compilation or rendering: its memory, its limits, and its way of failing. Everything is allocated from
 * one arena, so a failure jumps straight out and leaks nothing. */
#ifndef STOKER_CHAT_TEMPLATES_JINJA_RUN_H
#define STOKER_CHAT_TEMPLATES_JINJA_RUN_H

#include <setjmp.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

typedef struct {
    arena *memory;
    stk_error *err;
    jmp_buf exit;
    uint64_t steps;
    uint64_t max_steps;
    int depth;
    int line; /* of the template, or 0 */
} jinja_run;

/* Runs `job` under the limits and the C locale. The caller frees `memory`, whether it fails or not. */
bool jinja_protect(void (*job)(jinja_run *run, void *context), void *context, arena *memory, stk_error *err);
_Noreturn void jinja_fail(jinja_run *run, const char *format, ...) __attribute__((format(printf, 2, 3)));

void *jinja_allocate(jinja_run *run, size_t count, size_t item_bytes) __attribute__((returns_nonnull));
/* Returns the array with room for one item more than its `count`, given that it only ever grew this way. */
void *jinja_grow(jinja_run *run, void *items, size_t count, size_t item_bytes)
    __attribute__((returns_nonnull));
void jinja_spend(jinja_run *run, size_t steps);
/* Counts the work of looking at so many bytes. */
void jinja_spend_bytes(jinja_run *run, size_t bytes);
/* Around anything recursive. Entering costs a step. */
void jinja_enter(jinja_run *run);
void jinja_leave(jinja_run *run);

#endif
