/* Steps that replay graphs give what the same steps give when run at once. The CPU has no graphs, so here it
 * gets ones that keep a copy of each op's arguments. */
#include "tests/unit/check.h"

#include <stdio.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/hash.h"
#include "engine/model/graphs.h"
#include "engine/model/model.h"

enum {
    MOST_OPS = 64,
    SEQUENCES = 12,
    MOST_TOKENS = 20, /* of a sequence in a step */
    BLOCK_SIZE = 16,
    BLOCKS_EACH = 40,
    VOCABULARY = 50,
    WIDTH = 16,
    ADAPTERS = 2,
    TILE_WIDTH = 16,
    TILE_HEIGHT = 8,
    TILE_TOKENS = 8,
};

static const char with_images[] =
    "{\"model_type\": \"qwen2_vl\", \"vocab_size\": 50, \"hidden_size\": 16, \"intermediate_size\": 16,"
    " \"num_hidden_layers\": 1, \"num_attention_heads\": 1, \"num_key_value_heads\": 1,"
    " \"rope_scaling\": {\"type\": \"mrope\", \"mrope_section\": [2, 3, 3]},"
    " \"vision_config\": {\"depth\": 1, \"embed_dim\": 16, \"num_heads\": 1, \"patch_size\": 2}}";

#define TWO_LAYERS                                                                                           \
    "\"vocab_size\": 50, \"hidden_size\": 16, \"intermediate_size\": 16, \"num_hidden_layers\": 2,"          \
    " \"num_attention_heads\": 1, \"num_key_value_heads\": 1, \"head_dim\": 16,"
static const char with_latents[] =
    "{\"model_type\": \"deepseek_v3\"," TWO_LAYERS "\"kv_lora_rank\": 16, \"q_lora_rank\": 8}";
static const char with_chunks[] =
    "{\"model_type\": \"llama4_text\"," TWO_LAYERS "\"moe_layers\": [], \"intermediate_size_mlp\": 16,"
    " \"no_rope_layer_interval\": 2, \"attention_chunk_size\": 12, \"floor_scale\": 5}";
static const char with_states[] =
    "{\"model_type\": \"qwen3_5_text\"," TWO_LAYERS
    "\"full_attention_interval\": 2, \"linear_num_key_heads\": 1,"
    " \"linear_num_value_heads\": 2, \"linear_key_head_dim\": 8, \"linear_value_head_dim\": 8}";
static const char with_deepstack[] =
    "{\"model_type\": \"qwen3_vl\"," TWO_LAYERS "\"vision_config\": {\"depth\": 1, \"hidden_size\": 16,"
    " \"intermediate_size\": 16, \"num_heads\": 1, \"patch_size\": 2, \"deepstack_visual_indexes\": [0]}}";
static const char eagle3_head[] =
    "{\"vocab_size\": 50, \"hidden_size\": 16, \"intermediate_size\": 16, \"num_hidden_layers\": 1,"
    " \"num_attention_heads\": 1, \"draft_vocab_size\": 40, \"eagle_aux_hidden_state_layer_ids\": [0, 1, 2]}";

typedef struct {
    enum {
        OP_EMBED,
        OP_POOL,
        OP_NORM,
        OP_LINEAR,
        OP_ROPE_TABLE,
        OP_LATENT,
        OP_DELTA,
        OP_ATTENTION
    } kind;
    union {
        embed_args embed;
        pool_args pool;
        norm_args norm;
        linear_args linear;
        rope_table_args rope_table;
        latent_args latent;
        delta_args delta;
        attention_args attention;
    };
} kept_op;

struct graph {
    kept_op ops[MOST_OPS];
    int count;
};

static struct {
    backend cpu;
    graph *recording;
    int recorded_count;
    int launch_count;
    int live_count;
    attention_batch last_batch;
} recorder;

