/* A model's paged cache: a pool for each group, and each sequence's tables into them. The step thread's.
 *
 * The device runs steps in order, so a block may be given to a later step while an earlier one that uses it
 * is still in flight. Only taking memory away has to wait. */
#ifndef STOKER_ENGINE_CACHE_KV_CACHE_H
#define STOKER_ENGINE_CACHE_KV_CACHE_H

#include "engine/cache/block_names.h"
#include "engine/cache/block_pool.h"
#include "engine/cache/connector.h"
#include "engine/cache/layout.h"
#include "engine/cache/tile_list.h"
#include "engine/decode/speculation.h"

/* Asks the owner to resize the cache to `size` or more. It may give less, or nothing. */
typedef void cache_grow(void *context, int size);

/* For offload.h. */
typedef struct {
    kv_connector *connector;                                  /* or NULL */
    void *(*locate)(void *context, int group, int32_t block); /* in device memory; NULL with ranks */
    int group_count;                                          /* that are saved: all but a draft model's */
    uint64_t saved_count;
    uint64_t restored_count;
} cache_offload;

typedef struct {
    cache_layout layout;
    int size;
    block_pool pools[MAX_CACHE_GROUPS];
    cache_grow *grow;
    void *context;
    cache_offload offload;
} kv_cache;

enum {
    TRAIL_SNAPSHOTS = 2 /* the next turn may differ from a reply in its last tokens */
};

/* A sequence's part of a recurrent group. A snapshot is its state at the end of a block, which the prefix
 * index finds as it finds the block. Each of these is held, or NO_BLOCK. */
typedef struct {
    int32_t own;
    int32_t origin;     /* the snapshot that its latest step starts from */
    int32_t snapshot;   /* that its latest step writes, and that nobody may start from in that step */
    int snapshot_index; /* of the block that it ends */
    int own_position;   /* the tokens that `own` has seen once the latest step has run; 0 before the first */
    int draft_count;    /* of that step, until its verdict; so many of its first saves are held */
    /* The latest snapshots of its reply, newest first, which it gives up as it makes more. They are not held.
     */
    struct {
        int32_t state;
        uint64_t key;
    } trail[TRAIL_SNAPSHOTS];
    int trail_count;
    state_save saves[MAX_DRAFT_TOKENS + 1];
} held_states;

#define NO_STATES ((held_states){.own = NO_BLOCK, .origin = NO_BLOCK, .snapshot = NO_BLOCK})

/* One sequence's blocks. In group g it holds blocks[g][first[g]] to blocks[g][end[g] - 1]. */
typedef struct {
    int32_t *blocks[MAX_CACHE_GROUPS];
    int first[MAX_CACHE_GROUPS];
    int end[MAX_CACHE_GROUPS];
    bool shares;       /* takes blocks from the prefix index, and adds its own */
    uint64_t root_key; /* only sequences with the same one share */
    tile_list images;  /* the prompt's, borrowed */
    uint64_t *keys;    /* for each block, a hash of all the tokens and tiles up to its end */
    int key_count;
    int indexed_count;
    int mirrored_count; /* positions that the draft model has computed */
    held_states states;
    block_names names;
} cache_tables;

/* Positions from `start` to `end` are about to be computed, of a sequence known up to `known_end`. */
typedef struct {
    int start;
    int end;
    int known_end;
    int draft_count; /* of the last of those positions, which may be taken back */
} cache_span;

/* Any thread. */
bool cache_tables_init(cache_tables *self, const cache_layout *layout, int max_tokens);
void cache_tables_free(cache_tables *self);

void kv_cache_init(kv_cache *self, const cache_layout *layout, cache_grow *grow, void *context);
void kv_cache_free(kv_cache *self);
/* Resizing is kv_cache_reserve, then the device's memory, then kv_cache_resize. */
bool kv_cache_reserve(kv_cache *self, int size);
void kv_cache_resize(kv_cache *self, int size);
void kv_cache_forget(kv_cache *self);

/* The length that kv_cache_match would give. The tables stay empty. */
int kv_cache_peek(const kv_cache *self, cache_tables *tables, const int32_t *tokens, int token_count);
/* Gives empty tables the longest cached prefix of the tokens, and returns its length. */
int kv_cache_match(kv_cache *self, cache_tables *tables, const int32_t *tokens, int token_count);
/* Gives back what has left the windows and takes what the span needs. Takes nothing if some is lacking. */
bool kv_cache_extend(kv_cache *self, cache_tables *tables, cache_span span);
/* With a recurrent group, tells a step whose span has been extended which states it starts from and saves.
 * `known_end` is that of the tokens on the host. */
void kv_cache_plan_states(kv_cache *self, cache_tables *tables, const int32_t *tokens, cache_span span,
                          step_sequence *input);
/* With a recurrent group, each drafted token takes a state. Returns how many of them the sequence can have.
 */
int kv_cache_draft_room(kv_cache *self, int draft_count);
/* After a step with a draft: goes on from the state behind the tokens that stand. */
void kv_cache_accept_draft(kv_cache *self, cache_tables *tables, const int32_t *tokens, int accepted_count);
/* Makes the full blocks of these tokens findable. A step that computes them is queued, or about to be. */
void kv_cache_publish(kv_cache *self, cache_tables *tables, const int32_t *tokens, int token_count);
/* A block is not indexed while its like is. This indexes those whose likes have since been reused. */
void kv_cache_republish(kv_cache *self, cache_tables *tables, const int32_t *tokens);
/* For a cache whose last group is a draft model's. Notes that it has computed so many positions, and then
 * skips the blocks that it has filled for others. */
void kv_cache_mirror(kv_cache *self, cache_tables *tables, int count);
void kv_cache_release(kv_cache *self, cache_tables *tables, const int32_t *tokens);
/* Whether the tables hold a block that a cache of this size lacks. */
bool kv_cache_reaches_past(const kv_cache *self, const cache_tables *tables, int size);

/* The rest is for offload.c and states.c. */

/* Or NO_INDEX. */
int kv_cache_recurrent_group(const kv_cache *self);
/* Of the sequence's block at this index. */
uint64_t kv_cache_key(const kv_cache *self, cache_tables *tables, const int32_t *tokens, int index);

typedef bool block_probe(const void *context, int group, int index);

/* Fills the tables with what the index has, and returns how many blocks can be resumed from. A block that the
 * index lacks counts if `is_elsewhere`, which may be NULL, says so. */
int kv_cache_find_prefix(const kv_cache *self, cache_tables *tables, const int32_t *tokens, int block_count,
                         block_probe *is_elsewhere, const void *context);
/* The first block that a query at `position` reads. */
int kv_cache_first_visible(const kv_cache *self, int group, int position);
/* Whether so many blocks can be taken, once the cache has grown if it may. */
bool kv_cache_make_available(kv_cache *self, int group, int count);
/* The first part of kv_cache_release, which leaves the sequence's last snapshots in the index. */
void kv_cache_release_states(kv_cache *self, cache_tables *tables, const int32_t *tokens);

#endif
