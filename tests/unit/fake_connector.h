/* A connector for the fake model, whose copies run as late as the interface allows: between the steps that
 * they were queued between. At random it refuses saves, moves blocks far away and loses them. */
#ifndef STOKER_TESTS_UNIT_FAKE_CONNECTOR_H
#define STOKER_TESTS_UNIT_FAKE_CONNECTOR_H

#include "engine/cache/connector.h"
#include "tests/unit/fake_model.h"

enum {
    FAKE_STORED_BLOCKS = 512,
    FAKE_QUEUED_COPIES = 8192,
    FAKE_MOST_BLOCK_SIZE = 8,
    FAKE_MOST_BLOCKS = 256
};

typedef struct {
    digest name;
    block_presence presence;
    bool fetching;
    uint64_t rows[FAKE_MOST_BLOCK_SIZE];
} fake_stored_block;

typedef struct {
    uint64_t after_steps;
    fake_stored_block *stored;
    const char *place;
    bool saves;
} fake_copy;

typedef struct {
    kv_connector interface;
    model *fake;
    uint64_t draws;
    fake_stored_block stored[FAKE_STORED_BLOCKS];
    int stored_count;
    fake_copy copies[FAKE_QUEUED_COPIES]; /* a ring */
    uint64_t queued_count;
    uint64_t copied_count;
    uint64_t fetched_count;
} fake_connector;

/* The fake model's rows move as it grows, so these stand in for addresses that do not. */
static char fake_places[MAX_CACHE_GROUPS * FAKE_MOST_BLOCKS];

static void *fake_locate(void *context, int group, int32_t block)
{
    (void)context;
    return &fake_places[group * FAKE_MOST_BLOCKS + block];
}

static fake_stored_block *fake_look_up(fake_connector *self, const named_block *block)
{
    for (int i = 0; i < self->stored_count; i++) {
        if (digest_compare(&self->stored[i].name, &block->name) == 0)
            return &self->stored[i];
    }
    return NULL;
}

static block_presence fake_find(kv_connector *self, const named_block *block)
{
    const fake_stored_block *stored = fake_look_up((fake_connector *)self, block);
    return stored ? stored->presence : BLOCK_ABSENT;
}

static bool fake_fetch(kv_connector *interface, const named_block *block)
{
    fake_connector *self = (fake_connector *)interface;
    fake_require(fake_find(interface, block) == BLOCK_DISTANT);
    bool accepts = hash_mix(1, self->draws++) % 8 > 0;
    fake_look_up(self, block)->fetching |= accepts;
    return accepts;
}

static void fake_queue(fake_connector *self, fake_stored_block *stored, const void *place, bool saves)
{
    fake_require(self->queued_count - self->copied_count < FAKE_QUEUED_COPIES);
    self->copies[self->queued_count++ % FAKE_QUEUED_COPIES] =
        (fake_copy){self->fake->launched, stored, place, saves};
}

static void fake_load(kv_connector *self, const named_block *block, block_place target)
{
    fake_require(fake_find(self, block) == BLOCK_READY);
    fake_queue((fake_connector *)self, fake_look_up((fake_connector *)self, block), target.address, false);
}

static save_outcome fake_save(kv_connector *interface, const named_block *block, const void *source)
{
    fake_connector *self = (fake_connector *)interface;
    fake_stored_block *stored = fake_look_up(self, block);
    if (stored && stored->presence != BLOCK_ABSENT)
        return SAVE_NEEDLESS;
    if (self->stored_count == FAKE_STORED_BLOCKS || hash_mix(2, self->draws++) % 64 == 0)
        return SAVE_REFUSED;
    stored = stored ? stored : &self->stored[self->stored_count++];
    stored->name = block->name;
    stored->presence = BLOCK_READY;
    fake_queue(self, stored, source, true);
    return SAVE_QUEUED;
}

static void fake_connector_init(fake_connector *self, model *fake, uint64_t seed)
{
    self->interface =
        (kv_connector){.find = fake_find, .fetch = fake_fetch, .load = fake_load, .save = fake_save};
    self->fake = fake;
    self->draws = seed << 32;
}

/* Makes the copies that no uncollected step precedes. Call it before each collection, and before a shrink. */
static void fake_connector_copy(fake_connector *self)
{
    for (; self->copied_count < self->queued_count; self->copied_count++) {
        const fake_copy *copy = &self->copies[self->copied_count % FAKE_QUEUED_COPIES];
        if (copy->after_steps > self->fake->collected)
            return;
        int place = (int)(copy->place - fake_places);
        void *rows = model_cache_block(self->fake, place / FAKE_MOST_BLOCKS, place % FAKE_MOST_BLOCKS);
        memcpy(copy->saves ? copy->stored->rows : rows, copy->saves ? rows : copy->stored->rows,
               (size_t)self->fake->options.block_size * sizeof(uint64_t));
    }
}

/* Time passes. */
static void fake_connector_drift(fake_connector *self)
{
    for (fake_stored_block *stored = self->stored; stored < self->stored + self->stored_count; stored++) {
        uint64_t chance = hash_mix(3, self->draws++) % 128;
        if (stored->fetching && chance < 64) {
            stored->presence = chance == 0 ? BLOCK_ABSENT : BLOCK_READY;
            stored->fetching = false;
            self->fetched_count++;
        } else if (stored->presence == BLOCK_READY && chance == 0) {
            stored->presence = BLOCK_DISTANT;
        }
    }
}

#endif
