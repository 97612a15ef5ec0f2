/* For LD_PRELOAD: makes allocations fail. $STARVE names a file that holds two 64-bit counts, so a test can
 * set them at any time. Each allocation by the program's own code or by libevent lowers the first. The one
 * that takes it to zero fails, and is the first of as many failures as the second says. */
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* glibc's own, under names that C may use. */
void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *memory, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

enum {
    MAX_SEGMENTS = 8
};

static struct {
    atomic_llong countdown;
    atomic_llong failure_count;
} * plan;
static struct {
    uintptr_t start;
    uintptr_t bytes;
} code[MAX_SEGMENTS];
static int code_count;

/* The program is the first object. */
static int find_code(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    (void)context;
    if (code_count > 0 && !strstr(object->dlpi_name, "/libevent"))
        return 0;
    for (int i = 0; i < object->dlpi_phnum && code_count < MAX_SEGMENTS; i++) {
        if (object->dlpi_phdr[i].p_type == PT_LOAD && object->dlpi_phdr[i].p_flags & PF_X) {
            code[code_count].start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
            code[code_count++].bytes = object->dlpi_phdr[i].p_memsz;
        }
    }
    return 0;
}

__attribute__((constructor)) static void map_plan(void)
{
    const char *path = getenv("STARVE");
    int file = path ? open(path, O_RDWR) : -1;
    void *mapped = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED)
        abort();
    close(file);
    plan = mapped;
    dl_iterate_phdr(find_code, NULL);
}

static bool fails(const void *caller)
{
    bool counts = false;
    for (int i = 0; i < code_count; i++)
        counts |= (uintptr_t)caller - code[i].start < code[i].bytes;
    if (!counts)
        return false;
    long long left = atomic_fetch_sub(&plan->countdown, 1) - 1;
    if (left > 0 || -left >= plan->failure_count)
        return false;
    errno = ENOMEM;
    return true;
}

EXPORTED void *malloc(size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : real_malloc(size);
}

EXPORTED void *calloc(size_t nmemb, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : real_calloc(nmemb, size);
}

EXPORTED void *realloc(void *ptr, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : real_realloc(ptr, size);
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : real_memalign(alignment, size);
}
