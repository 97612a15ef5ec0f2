/* JSON through jansson. */
#include "base/json.h"

#include <ctype.h>
#include <errno.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"

enum {
    MAX_FILE_BYTES = 256 << 20
};

/* jansson's lexer goes on after an allocation fails: it drops characters, blames the text, or runs off its
 * buffer. So a parse is left at once, and a ledger says what it had built. */
static _Thread_local struct {
    jmp_buf *exit; /* NULL outside a parse */
    void **ledger; /* a block is entered when it is allocated, and again when it is freed */
    size_t entry_count;
    size_t capacity;
    size_t allocation_count;
} parse;
static _Thread_local bool was_starved;

static void *allocate_or_leave(size_t bytes)
{
    bool has_room = !parse.exit || ARRAY_RESERVE(parse.ledger, parse.capacity, 2 * ++parse.allocation_count);
    void *memory = has_room ? malloc(bytes) : NULL;
    was_starved |= !memory;
    if (!parse.exit)
        return memory;
    if (!memory)
        longjmp(*parse.exit, 1);
    parse.ledger[parse.entry_count++] = memory;
    return memory;
}

static void release(void *memory)
{
    if (parse.exit)
        parse.ledger[parse.entry_count++] = memory;
    free(memory);
}

static int addresses_ascending(const void *first, const void *second)
{
    uintptr_t a = (uintptr_t)(*(void *const *)first);
    uintptr_t b = (uintptr_t)(*(void *const *)second);
    return (a > b) - (a < b);
}

/* Those are the blocks whose entries do not pair off. */
static void free_held_blocks(void)
{
    if (!parse.ledger)
        return;
    qsort(parse.ledger, parse.entry_count, sizeof *parse.ledger, addresses_ascending);
    for (size_t i = 0; i < parse.entry_count; i++) {
        if (i + 1 < parse.entry_count && parse.ledger[i] == parse.ledger[i + 1])
            i++;
        else
            free(parse.ledger[i]);
    }
}

static void end_parse(void)
{
    free(parse.ledger);
    memset(&parse, 0, sizeof parse);
}

/* A program that has given jansson an allocator of its own keeps it. The library is linked never to be
 * unloaded, since jansson holds on to ours. */
__attribute__((constructor)) static void watch_allocations(void)
{
    json_malloc_t allocate;
    json_get_alloc_funcs(&allocate, NULL);
    if (allocate == malloc)
        json_set_alloc_funcs(allocate_or_leave, release);
}

bool json_was_starved(void)
{
    bool was = was_starved;
    was_starved = false;
    return was;
}

char *json_text(const json_t *value, size_t flags)
{
    json_was_starved();
    char *text = json_dumps(value, flags);
    if (!json_was_starved())
        return text;
    free(text);
    return NULL;
}

json_t *json_parse(const char *text, size_t length, stk_error *err)
{
    jmp_buf starved;
    if (setjmp(starved)) {
        free_held_blocks();
        end_parse();
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    json_error_t problem;
    parse.exit = &starved;
    json_t *value = json_loadb(text, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
    end_parse();
    if (!value)
        error_set(err, json_error_code(&problem) == json_error_out_of_memory ? STK_NO_MEMORY : STK_INVALID,
                  "invalid JSON at line %d, column %d: %s", problem.line, problem.column, problem.text);
    return value;
}

static size_t string_span(const char *text)
{
    size_t at = 1;
    while (text[at] && text[at] != '"')
        at += text[at] == '\\' && text[at + 1] ? 2 : 1;
    return at + (text[at] == '"');
}

/* Copies one token of `text` to `out` in a form that jansson accepts, and returns its length. */
static size_t standardise_token(const char *text, buffer *out)
{
    if (strncmp(text, "Infinity", strlen("Infinity")) == 0) {
        buffer_append_text(out, "1e308");
        return strlen("Infinity");
    }
    if (strncmp(text, "NaN", strlen("NaN")) == 0) {
        buffer_append_text(out, "null");
        return strlen("NaN");
    }
    bool is_number = isdigit((unsigned char)*text);
    size_t length = *text == '"' ? string_span(text) : is_number ? strspn(text, "0123456789.eE+-") : 1;
    buffer_append(out, text, length);
    if (is_number) {
        char *end;
        errno = 0;
        (void)strtoll(text, &end, 10);
        if (errno == ERANGE && end == text + length)
            buffer_append_text(out, ".0");
    }
    return length;
}

static json_t *parse_as_python(const buffer *text, stk_error *err)
{
    json_t *value = json_parse(buffer_text(text), text->length, NULL);
    if (value)
        return value;
    buffer standard = {0};
    for (size_t at = 0; at < text->length;)
        at += standardise_token(text->data + at, &standard);
    if (standard.failed)
        (void)FAIL_NO_MEMORY(err);
    else
        value = json_parse(buffer_text(&standard), standard.length, err);
    buffer_free(&standard);
    return value;
}

json_t *json_read_object(const char *path, stk_error *err)
{
    static const char lfs_mark[] = "version https://git-lfs";
    buffer text = {0};
    json_t *value = NULL;
    if (file_read_text(path, MAX_FILE_BYTES, &text, err)) {
        if (strncmp(buffer_text(&text), lfs_mark, strlen(lfs_mark)) == 0)
            error_set(err, STK_INVALID, "a git-lfs pointer, not the file itself; run `git lfs pull` there");
        else
            value = parse_as_python(&text, err);
        if (value && !json_is_object(value)) {
            error_set(err, STK_INVALID, "expected a JSON object");
            json_decref(value);
            value = NULL;
        }
        if (!value)
            error_prefix(err, "%s", path);
    }
    buffer_free(&text);
    return value;
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *member = json_object_get(object, key);
    return json_is_null(member) ? NULL : member;
}
