/* The first rank has the accounts of every replica's cache, so a block is simply looked up there. */
#include "engine/core/replica_connector.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/model/share.h"
#include "engine/parallel/spread.h"

enum {
    MOVES_IN_ORDER = 1024
};

struct replica_connector {
    kv_connector interface; /* first */
    runner *owner;
    bool awaited[MAX_RANKS]; /* by replica */
    const runner *sender;    /* of the moves */
    block_move moves[MOVES_IN_ORDER];
    int move_count;
};

/* All models share a replica's ranks. */
static bool is_at_rest(const stk_engine *engine, int index)
{
    for (const runner *one = engine->runners; one; one = one->next)
        if (one->replica == index && one->steps_in_flight > 0)
            return false;
    return true;
}

typedef struct {
    block_presence presence;
    const runner *holder;
    int32_t block;
} sighting;

static sighting look_for(const replica_connector *self, const named_block *named)
{
    sighting best = {.presence = BLOCK_ABSENT};
    for (const runner *one = self->owner->served->runner; one->only_prefills; one = one->twin) {
        int32_t block = block_pool_find(&one->cache.pools[named->group], named->key, named->tokens);
        if (block != NO_BLOCK && is_at_rest(one->engine, one->replica))
            return (sighting){BLOCK_READY, one, block};
        if (block != NO_BLOCK && (!best.holder || self->awaited[one->replica]))
            best = (sighting){BLOCK_DISTANT, one, block};
    }
    return best;
}

static block_presence find(kv_connector *interface, const named_block *named)
{
    return look_for((replica_connector *)interface, named).presence;
}

static bool fetch(kv_connector *interface, const named_block *named)
{
    replica_connector *self = (replica_connector *)interface;
    sighting found = look_for(self, named);
    if (found.holder)
        replica_connector_await(self, found.holder->replica);
    return true;
}

static void order_moves(replica_connector *self)
{
    if (self->move_count == 0)
        return;
    spread_hand_over(self->sender->weights, self->owner->weights, self->moves, self->move_count);
    self->owner->counters.handed_blocks += (uint64_t)self->move_count;
    self->move_count = 0;
}

static void load(kv_connector *interface, const named_block *named, block_place target)
{
    replica_connector *self = (replica_connector *)interface;
    sighting found = look_for(self, named);
    assert(found.presence == BLOCK_READY && found.holder);
    if (found.holder != self->sender || self->move_count == MOVES_IN_ORDER)
        order_moves(self);
    self->sender = found.holder;
    self->moves[self->move_count++] = (block_move){named->group, found.block, target.number};
}

bool replica_connector_attach(runner *owner)
{
    replica_connector *self = malloc(sizeof *self);
    if (!self)
        return false;
    *self = (replica_connector){.interface = {.find = find, .fetch = fetch, .load = load}, .owner = owner};
    owner->connector = self;
    owner->cache.offload =
        (cache_offload){.connector = &self->interface, .group_count = owner->served->info.group_count};
    return true;
}

void replica_connector_free(replica_connector *self)
{
    free(self);
}

void replica_connector_await(replica_connector *self, int index)
{
    self->awaited[index] = true;
}

/* One that has no weights, or whose requests have been cancelled, may never plan again. */
bool replica_connector_awaits(const stk_engine *engine, int index)
{
    for (const runner *one = engine->runners; one; one = one->next)
        if (one->connector && one->connector->awaited[index] && one->weights &&
            one->scheduler.waiting_count > 0)
            return true;
    return false;
}

void replica_connector_flush(replica_connector *self)
{
    order_moves(self);
    for (const runner *one = self->owner->served->runner; one->only_prefills; one = one->twin)
        if (self->awaited[one->replica] && is_at_rest(one->engine, one->replica))
            self->awaited[one->replica] = false;
}