static void run_or_keep(device *dev, const kept_op *op)
{
    const op_table *ops = recorder.cpu.ops;
    if (recorder.recording) {
        require(recorder.recording->count < MOST_OPS, "too many ops");
        recorder.recording->ops[recorder.recording->count++] = *op;
    } else if (op->kind == OP_EMBED) {
        ops->embed(dev, &op->embed);
    } else if (op->kind == OP_POOL) {
        ops->pool(dev, &op->pool);
    } else if (op->kind == OP_NORM) {
        ops->norm(dev, &op->norm);
    } else if (op->kind == OP_LINEAR) {
        ops->linear(dev, &op->linear);
    } else if (op->kind == OP_ROPE_TABLE) {
        ops->rope_table(dev, &op->rope_table);
    } else if (op->kind == OP_LATENT) {
        ops->latent_attention(dev, &op->latent);
    } else if (op->kind == OP_DELTA) {
        ops->gated_delta(dev, &op->delta);
    } else {
        recorder.last_batch = op->attention.batch;
        ops->attention(dev, &op->attention);
    }
}

static void embed(device *dev, const embed_args *args)
{
    run_or_keep(dev, &(kept_op){.kind = OP_EMBED, .embed = *args});
}

static void pool(device *dev, const pool_args *args)
{
    run_or_keep(dev, &(kept_op){.kind = OP_POOL, .pool = *args});
}

static void norm(device *dev, const norm_args *args)
{
    run_or_keep(dev, &(kept_op){.kind = OP_NORM, .norm = *args});
}

static void linear(device *dev, const linear_args *args)
{
    run_or_keep(dev, &(kept_op){.kind = OP_LINEAR, .linear = *args});
}

static void rope_table(device *dev, const rope_table_args *args)
{
    run_or_keep(dev, &(kept_op){.kind = OP_ROPE_TABLE, .rope_table = *args});
}

static void attention(device *dev, const attention_args *args)
{
    run_or_keep(dev, &(kept_op){.kind = OP_ATTENTION, .attention = *args});
}

static void latent_attention(device *dev, const latent_args *args)
{
    run_or_keep(dev, &(kept_op){.kind = OP_LATENT, .latent = *args});
}

static void gated_delta(device *dev, const delta_args *args)
{
    run_or_keep(dev, &(kept_op){.kind = OP_DELTA, .delta = *args});
}

static void graph_begin(device *dev)
{
    (void)dev;
    recorder.recording = calloc(1, sizeof(graph));
    require(recorder.recording, "out of memory");
}

static graph *graph_end(device *dev, stk_error *err)
{
    (void)dev;
    (void)err;
    graph *recorded = recorder.recording;
    recorder.recording = NULL;
    recorder.recorded_count++;
    recorder.live_count++;
    return recorded;
}

static void graph_launch(device *dev, graph *recorded)
{
    recorder.launch_count++;
    for (int i = 0; i < recorded->count; i++)
        run_or_keep(dev, &recorded->ops[i]);
}

static void graph_free(device *dev, graph *recorded)
{
    (void)dev;
    recorder.live_count--;
    free(recorded);
}

/* Two models with the same weights, of which the second replays. If they take images, each sequence starts
 * with one. */
typedef struct {
    op_table ops;
    model *models[2];
    bool takes_images;
    int32_t blocks[SEQUENCES][BLOCKS_EACH];
    int lengths[SEQUENCES];
    model_adapter *adapters[2][1 + ADAPTERS]; /* for each model, after NULL for none */
    int choices[SEQUENCES];                   /* among those */
    float logprobs[SEQUENCES * MOST_TOKENS];  /* of the last step */
} rig;

static model *open_model(rig *self, const char *config_text, model_options options)
{
    json_t *config = json_parse(config_text, strlen(config_text), NULL);
    options.max_sequences = 32;
    options.max_batch_tokens = 256;
    options.block_size = BLOCK_SIZE;
    stk_error err;
    model *opened = model_create(&(backend){&self->ops, recorder.cpu.dev}, config, &options, &err);
    json_decref(config);
    require(opened && model_load(opened, NULL, NULL, NULL, &err), "%s", err.message);
    for (int group = 0; group < model_describe(opened)->group_count; group++)
        assert_true(model_resize_cache(opened, group, SEQUENCES * BLOCKS_EACH, NULL));
    return opened;
}

