/* Reads /proc and the environment. */
#include "engine/parallel/process.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"

enum {
    LINE_BYTES = 128
};

/* Leaves an empty text if the file cannot be read. */
static void read_line(const char *path, char *line, int size)
{
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, size, file))
        *line = '\0';
    if (file)
        fclose(file);
}

process_mark process_mark_own(void)
{
    process_mark own = {.id = getpid()};
    gethostname(own.host, sizeof own.host - 1);
    for (char *letter = own.host; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
    read_line("/proc/sys/kernel/random/boot_id", own.boot, sizeof own.boot);
    struct stat space;
    if (stat("/proc/self/ns/pid", &space) == 0)
        own.id_space = space.st_ino;
    return own;
}

bool process_same_host(const process_mark *one, const process_mark *other)
{
    return strcmp(one->host, other->host) == 0 && strcmp(one->boot, other->boot) == 0;
}

bool process_is_visible(const process_mark *own, const process_mark *other)
{
    return process_same_host(own, other) && own->id_space == other->id_space;
}

bool process_lives(const process_mark *other)
{
    if (kill(other->id, 0) != 0 && errno == ESRCH)
        return false;
    char path[LINE_BYTES];
    char line[LINE_BYTES];
    snprintf(path, sizeof path, "/proc/%d/stat", other->id);
    read_line(path, line, sizeof line);
    const char *name_end = strrchr(line, ')');
    return !name_end || strncmp(name_end, ") Z", 3) != 0;
}

uint64_t process_resident_bytes(void)
{
    char line[LINE_BYTES];
    read_line("/proc/self/statm", line, sizeof line);
    return strtoull(line + strcspn(line, " "), NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
}

launch_facts process_launch(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *rank = getenv(names[i]);
        if (rank)
            return (launch_facts){.rank = (int)strtol(rank, NULL, 10), .launched = true};
    }
    const char *task_count = getenv("SLURM_STEP_NUM_TASKS");
    return (launch_facts){.unconnected = task_count && strtol(task_count, NULL, 10) > 1};
}
