/* The real scheduler and cache under the fake model, on one thread, with everything drawn from a seed:
 * arrivals, shared prefixes, images, pooling, priorities, early stops, cancels, shrinking pools, offloading
 * and late completions. */
#include "tests/unit/check.h"

#include "engine/core/scheduler.h"
#include "engine/decode/sampler.h"
#include "tests/unit/fake_connector.h"

enum {
    SEEDS = 600,
    JOBS = 40,
    CONTEXT = 72,
    STEMS = 3,
    MOST_TILE_TOKENS = 9,
    MOST_TURNS = 100000,
    MOST_POOL_BLOCKS = 256
};

typedef struct {
    sequence sequence;
    tile_list images;
    float pooled[FAKE_WIDTH]; /* the mean so far */
    bool scores;
    int scored_count;
    float logprobs[CONTEXT];
    bool ended;
    bool cancelled;
} job;

typedef struct {
    uint64_t preemptions;
    uint64_t hit_tokens;
    uint64_t slid_tables;
    uint64_t shared_blocks;
    uint64_t finished;
    uint64_t pooled;
    uint64_t encoded_tiles;
    uint64_t reused_tiles;
    uint64_t chunks_inside_tiles;
    uint64_t restored_blocks;
    uint64_t fetched_blocks;
    uint64_t full_pipelines;
} coverage;

typedef struct {
    uint64_t seed;
    uint64_t draws;
    model *fake;
    fake_connector connector;
    kv_cache cache;
    scheduler scheduler;
    step_plan plans[FAKE_MOST_STAGES];
    uint64_t launched;
    uint64_t collected;
    job jobs[JOBS];
    int job_count;
    int ended_count;
    coverage *seen;
} world;

static int draw(world *self, int bound)
{
    return (int)(hash_mix(self->seed, self->draws++) % (uint64_t)bound);
}

static void resize(world *self, int size)
{
    const cache_layout *layout = &self->cache.layout;
    assert_true(kv_cache_reserve(&self->cache, size));
    for (int group = 0; group < layout->group_count; group++)
        assert_true(model_resize_cache(self->fake, group, cache_layout_blocks(layout, group, size), NULL));
    kv_cache_resize(&self->cache, size);
}

static void grow_sometimes(void *context, int size)
{
    world *self = context;
    if (draw(self, 4) > 0)
        resize(self, size);
}

static void open_world(world *self)
{
    static const char *const window_sets[] = {"[0]", "[0, 5]", "[9]", "[3, 0, 16]", "[1, 8]"};
    model_options options = {.block_size = 1 << draw(self, 4), .max_sequences = 1 + draw(self, 8)};
    options.max_batch_tokens = options.max_sequences + draw(self, 40);
    json_t *config = json_pack("{so si si}", "windows",
                               json_loads(window_sets[draw(self, COUNT_OF(window_sets))], 0, NULL), "context",
                               CONTEXT, "block_bytes", 1);
    if (draw(self, 2) == 0) {
        json_object_set_new(config, "encoded_tokens", json_integer(1 + draw(self, 2 * MOST_TILE_TOKENS)));
        json_object_set_new(config, "both_ways", json_boolean(draw(self, 2)));
    }
    if (draw(self, 5) == 0)
        json_object_set_new(config, "pooling", json_integer(POOLING_MEAN));
    self->fake = model_create(NULL, config, &options, NULL);
    json_decref(config);
    const model_info *info = model_describe(self->fake);
    cache_layout layout = cache_layout_choose(info, &options, SIZE_MAX, CONTEXT + draw(self, 2 * CONTEXT));
    kv_cache_init(&self->cache, &layout, grow_sometimes, self);
    fake_connector_init(&self->connector, self->fake, self->seed);
    if (self->seed % 3 == 0)
        self->cache.offload = (cache_offload){.connector = &self->connector.interface,
                                              .locate = fake_locate,
                                              .group_count = layout.group_count};
    if (self->seed % 3 == 1 && self->seed % 2 == 0)
        self->fake->stage_count = 2 + draw(self, FAKE_MOST_STAGES - 1);
    scheduler_limits limits = {options.max_sequences,
                               options.max_batch_tokens,
                               info->max_output_rows,
                               info->vision.max_encoded_tokens,
                               MOST_TILE_TOKENS + draw(self, 4 * MOST_TILE_TOKENS),
                               self->fake->stage_count};
    assert_true(scheduler_init(&self->scheduler, &self->cache, limits));
    for (int i = 0; i < FAKE_MOST_STAGES; i++)
        assert_true(step_plan_init(&self->plans[i], options.max_sequences));
}