static void encode_tile(model *used)
{
    static uint8_t pixels[TILE_WIDTH * TILE_HEIGHT * IMAGE_CHANNELS];
    static pixel_levels levels;
    for (size_t i = 0; i < sizeof pixels; i++) {
        pixels[i] = (uint8_t)(i * 37);
        levels.values[i % IMAGE_CHANNELS][pixels[i]] = (float)pixels[i] / UINT8_MAX;
    }
    image_tile tile = {{TILE_WIDTH, TILE_HEIGHT, pixels}, &levels, TILE_TOKENS};
    assert_true(model_resize_features(used, TILE_TOKENS, NULL));
    assert_true(model_encode(used, &(encoder_item){&tile, 0}, 1, NULL));
}

static const sample_result *run_step(model *used, const step_sequence *sequences, int sequence_count,
                                     int row_count)
{
    static sample_row rows[SEQUENCES * MOST_TOKENS];
    for (int i = 0; i < row_count; i++)
        rows[i] = (sample_row){
            .slot = NO_INDEX, .given_token = 1, .mask_index = NO_INDEX, .repetition_penalty = 1, .top_p = 1};
    const sample_result *results = NULL;
    assert_true(model_forward(used, sequences, sequence_count, NULL));
    assert_true(model_sample(
        used, &(step_sampling){.rows = rows, .row_count = row_count, .vocabulary_size = VOCABULARY}, NULL));
    assert_true(model_collect(used, &results, NULL));
    return results;
}

/* The first sequence takes `first_count` tokens and the others `token_count`, all with logits. Tells whether
 * the step was replayed. */
static bool step(rig *self, int sequence_count, int first_count, int token_count)
{
    static const image_span span = {0, TILE_TOKENS, TILE_WIDTH, TILE_HEIGHT, 0};
    int32_t tokens[SEQUENCES][MOST_TOKENS];
    step_sequence sequences[SEQUENCES] = {0};
    state_save saves[SEQUENCES];
    int row_count = 0;
    for (int i = 0; i < sequence_count; i++) {
        int count = i == 0 ? first_count : token_count;
        for (int j = 0; j < count; j++)
            tokens[i][j] = (i + 7 * (self->lengths[i] + j)) % VOCABULARY;
        saves[i] = (state_save){count, i};
        sequences[i] = (step_sequence){.tokens = tokens[i],
                                       .token_count = count,
                                       .computed_count = self->lengths[i],
                                       .output_count = count,
                                       .blocks = {self->blocks[i], self->blocks[i]},
                                       .images = &span,
                                       .image_count = self->takes_images,
                                       .initial_state = i,
                                       .saves = &saves[i],
                                       .save_count = 1};
        self->lengths[i] += count;
        require(self->lengths[i] <= BLOCKS_EACH * BLOCK_SIZE, "the sequence is too long");
        row_count += count;
    }
    int launch_count = recorder.launch_count;
    for (int i = 0; i < sequence_count; i++)
        sequences[i].adapter = self->adapters[0][self->choices[i]];
    const sample_result *expected = run_step(self->models[0], sequences, sequence_count, row_count);
    assert_int_equal(recorder.launch_count, launch_count);
    for (int i = 0; i < sequence_count; i++)
        sequences[i].adapter = self->adapters[1][self->choices[i]];
    const sample_result *results = run_step(self->models[1], sequences, sequence_count, row_count);
    for (int i = 0; i < row_count; i++) {
        assert_true(expected[i].logprob < 0);
        assert_true(results[i].logprob == expected[i].logprob);
        self->logprobs[i] = results[i].logprob;
    }
    return recorder.launch_count > launch_count;
}

/* The state starts as a config, or NULL for the one with images. */
static int open_rig(void **state)
{
    rig *self = calloc(1, sizeof *self);
    require(self && backend_open(&recorder.cpu, "cpu", &(device_options){.thread_count = 1}, NULL),
            "no back end");
    recorder.recorded_count = 0;
    self->ops = *recorder.cpu.ops;
    self->ops.embed = embed;
    self->ops.pool = pool;
    self->ops.norm = norm;
    self->ops.linear = linear;
    self->ops.rope_table = rope_table;
    self->ops.attention = attention;
    self->ops.latent_attention = latent_attention;
    self->ops.gated_delta = gated_delta;
    self->ops.graph_begin = graph_begin;
    self->ops.graph_end = graph_end;
    self->ops.graph_launch = graph_launch;
    self->ops.graph_free = graph_free;
    for (int i = 0; i < SEQUENCES * BLOCKS_EACH; i++)
        self->blocks[i % SEQUENCES][i / SEQUENCES] = i;
    for (int i = 0; i < 2; i++) {
        self->takes_images = !*state || *state == with_deepstack;
        self->models[i] = open_model(self, *state ? *state : with_images, (model_options){.eager = i == 0});
        if (self->takes_images)
            encode_tile(self->models[i]);
    }
    assert_false(step(self, SEQUENCES, MOST_TOKENS, TILE_TOKENS + 2));
    *state = self;
    return 0;
}

