/* The tier over the CPU back end: blocks of mixed sizes, bounds, order of replacement and failed steps. */
#include "tests/unit/check.h"

#include <dirent.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/hash.h"
#include "engine/cache/tier/tier.h"

enum {
    PAGE = 4096,
    USUAL_BYTES = PAGE - 256, /* one page as a file */
    MOST_BYTES = 4 * PAGE
};

typedef struct {
    char path[64];
    char blocks_path[PATH_MAX];
    backend target;
    sem_t woken;
    kv_connector *tier;
    bool mixed_sizes;
} rig;

static void wake(void *context)
{
    sem_post(&((rig *)context)->woken);
}

static void close_tier(rig *self)
{
    if (!self->tier)
        return;
    assert_true(self->tier->advance(self->tier, true, NULL));
    self->tier->close(self->tier);
    self->tier = NULL;
}

static void reopen(rig *self, int memory_blocks, int disk_pages)
{
    close_tier(self);
    tier_options options = {(size_t)memory_blocks * USUAL_BYTES, disk_pages ? self->path : NULL,
                            (uint64_t)disk_pages * PAGE, wake, self};
    stk_error err;
    self->tier = tier_open(&self->target, &options, &err);
    require(self->tier, "%s", err.message);
}

static int open_rig(void **state)
{
    rig *self = calloc(1, sizeof *self);
    require(self, "out of memory");
    snprintf(self->path, sizeof self->path, "/tmp/stoker-test-XXXXXX");
    require(mkdtemp(self->path), "no temporary folder");
    assert_true(path_join(self->blocks_path, self->path, "kv-blocks", NULL));
    assert_true(backend_open(&self->target, "cpu", &(device_options){.thread_count = 1}, NULL));
    sem_init(&self->woken, 0, 0);
    *state = self;
    return 0;
}

/* Fails unless forgetting leaves no file. */
static int close_rig(void **state)
{
    rig *self = *state;
    reopen(self, 1, 1);
    self->tier->forget(self->tier);
    close_tier(self);
    backend_close(&self->target);
    bool clean = rmdir(self->blocks_path) == 0 && rmdir(self->path) == 0;
    free(self);
    return clean ? 0 : 1;
}

static named_block make_block(const rig *self, int id, char contents[MOST_BYTES])
{
    named_block block = {.bytes =
                             self->mixed_sizes ? 1 + hash_mix(0, (uint64_t)id) % MOST_BYTES : USUAL_BYTES};
    digest_add(&block.name, &id, sizeof id);
    for (size_t i = 0; i < block.bytes; i++)
        contents[i] = (char)hash_mix((uint64_t)id, i);
    return block;
}

static save_outcome save(rig *self, int id)
{
    char contents[MOST_BYTES];
    named_block block = make_block(self, id, contents);
    return self->tier->save(self->tier, &block, contents);
}

static void settle(rig *self)
{
    assert_true(self->tier->advance(self->tier, true, NULL));
}

/* Whether the tier has the block, whose contents must then be right. */
static bool restores(rig *self, int id)
{
    char expected[MOST_BYTES];
    char loaded[MOST_BYTES];
    named_block block = make_block(self, id, expected);
    block_presence presence;
    while ((presence = self->tier->find(self->tier, &block)) == BLOCK_DISTANT) {
        self->tier->fetch(self->tier, &block);
        settle(self);
        if (self->tier->find(self->tier, &block) == BLOCK_DISTANT)
            sem_wait(&self->woken);
    }
    if (presence == BLOCK_ABSENT)
        return false;
    self->tier->load(self->tier, &block, (block_place){.address = loaded});
    assert_memory_equal(loaded, expected, block.bytes);
    return true;
}

static int stored_pages(const rig *self)
{
    DIR *listing = opendir(self->blocks_path);
    require(listing, "no folder");
    int pages = 0;
    struct stat status;
    for (const struct dirent *item; (item = readdir(listing));) {
        if (fstatat(dirfd(listing), item->d_name, &status, 0) == 0 && S_ISREG(status.st_mode))
            pages += (int)CEIL_DIV(status.st_size, PAGE);
    }
    closedir(listing);
    return pages;
}

static void whatever_comes_back_is_what_was_saved(void **state)
{
    rig *self = *state;
    self->mixed_sizes = true;
    int found_counts[2] = {0};
    for (int turn = 0; turn < 4000; turn++) {
        uint64_t bits = hash_mix(7, (uint64_t)turn);
        if (turn % 500 == 0) {
            close_tier(self);
            assert_true(turn == 0 || stored_pages(self) <= 100);
            reopen(self, 20, 100);
        }
        int id = (int)(bits >> 16 & 63);
        if (bits % 2 == 0)
            save(self, id);
        else
            found_counts[restores(self, id)]++;
        if ((bits >> 8) % 3 == 0)
            assert_true(self->tier->advance(self->tier, false, NULL));
        if (turn % 1300 == 0)
            self->tier->forget(self->tier);
    }
    assert_true(found_counts[false] > 100 && found_counts[true] > 100);
}

static void memory_keeps_what_is_used(void **state)
{
    rig *self = *state;
    reopen(self, 4, 0);
    for (int id = 0; id < 20; id++) {
        assert_int_equal(save(self, id), SAVE_QUEUED);
        assert_true(restores(self, 0));
        settle(self);
    }
    assert_false(restores(self, 1));
    assert_true(restores(self, 19));
}

static void a_sequence_longer_than_the_tier_keeps_its_start(void **state)
{
    rig *self = *state;
    reopen(self, 4, 0);
    for (int round = 0; round < 3; round++) {
        for (int id = 0; id < 4; id++)
            assert_int_equal(save(self, id), round == 0 ? SAVE_QUEUED : SAVE_NEEDLESS);
        assert_int_equal(save(self, 4), SAVE_REFUSED);
        settle(self);
    }
    reopen(self, 8, 3);
    for (int id = 0; id < 8; id++)
        save(self, id);
    reopen(self, 8, 3);
    for (int id = 0; id < 8; id++)
        assert_int_equal(restores(self, id), id < 3);
}

static void the_disk_keeps_what_is_used(void **state)
{
    rig *self = *state;
    reopen(self, 20, 3);
    for (int id = 0; id < 10; id++) {
        save(self, id);
        save(self, 0);
        settle(self);
    }
    reopen(self, 1, 3);
    for (int id = 0; id < 10; id++)
        assert_int_equal(restores(self, id), id == 0 || id >= 8);
    reopen(self, 1, 2);
    close_tier(self);
    assert_int_equal(stored_pages(self), 2);
}

static void what_a_failed_step_wrote_is_not_kept(void **state)
{
    rig *self = *state;
    reopen(self, 4, 4);
    save(self, 0);
    settle(self);
    save(self, 1);
    assert_true(self->tier->advance(self->tier, false, NULL));
    save(self, 2);
    self->tier->discard(self->tier);
    for (int round = 0; round < 2; round++) {
        for (int id = 0; id < 3; id++)
            assert_int_equal(restores(self, id), id == 0);
        reopen(self, 4, 4);
    }
}

#define TIER_TEST(name) cmocka_unit_test_setup_teardown(name, open_rig, close_rig)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TIER_TEST(whatever_comes_back_is_what_was_saved),
        TIER_TEST(memory_keeps_what_is_used),
        TIER_TEST(a_sequence_longer_than_the_tier_keeps_its_start),
        TIER_TEST(the_disk_keeps_what_is_used),
        TIER_TEST(what_a_failed_step_wrote_is_not_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