/* Prompts with the same stem have tiles in the same places, which mostly show the same. */
static void add_tiles(world *self, job *added, uint64_t stem)
{
    const scheduler_limits *limits = &self->scheduler.limits;
    tile_list *images = &added->images;
    images->indivisible = model_describe(self->fake)->vision.attends_both_ways;
    int most_tokens = images->indivisible ? MIN(MOST_TILE_TOKENS, MIN(limits->max_tokens, limits->max_rows))
                                          : MOST_TILE_TOKENS;
    for (int start = 0; limits->max_encoded_tokens > 0;) {
        uint64_t bits = hash_mix(stem, (uint64_t)start);
        image_tile tile = {.token_count = 1 + (int)(bits % (uint64_t)most_tokens)};
        start += (int)(bits >> 8 & 7);
        if (start + tile.token_count > added->sequence.prompt_count || draw(self, 8) == 0)
            break;
        assert_true(image_allocate(&tile.picture, 1, 1, NULL));
        tile.picture.pixels[0] = draw(self, 8) == 0;
        digest content = {{tile.picture.pixels[0], (unsigned char)tile.token_count}};
        assert_true(tile_list_add(images, &tile, hash_mix(content.bytes[0], content.bytes[1]), &content));
        images->spans[images->count - 1].start = start;
        start += tile.token_count;
    }
    added->sequence.tables.images = *images;
}

static bool pools(const world *self)
{
    return model_describe(self->fake)->task != MODEL_GENERATES;
}

/* A prompt begins as one of a few stems, or as an earlier job's prompt and reply. */
static void add_job(world *self)
{
    int32_t tokens[CONTEXT];
    int count = 1 + draw(self, CONTEXT - 1);
    int common = draw(self, count + 1);
    uint64_t stem = (uint64_t)draw(self, STEMS);
    for (int i = 0; i < count; i++)
        tokens[i] = i < common ? (int32_t)(hash_mix(stem, (uint64_t)i) % FAKE_VOCABULARY) : draw(self, 3);
    if (self->job_count > 0 && draw(self, 3) == 0) {
        const sequence *earlier = &self->jobs[draw(self, self->job_count)].sequence;
        memcpy(tokens, earlier->tokens, (size_t)MIN(count, earlier->known_count) * sizeof *tokens);
    }
    job *added = &self->jobs[self->job_count];
    int reply_count = pools(self) ? 1 : 1 + draw(self, CONTEXT - count);
    assert_true(sequence_init(&added->sequence, &self->cache.layout, tokens, count, count + reply_count));
    added->scores = !pools(self) && draw(self, 5) == 0;
    if (added->scores || pools(self))
        added->sequence.next_output = 0;
    added->sequence.rows = pools(self) ? ROW_PER_CHUNK : ROW_PER_TOKEN;
    add_tiles(self, added, stem);
    added->sequence.priority = draw(self, 4) == 0 ? -draw(self, 3) : 0;
    added->sequence.arrival = (uint64_t)self->job_count++;
    added->sequence.tables.shares = draw(self, 8) > 0;
    added->sequence.tables.root_key = draw(self, 8) == 0;
    static const digest weights;
    added->sequence.tables.names =
        (block_names){.weights = &weights, .salt = {{(unsigned char)added->sequence.tables.root_key}}};
    assert_true(scheduler_add(&self->scheduler, &added->sequence));
}

static void end_job(world *self, job *ending)
{
    scheduler_remove(&self->scheduler, &ending->sequence);
    ending->ended = true;
    self->ended_count++;
}