static int close_rig(void **state)
{
    rig *self = *state;
    for (int i = 0; i < 2; i++) {
        for (int j = 1; j <= ADAPTERS; j++)
            model_adapter_free(self->adapters[i][j]);
        model_free(self->models[i]);
    }
    backend_close(&recorder.cpu);
    free(self);
    return recorder.live_count;
}

static void decoding_replays_a_padded_graph(void **state)
{
    for (int i = 0; i < 2 * BLOCK_SIZE; i++)
        assert_true(step(*state, SEQUENCES - i % 3, 1, 1));
    assert_int_equal(recorder.recorded_count, 1);
}

static void verifying_replays_once_its_size_has_recurred(void **state)
{
    for (int i = 0; i < 6; i++) {
        assert_int_equal(step(*state, 1, 9, 9), i >= 2);
        assert_int_equal(step(*state, 3, 4, 4), i >= 2);
        assert_false(step(*state, 1, 10, 10));
    }
    /* Drafts of other lengths, with the same total. */
    assert_true(step(*state, 3, 2, 5));
    assert_int_equal(recorder.recorded_count, 2);
}

/* Runs both heads over `count` tokens of each sequence, which end `back` short of the base's. A step of one
 * token guesses, and a longer one only fills the cache. Tells whether it was replayed. */
static bool head_step(rig *self, model *heads[2], int count, int back, bool follows_itself)
{
    static const int32_t tokens[] = {3, 1, 4, 1};
    step_sequence sequences[SEQUENCES];
    int row_count = count == 1 ? SEQUENCES : 0;
    for (int i = 0; i < SEQUENCES; i++)
        sequences[i] =
            (step_sequence){.tokens = tokens,
                            .token_count = count,
                            .computed_count = self->lengths[i] - back - count,
                            .output_count = count == 1,
                            .blocks = {self->blocks[i]},
                            .hidden_row = follows_itself ? i : (i + 1) * (int)COUNT_OF(tokens) - back - count,
                            .follows_itself = follows_itself};
    int launch_count = recorder.launch_count;
    const sample_result *expected = run_step(heads[0], sequences, SEQUENCES, row_count);
    const sample_result *results = run_step(heads[1], sequences, SEQUENCES, row_count);
    for (int i = 0; i < row_count; i++)
        assert_true(expected[i].logprob < 0 && results[i].logprob == expected[i].logprob);
    return recorder.launch_count > launch_count;
}

static void replay_head(rig *self, draft_head_kind kind, const char *config)
{
    model *heads[2];
    for (int i = 0; i < 2; i++)
        heads[i] =
            open_model(self, config, (model_options){.eager = i == 0, .head = kind, .base = self->models[i]});
    memset(self->lengths, 0, sizeof self->lengths);
    for (int i = 0; i < 6; i++) {
        assert_int_equal(step(self, SEQUENCES, 4, 4), i >= 2);
        assert_int_equal(head_step(self, heads, 4, 0, false), i >= 2);
        assert_true(head_step(self, heads, 1, 1 + i % 3, false));
        assert_true(head_step(self, heads, 1, i % 3, true));
    }
    assert_int_equal(recorder.recorded_count, 4);
    model_free(heads[0]);
    model_free(heads[1]);
}

static void an_eagle3_head_replays(void **state)
{
    replay_head(*state, DRAFT_HEAD_EAGLE3, eagle3_head);
}

static void a_prediction_layer_replays(void **state)
{
    replay_head(*state, DRAFT_HEAD_MTP, with_states);
}

