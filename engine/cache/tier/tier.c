/* Blocks in host memory and on disk. Every block passes through memory, and goes on to the disk as soon as
 * the device has copied it.
 *
 * Copies are made in batches. One batch is open. The one before may be behind a fence; it is settled when
 * the device gets there, and its blocks may then be written, or replaced. */
#include "engine/cache/tier/tier.h"

#include <stdlib.h>
#include <string.h>

#include "engine/cache/tier/disk_store.h"

typedef struct {
    kv_connector interface; /* first */
    backend target;
    connector_wake *wake;
    void *context;
    char *pinned;    /* the memory, beside a GPU */
    region unpinned; /* or else this, whose pages are taken as they are first used */
    host_store memory;
    disk_store *disk; /* or NULL */
    uint64_t open_batch;
    bool open_batch_used;
    fence *copied;
    STAILQ_HEAD(, host_block) unsettled; /* in the order of their saves */
} tier;

static block_presence find(kv_connector *interface, const named_block *named)
{
    const tier *self = (tier *)interface;
    const host_block *block = host_store_find(&self->memory, &named->name);
    if (block && block->state != HOST_BLOCK_READING)
        return BLOCK_READY;
    bool distant = self->disk && disk_store_offers(self->disk, &named->name) &&
                   host_store_could_hold(&self->memory, named->bytes);
    return distant ? BLOCK_DISTANT : BLOCK_ABSENT;
}

static bool fetch(kv_connector *interface, const named_block *named)
{
    tier *self = (tier *)interface;
    if (host_store_find(&self->memory, &named->name))
        return true;
    host_block *block = host_store_add(&self->memory, named);
    if (!block)
        return false;
    block->used = true;
    if (disk_store_read(self->disk, block))
        return true;
    host_store_drop(&self->memory, block);
    return false;
}

static void join_batch(tier *self, host_block *block)
{
    block->batch = self->open_batch;
    self->open_batch_used = true;
}

static void load(kv_connector *interface, const named_block *named, block_place target)
{
    tier *self = (tier *)interface;
    host_block *block = host_store_find(&self->memory, &named->name);
    block->used = true;
    join_batch(self, block);
    self->target.ops->copy_to_device(self->target.dev, target.address, block->data, named->bytes);
}

static void await_settling(tier *self, host_block *block)
{
    block->state = HOST_BLOCK_UNSETTLED;
    STAILQ_INSERT_TAIL(&self->unsettled, block, link);
}

static save_outcome save(kv_connector *interface, const named_block *named, const void *source)
{
    tier *self = (tier *)interface;
    self->open_batch_used = true;
    bool on_disk = self->disk && disk_store_use(self->disk, &named->name, self->open_batch);
    host_block *block = host_store_find(&self->memory, &named->name);
    if (block) {
        block->used = true;
        /* A long sequence's later blocks must not replace its first, without which they are no use. */
        if (!on_disk && block->state == HOST_BLOCK_AT_REST) {
            join_batch(self, block);
            if (self->disk)
                await_settling(self, block);
        }
    }
    if (block || on_disk)
        return SAVE_NEEDLESS;
    block = host_store_add(&self->memory, named);
    if (!block)
        return SAVE_REFUSED;
    join_batch(self, block);
    await_settling(self, block);
    self->target.ops->copy_to_host(self->target.dev, block->data, source, named->bytes);
    return SAVE_QUEUED;
}

static void discard(kv_connector *interface)
{
    tier *self = (tier *)interface;
    for (host_block *block = STAILQ_FIRST(&self->unsettled); block; block = STAILQ_NEXT(block, link))
        host_store_drop(&self->memory, block);
}

static void settle_batch(tier *self)
{
    self->memory.settled_batch++;
    for (host_block *block;
         (block = STAILQ_FIRST(&self->unsettled)) && block->batch <= self->memory.settled_batch;) {
        STAILQ_REMOVE_HEAD(&self->unsettled, link);
        block->state = HOST_BLOCK_AT_REST;
        if (self->disk && block->listed)
            disk_store_write(self->disk, block);
    }
    self->wake(self->context);
}

static bool has_closed_batch(const tier *self)
{
    return self->memory.settled_batch + 1 < self->open_batch;
}

static void close_batch(tier *self)
{
    self->target.ops->fence_record(self->target.dev, self->copied);
    self->open_batch++;
    self->open_batch_used = false;
}

/* Beside steps in flight it only looks at its fence: waiting would take a failure that is theirs to report.
 */
static bool advance(kv_connector *interface, bool waits, stk_error *err)
{
    tier *self = (tier *)interface;
    const backend *target = &self->target;
    if (self->disk)
        disk_store_poll(self->disk, &self->memory);
    if (!waits) {
        if (has_closed_batch(self) && target->ops->fence_reached(target->dev, self->copied))
            settle_batch(self);
        if (!has_closed_batch(self) && self->open_batch_used)
            close_batch(self);
        return true;
    }
    if (self->open_batch_used)
        close_batch(self);
    bool ok = !has_closed_batch(self) || target->ops->fence_wait(target->dev, self->copied, err);
    if (!ok)
        discard(interface);
    while (has_closed_batch(self))
        settle_batch(self);
    return ok;
}

static void forget(kv_connector *interface)
{
    tier *self = (tier *)interface;
    host_store_drop_all(&self->memory);
    if (self->disk)
        disk_store_remove_all(self->disk);
}

static void close_tier(kv_connector *interface)
{
    tier *self = (tier *)interface;
    disk_store_close(self->disk);
    host_store_free(&self->memory);
    self->target.ops->fence_free(self->target.dev, self->copied);
    self->target.ops->host_free(self->target.dev, self->pinned);
    self->target.ops->region_release(self->target.dev, &self->unpinned);
    free(self);
}

static char *take_memory(tier *self, size_t bytes, stk_error *err)
{
    const backend *target = &self->target;
    if (strcmp(target->ops->name, "cpu") != 0)
        return self->pinned = target->ops->host_allocate(target->dev, bytes, err);
    bool taken = target->ops->region_reserve(target->dev, &self->unpinned, bytes, err) &&
                 target->ops->region_resize(target->dev, &self->unpinned, bytes, err);
    return taken ? self->unpinned.base : NULL;
}

static bool open_parts(tier *self, const tier_options *options, stk_error *err)
{
    const backend *target = &self->target;
    char *memory = take_memory(self, options->memory_bytes, err);
    if (!memory)
        return FAIL_WITHIN(err, "--kv-offloading-size");
    host_store_init(&self->memory, memory, options->memory_bytes);
    self->copied = target->ops->fence_create(target->dev, err);
    if (!self->copied || !options->path)
        return self->copied != NULL;
    self->disk = disk_store_open(options->path, options->disk_bytes, options->wake, options->context, err);
    return self->disk || FAIL_WITHIN(err, "--kv-offloading-path");
}

kv_connector *tier_open(const backend *target, const tier_options *options, stk_error *err)
{
    tier *self = malloc(sizeof *self);
    if (!self) {
        (void)FAIL_NO_MEMORY(err);
        return NULL;
    }
    *self = (tier){.interface = {find, fetch, load, save, advance, discard, forget, close_tier},
                   .target = *target,
                   .wake = options->wake,
                   .context = options->context,
                   .open_batch = 1};
    STAILQ_INIT(&self->unsettled);
    if (open_parts(self, options, err))
        return &self->interface;
    close_tier(&self->interface);
    return NULL;
}