static void collect_pooled(world *self, const step_plan *plan)
{
    const float *row = model_pooled_rows(self->fake);
    for (int i = 0; i < plan->count; row += FAKE_WIDTH * plan->inputs[i++].output_count) {
        const step_sequence *chunk = &plan->inputs[i];
        job *owner = (job *)plan->entries[i].source;
        if (owner->ended || chunk->output_count == 0)
            continue;
        for (int k = 0; k < FAKE_WIDTH; k++)
            owner->pooled[k] += row[k] * (float)chunk->token_count / (float)owner->sequence.prompt_count;
        if (chunk->computed_count + chunk->token_count == owner->sequence.prompt_count)
            end_job(self, owner);
    }
}

static void collect(world *self)
{
    const step_plan *plan = &self->plans[self->collected++ % FAKE_MOST_STAGES];
    const sample_result *result = NULL;
    fake_connector_copy(&self->connector);
    require(model_collect(self->fake, &result, NULL), "the step failed");
    if (pools(self)) {
        collect_pooled(self, plan);
        return;
    }
    for (int i = 0; i < plan->count; i++) {
        job *owner = (job *)plan->entries[i].source;
        for (int k = 0; k < plan->inputs[i].output_count; k++, result++) {
            int position = plan->entries[i].first_output + k;
            if (owner->ended)
                continue;
            if (position + 1 < owner->sequence.prompt_count) {
                assert_int_equal(position, owner->scored_count);
                owner->logprobs[owner->scored_count++] = result->logprob;
                continue;
            }
            assert_int_equal(position + 1, owner->sequence.known_count);
            sequence_resolve(&owner->sequence, result->token);
            if (result->token < 3 || owner->sequence.known_count == owner->sequence.max_count)
                end_job(self, owner);
        }
    }
}

static bool launch(world *self)
{
    step_plan *plan = &self->plans[self->launched % FAKE_MOST_STAGES];
    scheduler_plan(&self->scheduler, plan);
    if (plan->count == 0)
        return false;
    sample_row rows[FAKE_MAX_SEQUENCES + FAKE_SPARE_ROWS];
    step_sampling sampling = {.rows = rows};
    const encoder_cache *features = &self->scheduler.features;
    assert_true(features->row_count <= features->row_limit);
    assert_true(model_resize_features(self->fake, features->row_count, NULL));
    assert_true(model_encode(self->fake, features->queue, features->queue_count, NULL));
    assert_true(model_forward(self->fake, plan->inputs, plan->count, NULL));
    for (int i = 0; !pools(self) && i < plan->count; i++) {
        const sequence *source = plan->entries[i].source;
        for (int k = 0; k < plan->inputs[i].output_count; k++) {
            int next = plan->entries[i].first_output + k + 1;
            sample_row *row = &rows[sampling.row_count++];
            *row = sampler_scoring_row(next < source->prompt_count ? source->tokens[next] : NO_INDEX, 0);
            row->slot = next < source->prompt_count ? NO_INDEX : source->slot;
        }
    }
    assert_true(model_sample(self->fake, &sampling, NULL));
    self->launched++;
    return true;
}

static void check_group(world *self, int group)
{
    const block_pool *pool = &self->cache.pools[group];
    int references[MOST_POOL_BLOCKS] = {0};
    int counts[STK_BLOCK_STATES] = {0};
    require(pool->count <= MOST_POOL_BLOCKS, "the pool has %d blocks", pool->count);
    for (int i = 0; i < self->job_count; i++) {
        const sequence *item = &self->jobs[i].sequence;
        self->seen->slid_tables += item->tables.first[group] > 0;
        for (int index = item->tables.first[group]; index < item->tables.end[group]; index++) {
            require(item->state == SEQUENCE_RUNNING, "seed %lu: a block is held out of turn", self->seed);
            references[item->tables.blocks[group][index]]++;
        }
    }
    for (int block = 0; block < pool->count; block++) {
        require(pool->blocks[block].references == references[block], "seed %lu: a count is off", self->seed);
        counts[block_pool_state(pool, block)]++;
    }
    assert_memory_equal(counts, pool->counts, sizeof counts);
    self->seen->shared_blocks += (uint64_t)counts[STK_BLOCK_SHARED];
}

