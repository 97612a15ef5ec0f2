/* Reads the processor, its cores and the memory from /proc and /sys. */
#include "kernels/cpu/host.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/array.h"

enum {
    LINE_BYTES = 256
};

/* Finds the first line that starts with `key`, and gives what follows the key and any colon and blanks. */
static bool read_value(const char *path, const char *key, char value[LINE_BYTES])
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char line[LINE_BYTES];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, key, strlen(key)) == 0;
    fclose(file);
    if (!found)
        return false;
    const char *rest = line + strlen(key);
    rest += strspn(rest, ": \t");
    snprintf(value, LINE_BYTES, "%.*s", (int)strcspn(rest, "\n"), rest);
    return true;
}

/* 0 where there is no number. */
static size_t read_number(const char *path, const char *key)
{
    char value[LINE_BYTES];
    return read_value(path, key, value) ? strtoull(value, NULL, 10) : 0;
}

static int quota_cores(void)
{
    char value[LINE_BYTES];
    if (!read_value("/sys/fs/cgroup/cpu.max", "", value))
        return 0;
    char *rest;
    long quota = strtol(value, &rest, 10);
    long period = strtol(rest, NULL, 10);
    return quota > 0 && period > 0 ? (int)CEIL_DIV(quota, period) : 0;
}

int host_core_count(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return (int)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        char path[LINE_BYTES];
        char siblings[LINE_BYTES];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
        long first_sibling = read_value(path, "", siblings) ? strtol(siblings, NULL, 10) : cpu;
        CPU_SET(first_sibling, &cores);
    }
    int count = MAX(CPU_COUNT(&cores), 1);
    int quota = quota_cores();
    return quota > 0 ? MIN(count, quota) : count;
}

void host_memory(size_t *total_bytes, size_t *free_bytes)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    *total_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * page_bytes;
    *free_bytes = read_number("/proc/meminfo", "MemAvailable") * 1024;
    if (*free_bytes == 0)
        *free_bytes = (size_t)sysconf(_SC_AVPHYS_PAGES) * page_bytes;

    size_t limit = read_number("/sys/fs/cgroup/memory.max", "");
    if (limit == 0 || limit >= *total_bytes)
        return;
    /* Cached files count against the limit too, but they give way. */
    size_t used = read_number("/sys/fs/cgroup/memory.stat", "anon ");
    *total_bytes = limit;
    *free_bytes = MIN(*free_bytes, limit - MIN(used, limit));
}

void host_processor_name(char *name, size_t size)
{
    char value[LINE_BYTES];
    snprintf(name, size, "%s", read_value("/proc/cpuinfo", "model name", value) ? value : "CPU");
}

#ifdef __x86_64__
bool host_grants_amx(void)
{
    enum {
        EXTENDED_FEATURES = 7,
        TILES_AND_BFLOAT16 = 1 << 24 | 1 << 22,
        REQUEST_PERMISSION = 0x1023, /* ARCH_REQ_XCOMP_PERM, since Linux 5.16 */
        TILE_DATA = 18
    };
    unsigned unused;
    unsigned features;
    return __get_cpuid_count(EXTENDED_FEATURES, 0, &unused, &unused, &unused, &features) &&
           (features & TILES_AND_BFLOAT16) == TILES_AND_BFLOAT16 &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif
