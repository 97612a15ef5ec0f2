/* The limits of a template, and failing. */
#include "chat_templates/jinja/run.h"

#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <string.h>

enum {
    MAX_STEPS = 50 * 1000 * 1000,
    MAX_DEPTH = 600,
    MAX_MEMORY_MIB = 512,
    BYTES_PER_STEP = 8,
};

static bool attempt(jinja_run *run, void (*job)(jinja_run *run, void *context), void *context)
{
    if (setjmp(run->exit) != 0)
        return false;
    job(run, context);
    return true;
}

bool jinja_protect(void (*job)(jinja_run *run, void *context), void *context, arena *memory, stk_error *err)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return FAIL_NO_MEMORY(err);
    locale_t previous = uselocale(plain);
    memory->limit_bytes = (size_t)MAX_MEMORY_MIB << 20;
    jinja_run run = {.memory = memory, .err = err, .max_steps = MAX_STEPS};
    bool ok = attempt(&run, job, context);
    uselocale(previous);
    freelocale(plain);
    return ok;
}

void jinja_fail(jinja_run *run, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_set_from_list(run->err, STK_INVALID, format, arguments);
    va_end(arguments);
    if (run->line > 0)
        error_prefix(run->err, "line %d", run->line);
    longjmp(run->exit, 1);
}

void *jinja_allocate(jinja_run *run, size_t count, size_t item_bytes)
{
    void *memory = arena_allocate(run->memory, count, item_bytes);
    if (!memory && run->memory->was_starved) {
        (void)FAIL_NO_MEMORY(run->err);
        longjmp(run->exit, 1);
    }
    if (!memory)
        jinja_fail(run, "the template ran out of memory; it may use %d MiB", MAX_MEMORY_MIB);
    return memory;
}

void *jinja_grow(jinja_run *run, void *items, size_t count, size_t item_bytes)
{
    if (items && (count & (count - 1)) != 0)
        return items;
    void *grown = jinja_allocate(run, count > 0 ? 2 * count : 1, item_bytes);
    return items ? memcpy(grown, items, count * item_bytes) : grown;
}

void jinja_spend(jinja_run *run, size_t steps)
{
    if (steps > run->max_steps - run->steps)
        jinja_fail(run, "the template takes more than %" PRIu64 " steps", run->max_steps);
    run->steps += steps;
}

void jinja_spend_bytes(jinja_run *run, size_t bytes)
{
    jinja_spend(run, 1 + bytes / BYTES_PER_STEP);
}

void jinja_enter(jinja_run *run)
{
    if (++run->depth > MAX_DEPTH)
        jinja_fail(run, "the template or its data is nested more than %d deep", MAX_DEPTH);
    jinja_spend(run, 1);
}

void jinja_leave(jinja_run *run)
{
    run->depth--;
}