static void check_features(world *self)
{
    const encoder_cache *features = &self->scheduler.features;
    int unexplained_count = 0;
    for (int i = 0, row = 0; i < features->entry_count; i++) {
        assert_true(features->entries[i].first_row >= row);
        row = features->entries[i].first_row + features->entries[i].row_count;
        unexplained_count += features->entries[i].references;
    }
    for (int i = 0; i < self->scheduler.running_count; i++) {
        const sequence *item = self->scheduler.running[i];
        const tile_hold *hold = &item->held_tiles;
        unexplained_count -= hold->end - hold->first;
        self->seen->chunks_inside_tiles +=
            hold->first < hold->end &&
            image_span_end(&item->tables.images.spans[hold->end - 1]) > item->computed_count;
    }
    assert_int_equal(unexplained_count, 0);
}

static void check_invariants(world *self)
{
    const scheduler *queue = &self->scheduler;
    uint64_t slots = 0;
    for (int i = 0; i < queue->limits.max_sequences; i++)
        slots |= 1ULL << (i < queue->running_count ? queue->running[i]->slot : queue->free_slots[i]);
    assert_int_equal(slots, (1ULL << queue->limits.max_sequences) - 1);
    for (int i = 1; i < queue->running_count; i++)
        assert_true(queue->running[i - 1]->priority <= queue->running[i]->priority);
    int preempted = 0;
    for (int i = 0; i < queue->waiting_count; i++) {
        const sequence *first = queue->waiting[0];
        const sequence *other = queue->waiting[i];
        assert_true(first->priority < other->priority ||
                    (first->priority == other->priority && first->arrival <= other->arrival));
        preempted += other->has_run;
    }
    assert_int_equal(preempted, queue->preempted_count);
    for (int group = 0; group < self->cache.layout.group_count; group++)
        check_group(self, group);
    check_features(self);
}

static void disturb(world *self)
{
    fake_connector_drift(&self->connector);
    if (self->job_count < JOBS && draw(self, 4) == 0)
        add_job(self);
    job *victim = self->job_count > 0 ? &self->jobs[draw(self, self->job_count)] : NULL;
    if (victim && !victim->ended && draw(self, 40) == 0) {
        victim->cancelled = true;
        end_job(self, victim);
    }
    if (draw(self, 300) == 0)
        scheduler_forget(&self->scheduler);
    if (draw(self, 100) == 0) {
        while (self->collected < self->launched)
            collect(self);
        int size = draw(self, self->cache.size + 1);
        scheduler_vacate(&self->scheduler, size);
        fake_connector_copy(&self->connector);
        resize(self, size);
    }
}

static void check_job(const world *self, const job *done)
{
    const sequence *item = &done->sequence;
    uint64_t states[CONTEXT] = {0};
    fake_reference_with(model_describe(self->fake), item->tokens, item->known_count, &done->images, states);
    if (pools(self) && !done->cancelled) {
        float expected[FAKE_WIDTH];
        fake_pool(states, item->prompt_count, expected);
        for (int i = 0; i < FAKE_WIDTH; i++)
            assert_float_equal(done->pooled[i], expected[i], 1e-5);
        self->seen->pooled++;
    }
    for (int position = item->prompt_count; position < item->known_count; position++)
        require(item->tokens[position] == (int32_t)(states[position - 1] % FAKE_VOCABULARY),
                "seed %lu: job %lu has a wrong token at %d", self->seed, item->arrival, position);
    for (int position = 0; position < done->scored_count; position++)
        assert_true(done->logprobs[position] == fake_logprob(states[position], item->tokens[position + 1]));
    if (!done->cancelled)
        assert_int_equal(done->scored_count, done->scores ? item->prompt_count - 1 : 0);
    if (!item->tables.shares)
        assert_int_equal(item->cached_count, 0);
    self->seen->finished += !done->cancelled;
}