static void the_graphs_used_longest_ago_give_way(void **state)
{
    for (int sequence_count = 2; sequence_count <= SEQUENCES; sequence_count++) {
        for (int i = 0; i < 3 * 9 * 3; i++)
            step(*state, sequence_count, 1 + i / 3 % 9, 1 + i / 27 * 3);
        memset(((rig *)*state)->lengths, 0, sizeof((rig *)*state)->lengths);
    }
    assert_true(recorder.recorded_count > MAX_GRAPHS);
    assert_int_equal(recorder.live_count, MAX_GRAPHS);
    assert_true(step(*state, SEQUENCES, 9, 7));
    assert_false(step(*state, 2, 2, 1));
}

static void many_neighbours_with_one_long_prefix_are_hinted_at(void **state)
{
    enum {
        SHARERS = 48,
        SHARED_BLOCKS = 256 / BLOCK_SIZE
    };
    rig *self = *state;
    static const int32_t tokens[SHARED_BLOCKS * BLOCK_SIZE];
    int32_t blocks[SHARERS][SHARED_BLOCKS + 1];
    step_sequence sequences[SHARERS];
    for (int i = 0; i < SHARERS; i++) {
        for (int j = 0; j <= SHARED_BLOCKS; j++)
            blocks[i][j] = j < SHARED_BLOCKS ? j : j + i;
        sequences[i] = (step_sequence){.tokens = tokens,
                                       .token_count = 1,
                                       .computed_count = COUNT_OF(tokens),
                                       .output_count = 1,
                                       .blocks = {blocks[i]}};
    }
    step_sequence prefix = {.tokens = tokens, .token_count = COUNT_OF(tokens), .blocks = {blocks[0]}};
    run_step(self->models[1], &prefix, 1, 0);
    run_step(self->models[1], sequences, SHARERS, SHARERS);
    assert_true(recorder.last_batch.shares_prefixes && !recorder.last_batch.independent);
    run_step(self->models[1], sequences, SHARERS - 1, SHARERS - 1);
    assert_true(!recorder.last_batch.shares_prefixes && recorder.last_batch.independent);
    blocks[SHARERS / 2][SHARED_BLOCKS - 1] = 0;
    run_step(self->models[1], sequences, SHARERS, SHARERS);
    assert_false(recorder.last_batch.shares_prefixes);
}

static void short_runs_are_independent_unless_one_reads_what_another_writes(void **state)
{
    rig *self = *state;
    static const int32_t tokens[BLOCK_SIZE + MAX_INDEPENDENT_RUN];
    int32_t blocks[2][8] = {{0, 1, 2, 3, 4, 5, 6, 7}, {8, 9, 10, 11, 12, 13, 14, 15}};
    step_sequence sequences[2];
    for (int i = 0; i < 2; i++)
        sequences[i] = (step_sequence){.tokens = tokens, .token_count = BLOCK_SIZE, .blocks = {blocks[i]}};
    run_step(self->models[0], sequences, 2, 0);
    sequences[0].computed_count = BLOCK_SIZE - 2;
    sequences[0].token_count = MAX_INDEPENDENT_RUN;
    sequences[1].computed_count = BLOCK_SIZE;
    sequences[1].token_count = 2;
    run_step(self->models[0], sequences, 2, 0);
    assert_true(recorder.last_batch.independent);
    sequences[0].token_count++;
    run_step(self->models[0], sequences, 2, 0);
    assert_false(recorder.last_batch.independent);
    sequences[0].token_count = 3;
    blocks[1][0] = blocks[0][0];
    run_step(self->models[0], sequences, 2, 0);
    assert_false(recorder.last_batch.independent);
}

static FILE *create_file(char path[PATH_MAX], const char *folder, const char *name)
{
    FILE *file = path_join(path, folder, name, NULL) ? fopen(path, "w") : NULL;
    require(file, "cannot write %s", name);
    return file;
}

static void write_factors(FILE *file, const char *module, int rank)
{
    char header[512];
    int bytes = rank * WIDTH * (int)sizeof(float);
    uint64_t length =
        (uint64_t)snprintf(header, sizeof header,
                           "{\"base_model.model.model.layers.0.%s.lora_A.weight\":"
                           " {\"dtype\": \"F32\", \"shape\": [%d, %d], \"data_offsets\": [0, %d]},"
                           " \"base_model.model.model.layers.0.%s.lora_B.weight\":"
                           " {\"dtype\": \"F32\", \"shape\": [%d, %d], \"data_offsets\": [%d, %d]}}",
                           module, rank, WIDTH, bytes, module, WIDTH, rank, bytes, 2 * bytes);
    fwrite(&length, sizeof length, 1, file);
    fputs(header, file);
    for (int i = 0; i < 2 * rank * WIDTH; i++)
        fwrite(&(float){hash_uniform(rank, i) - 0.5f}, sizeof(float), 1, file);
}

