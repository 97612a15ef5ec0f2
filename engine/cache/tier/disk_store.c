/* Blocks in a folder. A file's date is its block's last use, which carries the order over a restart. */
#include "engine/cache/tier/disk_store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/user_folder.h"
#include "engine/cache/tier/block_file.h"
#include "engine/cache/tier/disk_worker.h"

#define OWN_FOLDER "kv-blocks"

enum {
    PAGE_BYTES = 4096, /* a file takes a multiple of this */
    REDATE_SECONDS = 60,
    WARNING_SECONDS = 60
};

typedef struct disk_block {
    digest name; /* first, as the key of the index */
    uint64_t bytes;
    uint64_t batch; /* the latest that used it */
    struct timespec date;
    TAILQ_ENTRY(disk_block) link;
} disk_block;

struct disk_store {
    char path[PATH_MAX];
    DIR *folder;
    disk_worker *worker;
    uint64_t limit_bytes;
    uint64_t used_bytes;
    void *index;
    TAILQ_HEAD(, disk_block) blocks; /* the least recently used first */
    double warning_times[2];         /* before which no further failure of a read, or a write, is logged */
};

static disk_block *find(const disk_store *self, const digest *name)
{
    disk_block **found = tfind(name, &self->index, digest_compare);
    return found ? *found : NULL;
}

static bool add(disk_store *self, const disk_block *added)
{
    disk_block *block = malloc(sizeof *block);
    if (!block || !tsearch(memcpy(block, added, sizeof *block), &self->index, digest_compare)) {
        free(block);
        return false;
    }
    TAILQ_INSERT_TAIL(&self->blocks, block, link);
    self->used_bytes += block->bytes;
    return true;
}

/* With its file. Accepts NULL. */
static void remove_block(disk_store *self, disk_block *block)
{
    if (!block)
        return;
    disk_worker_add(self->worker, DISK_REMOVE, &block->name, NULL);
    tdelete(block, &self->index, digest_compare);
    TAILQ_REMOVE(&self->blocks, block, link);
    self->used_bytes -= block->bytes;
    free(block);
}

/* Removes the oldest block, unless this batch or a later one has used it. */
static bool remove_oldest(disk_store *self, uint64_t batch)
{
    disk_block *oldest = TAILQ_FIRST(&self->blocks);
    bool removable = oldest && oldest->batch < batch;
    if (removable)
        remove_block(self, oldest);
    return removable;
}

static bool open_folder(disk_store *self, const char *path, stk_error *err)
{
    char parent[PATH_MAX];
    if (!user_path_expand(parent, path, err) || !path_join(self->path, parent, OWN_FOLDER, err) ||
        !folder_create(self->path, S_IRWXU, err))
        return false;
    self->folder = opendir(self->path);
    struct stat status;
    if (!self->folder || fstat(dirfd(self->folder), &status) != 0)
        return FAIL(err, STK_IO, "cannot open %s: %s", self->path, strerror(errno));
    if (status.st_uid != geteuid())
        return FAIL(err, STK_INVALID, "%s belongs to another user", self->path);
    return fchmod(dirfd(self->folder), S_IRWXU) == 0 ||
           FAIL(err, STK_IO, "cannot make %s private: %s", self->path, strerror(errno));
}

static int compare_dates(const void *left, const void *right)
{
    const struct timespec *one = &((const disk_block *)left)->date;
    const struct timespec *other = &((const disk_block *)right)->date;
    if (one->tv_sec != other->tv_sec)
        return one->tv_sec < other->tv_sec ? -1 : 1;
    return (int)(one->tv_nsec - other->tv_nsec);
}