static void close_world(world *self)
{
    assert_int_equal(self->scheduler.running_count + self->scheduler.waiting_count, 0);
    for (int group = 0; group < self->cache.layout.group_count; group++)
        assert_int_equal(block_pool_available(&self->cache.pools[group]), self->cache.pools[group].count);
    for (int i = 0; i < self->job_count; i++) {
        check_job(self, &self->jobs[i]);
        sequence_free(&self->jobs[i].sequence);
        tile_list_free(&self->jobs[i].images);
    }
    self->seen->preemptions += self->scheduler.preemptions;
    self->seen->encoded_tiles += self->scheduler.features.encoded_count;
    self->seen->reused_tiles += self->scheduler.features.reused_count;
    self->seen->restored_blocks += self->cache.offload.restored_count;
    self->seen->fetched_blocks += self->connector.fetched_count;
    self->seen->hit_tokens += self->scheduler.hit_tokens;
    for (int i = 0; i < FAKE_MOST_STAGES; i++)
        step_plan_free(&self->plans[i]);
    scheduler_free(&self->scheduler);
    kv_cache_free(&self->cache);
    model_free(self->fake);
}

static void simulate(uint64_t seed, coverage *seen)
{
    world self = {.seed = seed, .seen = seen};
    open_world(&self);
    for (int turn = 0; self.ended_count < JOBS || self.collected < self.launched; turn++) {
        require(turn < MOST_TURNS, "seed %lu makes no progress", seed);
        disturb(&self);
        bool launched = launch(&self);
        check_invariants(&self);
        seen->full_pipelines += self.launched - self.collected == FAKE_MOST_STAGES;
        uint64_t most_left = MAX(self.fake->stage_count - 1, 1);
        while (self.launched - self.collected > (launched && draw(&self, 4) > 0 ? most_left : 0))
            collect(&self);
    }
    check_invariants(&self);
    close_world(&self);
}

static void every_token_is_right_and_nothing_is_left(void **state)
{
    (void)state;
    coverage seen = {0};
    for (uint64_t seed = 0; seed < SEEDS; seed++)
        simulate(seed, &seen);
    /* The runs must reach the states that they are there to check. */
    assert_true(seen.finished > SEEDS * JOBS / 2);
    assert_true(seen.pooled > SEEDS && seen.chunks_inside_tiles > SEEDS);
    assert_true(seen.encoded_tiles > SEEDS && seen.reused_tiles > SEEDS);
    assert_true(seen.restored_blocks > SEEDS && seen.fetched_blocks > SEEDS);
    assert_true(seen.full_pipelines > SEEDS);
    assert_true(seen.preemptions > SEEDS && seen.hit_tokens > SEEDS);
    assert_true(seen.slid_tables > SEEDS && seen.shared_blocks > SEEDS && fake_overlapped_steps > SEEDS);
}

static void a_hit_is_confirmed_against_the_tokens(void **state)
{
    (void)state;
    block_pool pool;
    block_pool_init(&pool, 2);
    assert_true(block_pool_reserve(&pool, 2));
    block_pool_resize(&pool, 2);
    int32_t block = block_pool_take(&pool);
    block_pool_index(&pool, block, 7, (int32_t[]){1, 2});
    block_pool_release(&pool, block);
    assert_int_equal(block_pool_find(&pool, 7, (int32_t[]){1, 2}), block);
    assert_int_equal(block_pool_find(&pool, 7, (int32_t[]){1, 3}), NO_BLOCK);
    assert_int_not_equal(block_pool_take(&pool), block);
    assert_int_equal(block_pool_take(&pool), block);
    assert_int_equal(block_pool_find(&pool, 7, (int32_t[]){1, 2}), NO_BLOCK);
    block_pool_free(&pool);
}

static void sliding_groups_shrink_so_that_the_context_fits(void **state)
{
    (void)state;
    model_info info = {.max_length = 4096, .group_count = 2, .groups = {{0, 100}, {64, 500}}};
    model_options options = {.block_size = 16, .max_sequences = 64, .max_batch_tokens = 128};
    cache_layout layout = cache_layout_choose(&info, &options, 60000, 0);
    assert_true(layout.limit * 16 >= 4096);
    assert_true(cache_layout_bytes(&layout, layout.limit) <= 60000);
    assert_true(cache_layout_blocks(&layout, 1, layout.limit) * 16 >= 64 + 128);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_token_is_right_and_nothing_is_left),
        cmocka_unit_test(a_hit_is_confirmed_against_the_tokens),
        cmocka_unit_test(sliding_groups_shrink_so_that_the_context_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