static void load_adapter(rig *self, int index, const char *module, int rank)
{
    char folder[] = "/tmp/stoker-adapter-XXXXXX";
    char paths[2][PATH_MAX];
    assert_non_null(mkdtemp(folder));
    FILE *config = create_file(paths[0], folder, "adapter_config.json");
    fprintf(config, "{\"peft_type\": \"LORA\", \"r\": %d}", rank);
    FILE *tensors = create_file(paths[1], folder, "adapter_model.safetensors");
    write_factors(tensors, module, rank);
    assert_int_equal(fclose(config) | fclose(tensors), 0);
    for (int i = 0; i < 2; i++) {
        stk_error err;
        self->adapters[i][index] = model_adapter_load(self->models[i], folder, &err);
        require(self->adapters[i][index], "%s", err.message);
    }
    assert_int_equal(unlink(paths[0]) | unlink(paths[1]) | rmdir(folder), 0);
}

/* Decodes the same position again, with sequence i taking choice (first + i * stride) in turn. */
static void step_with_adapters(rig *self, int first, int stride)
{
    for (int i = 0; i < SEQUENCES; i++)
        self->choices[i] = (first + i * stride) % (1 + ADAPTERS);
    assert_true(step(self, SEQUENCES, 1, 1));
    for (int i = 0; i < SEQUENCES; i++)
        self->lengths[i]--;
}

static void one_graph_serves_every_mix_of_the_same_adapters(void **state)
{
    rig *self = *state;
    load_adapter(self, 1, "self_attn.v_proj", 3);
    load_adapter(self, 2, "mlp.down_proj", 20);
    float alone[1 + ADAPTERS][SEQUENCES];
    for (int choice = 0; choice <= ADAPTERS; choice++) {
        step_with_adapters(self, choice, 0);
        memcpy(alone[choice], self->logprobs, sizeof alone[choice]);
        assert_true(choice == 0 || alone[choice][0] != alone[0][0]);
    }
    int recorded_count = recorder.recorded_count;
    for (int first = 0; first <= ADAPTERS; first++) {
        step_with_adapters(self, first, 1);
        for (int i = 0; i < SEQUENCES; i++)
            assert_true(self->logprobs[i] == alone[self->choices[i]][i]);
    }
    assert_int_equal(recorder.recorded_count, recorded_count + 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(decoding_replays_a_padded_graph, open_rig, close_rig),
        {"the same with latents", decoding_replays_a_padded_graph, open_rig, close_rig, (void *)with_latents},
        {"the same with chunks", decoding_replays_a_padded_graph, open_rig, close_rig, (void *)with_chunks},
        {"the same with states", decoding_replays_a_padded_graph, open_rig, close_rig, (void *)with_states},
        {"the same with DeepStack", decoding_replays_a_padded_graph, open_rig, close_rig,
         (void *)with_deepstack},
        cmocka_unit_test_setup_teardown(verifying_replays_once_its_size_has_recurred, open_rig, close_rig),
        cmocka_unit_test_prestate_setup_teardown(an_eagle3_head_replays, open_rig, close_rig,
                                                 (void *)with_latents),
        cmocka_unit_test_prestate_setup_teardown(a_prediction_layer_replays, open_rig, close_rig,
                                                 (void *)with_states),
        cmocka_unit_test_setup_teardown(the_graphs_used_longest_ago_give_way, open_rig, close_rig),
        cmocka_unit_test_setup_teardown(many_neighbours_with_one_long_prefix_are_hinted_at, open_rig,
                                        close_rig),
        cmocka_unit_test_setup_teardown(short_runs_are_independent_unless_one_reads_what_another_writes,
                                        open_rig, close_rig),
        cmocka_unit_test_setup_teardown(one_graph_serves_every_mix_of_the_same_adapters, open_rig, close_rig),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