static bool list_files(disk_store *self, stk_error *err)
{
    disk_block *found = NULL;
    size_t count = 0;
    size_t capacity = 0;
    bool ok = true;
    for (const struct dirent *item; ok && (item = readdir(self->folder));) {
        struct stat status;
        digest name;
        if (!block_file_parse_name(item->d_name, &name) ||
            fstatat(dirfd(self->folder), item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        ok = ARRAY_RESERVE(found, capacity, count + 1);
        if (ok)
            found[count++] = (disk_block){.name = name,
                                          .bytes = ROUND_UP((uint64_t)status.st_size, PAGE_BYTES),
                                          .date = status.st_mtim};
    }
    if (found)
        qsort(found, count, sizeof *found, compare_dates);
    for (size_t i = 0; ok && i < count; i++)
        ok = find(self, &found[i].name) || add(self, &found[i]);
    free(found);
    return ok || FAIL_NO_MEMORY(err);
}

disk_store *disk_store_open(const char *path, uint64_t limit_bytes, connector_wake *wake, void *context,
                            stk_error *err)
{
    disk_store *self = calloc(1, sizeof *self);
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    self->limit_bytes = limit_bytes;
    TAILQ_INIT(&self->blocks);
    if (open_folder(self, path, err) && list_files(self, err))
        self->worker = disk_worker_start(dirfd(self->folder), wake, context, err);
    if (!self->worker) {
        disk_store_close(self);
        return NULL;
    }
    while (self->used_bytes > limit_bytes)
        remove_oldest(self, UINT64_MAX);
    return self;
}

void disk_store_close(disk_store *self)
{
    if (!self)
        return;
    disk_worker_stop(self->worker);
    tdestroy(self->index, free);
    if (self->folder)
        closedir(self->folder);
    free(self);
}

bool disk_store_offers(const disk_store *self, const digest *name)
{
    return find(self, name) && !disk_worker_is_stuck(self->worker);
}

bool disk_store_use(disk_store *self, const digest *name, uint64_t batch)
{
    disk_block *block = find(self, name);
    if (!block)
        return false;
    block->batch = MAX(block->batch, batch);
    TAILQ_REMOVE(&self->blocks, block, link);
    TAILQ_INSERT_TAIL(&self->blocks, block, link);
    time_t now = time(NULL);
    if (now > block->date.tv_sec + REDATE_SECONDS && disk_worker_add(self->worker, DISK_TOUCH, name, NULL))
        block->date.tv_sec = now;
    return true;
}

bool disk_store_read(disk_store *self, host_block *block)
{
    if (!disk_worker_add(self->worker, DISK_READ, &block->named.name, block))
        return false;
    block->state = HOST_BLOCK_READING;
    return true;
}

void disk_store_write(disk_store *self, host_block *block)
{
    disk_block added = {.name = block->named.name,
                        .bytes = ROUND_UP(BLOCK_FILE_HEADER_BYTES + block->named.bytes, PAGE_BYTES),
                        .batch = block->batch,
                        .date.tv_sec = time(NULL)};
    if (added.bytes > self->limit_bytes || find(self, &added.name))
        return;
    while (self->used_bytes + added.bytes > self->limit_bytes) {
        if (!remove_oldest(self, block->batch))
            return;
    }
    if (!add(self, &added))
        return;
    if (disk_worker_add(self->worker, DISK_WRITE, &added.name, block))
        block->state = HOST_BLOCK_WRITING;
    else
        remove_block(self, find(self, &added.name));
}

static void warn(disk_store *self, const disk_job *job)
{
    bool reads = job->action == DISK_READ;
    double now = clock_seconds();
    if (job->outcome.status == STK_NOT_FOUND || now < self->warning_times[reads])
        return; /* a missing file is one that the user or another process has removed */
    self->warning_times[reads] = now + WARNING_SECONDS;
    log_line(LOG_LEVEL_WARNING, "%s: %s; %s", self->path, job->outcome.message,
             reads ? "it is removed, and its tokens are computed again"
                   : "some blocks are kept only in memory");
}

void disk_store_poll(disk_store *self, host_store *memory)
{
    for (disk_job *job; (job = disk_worker_take(self->worker)); free(job)) {
        job->block->state = HOST_BLOCK_AT_REST;
        if (job->outcome.status == STK_OK)
            continue;
        warn(self, job);
        remove_block(self, find(self, &job->name));
        if (job->action == DISK_READ)
            host_store_drop(memory, job->block);
        else if (job->outcome.status == STK_NO_MEMORY)
            remove_oldest(self, job->block->batch); /* so that the next one has room */
    }
}

void disk_store_remove_all(disk_store *self)
{
    while (remove_oldest(self, UINT64_MAX))
        ;
}
