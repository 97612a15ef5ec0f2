/* The small ops, memory and loading, against plain references. */
#include <math.h>

#include "tests/unit/check.h"
#include "tests/unit/ops_rig.h"

static void check_embed(ops_rig *rig, dtype type, int width, bool has_positions, bool accumulate)
{
    enum {
        TOKENS = 19,
        POSITIONS = 11,
        FEATURES = 20
    };
    matrix table = {.rows = 53, .columns = width, .type = type};
    matrix position_table = {.rows = POSITIONS, .columns = width, .type = type};
    if (!rig->ops->activation_type(type, &(dtype){0}, NULL) || !rig->ops->check_matrix(&table, NULL))
        return;
    rig_level level = rig_begin(rig, "embed %s, width %d, positions %d, accumulate %d", dtype_name(type),
                                width, has_positions, accumulate);
    /* Small enough for float16's subnormals. */
    const float *rows = rig_put_matrix(rig, &table, 3e-4f);
    const float *position_rows = rig_put_matrix(rig, &position_table, 3e-4f);
    const float *features = rig_random(rig, (size_t)FEATURES * width, 3e-4f, DTYPE_F32);
    const float *before = rig_random(rig, (size_t)TOKENS * width, 3e-4f, DTYPE_F32);
    const float *row_scales = accumulate ? rig_random(rig, TOKENS, 0.25f, DTYPE_F32) : NULL;
    const int32_t last_tokens[] = {7, table.rows - 1};
    int32_t tokens[TOKENS] = {PENDING_TOKEN(1), PENDING_TOKEN(0)};
    int32_t positions[TOKENS] = {POSITIONS - 1};
    for (int i = 3; i < TOKENS; i++) {
        tokens[i] = (int32_t)rig_draw(rig, (uint32_t)table.rows + FEATURES);
        positions[i] = (int32_t)rig_draw(rig, POSITIONS);
    }
    embed_args args = {.token_count = TOKENS,
                       .tokens = rig_put(rig, tokens, sizeof tokens),
                       .last_tokens = rig_put(rig, last_tokens, sizeof last_tokens),
                       .table = &table,
                       .scale = 12,
                       .row_scales =
                           row_scales ? rig_put(rig, row_scales, TOKENS * sizeof *row_scales) : NULL,
                       .positions = rig_put(rig, positions, sizeof positions),
                       .position_table = has_positions ? &position_table : NULL,
                       .features = rig_put(rig, features, (size_t)FEATURES * width * sizeof *features),
                       .accumulate = accumulate,
                       .output = rig_filled(rig, (size_t)TOKENS * width * sizeof(float), RIG_POISON)};
    if (accumulate)
        rig_write(rig, args.output, before, (size_t)TOKENS * width * sizeof *before);
    rig->ops->embed(rig->dev, &args);
    const float *output = rig_get_floats(rig, args.output, (size_t)TOKENS * width, DTYPE_F32);
    for (int i = 0; i < TOKENS; i++) {
        int token = i < 2 ? last_tokens[1 - i] : tokens[i];
        double scale = row_scales ? 12.0 * row_scales[i] : 12.0;
        for (int column = 0; column < width; column++) {
            double expected = token < table.rows ? scale * rows[token * width + column]
                                                 : features[(token - table.rows) * width + column];
            expected += accumulate ? before[i * width + column] : 0;
            expected += has_positions ? position_rows[positions[i] * width + column] : 0;
            rig_expect_near(rig, output[i * width + column], expected, 1e-9, i, column);
        }
    }
    rig_end(rig, level);
}

static void embed_cases(ops_rig *rig)
{
    static const int widths[] = {1, 8, 33, 72, 4096};
    for (dtype type = DTYPE_F32; type <= DTYPE_F16; type++)
        for (size_t i = 0; i < COUNT_OF(widths); i++)
            check_embed(rig, type, widths[i], (i + type) % 2, i == 2 || i == 3);
}

/* As a rank that has the ids from 3 to 6 of 10, and no features. */
static void check_embed_share(ops_rig *rig)
{
    enum {
        WIDTH = 16,
        FIRST = 3,
        IDS = 12
    };
    static const int32_t tokens[IDS] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    rig_level level = rig_begin(rig, "embed from a share of the table");
    matrix table = {.rows = 4, .columns = WIDTH, .type = DTYPE_BF16};
    const float *rows = rig_put_matrix(rig, &table, 1);
    embed_args args = {.token_count = IDS,
                       .tokens = rig_put(rig, tokens, sizeof tokens),
                       .table = &table,
                       .scale = 1,
                       .output = rig_filled(rig, sizeof(float) * IDS * WIDTH, RIG_POISON),
                       .ids_before = FIRST,
                       .ids_after = 3};
    rig->ops->embed(rig->dev, &args);
    const float *output = rig_get_floats(rig, args.output, (size_t)IDS * WIDTH, DTYPE_F32);
    for (int i = 0; i < IDS * WIDTH; i++) {
        int place = i - FIRST * WIDTH;
        rig_expect_near(rig, output[i], place >= 0 && place < table.rows * WIDTH ? rows[place] : 0, 0,
                        i / WIDTH, i % WIDTH);
    }
    rig_end(rig, level);
}

static void check_move(ops_rig *rig, bool clears)
{
    enum {
        ROWS = 5,
        WIDTH = 7,
        STRIDE = 11,
        COUNT = ROWS * STRIDE
    };
    rig_level level = rig_begin(rig, "moving rows, clearing %d", clears);
    const float *source = rig_random(rig, COUNT, 1, DTYPE_F32);
    const float *before = rig_random(rig, COUNT, 1, DTYPE_F32);
    move_args args = {.row_count = ROWS,
                      .row_bytes = WIDTH * sizeof(float),
                      .source = clears ? NULL : rig_put(rig, source, COUNT * sizeof(float)),
                      .source_stride_bytes = WIDTH * sizeof(float),
                      .target = rig_put(rig, before, COUNT * sizeof(float)),
                      .target_stride_bytes = STRIDE * sizeof(float)};
    rig->ops->move(rig->dev, &args);
    const float *output = rig_get_floats(rig, args.target, COUNT, DTYPE_F32);
    for (int i = 0; i < COUNT; i++) {
        float moved = clears ? 0 : source[i / STRIDE * WIDTH + i % STRIDE];
        rig_expect_near(rig, output[i], i % STRIDE < WIDTH ? moved : before[i], 0, i / STRIDE, i % STRIDE);
    }
    rig_end(rig, level);
}

static void share_cases(ops_rig *rig)
{
    check_embed_share(rig);
    check_move(rig, false);
    check_move(rig, true);
}

static void check_pool(ops_rig *rig, int width, bool has_counts)
{
    enum {
        INPUT_ROWS = 300
    };
    static const int32_t starts[] = {299, 0, 7, 7, 100};
    static const int32_t counts[] = {1, INPUT_ROWS, 3, 16, 37};
    rig_level level = rig_begin(rig, "pooling rows of %d, counts %d", width, has_counts);
    const float *input = rig_random(rig, (size_t)INPUT_ROWS * width, 1, DTYPE_F32);
    size_t output_count = COUNT_OF(starts) * width;
    pool_args args = {.row_count = COUNT_OF(starts),
                      .width = width,
                      .input = rig_put(rig, input, (size_t)INPUT_ROWS * width * sizeof *input),
                      .starts = rig_put(rig, starts, sizeof starts),
                      .counts = has_counts ? rig_put(rig, counts, sizeof counts) : NULL,
                      .output = rig_filled(rig, output_count * sizeof(float), RIG_POISON)};
    rig->ops->pool(rig->dev, &args);
    const float *output = rig_get_floats(rig, args.output, output_count, DTYPE_F32);
    for (int row = 0; row < args.row_count; row++) {
        int count = has_counts ? counts[row] : 1;
        for (int column = 0; column < width; column++) {
            double sum = 0;
            for (int i = starts[row]; i < starts[row] + count; i++)
                sum += input[i * width + column];
            rig_expect_near(rig, output[row * width + column], sum / count, 1e-6, row, column);
        }
    }
    rig_end(rig, level);
}

static void pool_cases(ops_rig *rig)
{
    static const int widths[] = {1, 35, 128, 392};
    for (size_t i = 0; i < 2 * COUNT_OF(widths); i++)
        check_pool(rig, widths[i / 2], i % 2);
}

static void check_norm(ops_rig *rig, norm_kind kind, int width, bool accumulate, bool in_place)
{
    if (!rig->ops->check_matrix(&(matrix){.rows = 8, .columns = width, .type = DTYPE_BF16}, NULL))
        return;
    rig_level level =
        rig_begin(rig, "norm %d, width %d, accumulate %d, in place %d", kind, width, accumulate, in_place);
    int row_count = width > 1000 ? 3 : 37;
    size_t count = (size_t)row_count * width;
    float *input = rig_random(rig, count, 2, DTYPE_F32);
    for (size_t i = 0; i < count; i++)
        input[i] += 0.7f;
    const float *before = in_place ? input : rig_random(rig, count, 1, DTYPE_F32);
    rig_norm norm = rig_put_norm(rig, kind, width, kind == NORM_LAYER);
    float *target = accumulate || in_place ? rig_put(rig, before, count * sizeof *before)
                                           : rig_filled(rig, count * sizeof *before, RIG_POISON);
    const float *source = in_place ? target : rig_put(rig, input, count * sizeof *input);
    rig->ops->norm(rig->dev, &(norm_args){row_count, width, source, norm.device, accumulate, target});
    const float *output = rig_get_floats(rig, target, count, DTYPE_F32);
    double *expected = rig_host(rig, (size_t)width * sizeof *expected);
    for (int row = 0; row < row_count; row++) {
        reference_norm(&norm.host, input + row * width, width, expected);
        for (int i = 0; i < width; i++)
            rig_expect_near(rig, output[row * width + i],
                            expected[i] + (accumulate ? before[row * width + i] : 0), 1e-5, row, i);
    }
    rig_end(rig, level);
}

static void norm_cases(ops_rig *rig)
{
    static const int widths[] = {1, 8, 35, 136, 5376};
    for (norm_kind kind = NORM_NONE; kind <= NORM_LAYER; kind++)
        for (size_t i = 0; i < COUNT_OF(widths); i++)
            for (int mode = 0; mode < 4; mode++)
                check_norm(rig, kind, widths[i], mode & 1, mode & 2);
}

static void rope_cases(ops_rig *rig)
{
    static const int32_t positions[] = {0, 1, 2, 511, 4096, 131071, 1000003, 9, 77};
    static const int pair_counts[] = {1, 3, 48, 128};
    for (size_t i = 0; i < COUNT_OF(pair_counts); i++) {
        int pairs = pair_counts[i];
        int axis_count = i % 2 ? 3 : 1;
        rig_level level = rig_begin(rig, "a rope table of %d pairs on %d axes", pairs, axis_count);
        int32_t *axes = rig_host(rig, (size_t)pairs * sizeof *axes);
        for (int pair = 0; pair < pairs; pair++)
            axes[pair] = pair % axis_count;
        float *frequencies = rig_host(rig, (size_t)pairs * sizeof *frequencies);
        for (int pair = 0; pair < pairs; pair++)
            frequencies[pair] = powf(10000, -(float)pair / (float)pairs);
        size_t count = COUNT_OF(positions) / axis_count * 2 * pairs;
        rope_table_args args = {.token_count = (int)COUNT_OF(positions) / axis_count,
                                .pair_count = pairs,
                                .positions = rig_put(rig, positions, sizeof positions),
                                .pair_axes =
                                    axis_count > 1 ? rig_put(rig, axes, (size_t)pairs * sizeof *axes) : NULL,
                                .frequencies = rig_put(rig, frequencies, (size_t)pairs * sizeof *frequencies),
                                .scale = 1.2f,
                                .output = rig_filled(rig, count * sizeof(float), RIG_POISON)};
        rig->ops->rope_table(rig->dev, &args);
        const float *output = rig_get_floats(rig, args.output, count, DTYPE_F32);
        for (int row = 0; row < args.token_count; row++) {
            for (int pair = 0; pair < pairs; pair++) {
                double angle = (float)positions[axes[pair] * args.token_count + row] * frequencies[pair];
                rig_expect_near(rig, output[row * 2 * pairs + pair], 1.2 * cos(angle), 1e-6, row, pair);
                rig_expect_near(rig, output[(row * 2 + 1) * pairs + pair], 1.2 * sin(angle), 1e-6, row, pair);
            }
        }
        rig_end(rig, level);
    }
}

static void loading_cases(ops_rig *rig)
{
    enum {
        ROWS = 45,
        COLUMNS = 200,
        COUNT = ROWS * COLUMNS
    };
    stk_error err;
    rig_level level = rig_begin(rig, "random rows and plain bytes");
    matrix table = {.rows = ROWS, .columns = COLUMNS, .type = DTYPE_BF16};
    table.data = rig_filled(rig, rig->ops->matrix_bytes(rig->dev, &table), RIG_POISON);
    int32_t *tokens = rig_filled(rig, ROWS * sizeof *tokens, RIG_POISON);
    uploader *up = rig->ops->uploader_open(rig->dev, &err);
    require(up, "%s", err.message);
    rig->ops->upload_random(up, &table, 20, ROWS - 20, 9, 0.5f);
    rig->ops->upload_random(up, &table, 0, 20, 9, 0.5f);
    int32_t *sent = rig->ops->upload_buffer(up);
    for (int i = 0; i < ROWS; i++)
        sent[i] = i;
    rig->ops->upload_bytes(up, tokens, ROWS * sizeof *tokens);
    require(rig->ops->uploader_close(up, &err), "%s", err.message);

    embed_args args = {
        .token_count = ROWS, .tokens = tokens, .positions = tokens, .table = &table, .scale = 1};
    args.output = rig_filled(rig, COUNT * sizeof(float), RIG_POISON);
    rig->ops->embed(rig->dev, &args);
    const float *values = rig_get_floats(rig, args.output, COUNT, DTYPE_F32);
    double mean = 0;
    double variance = 0;
    int repeats = 0;
    for (int i = 0; i < COUNT; i++) {
        rig_expect_near(rig, values[i], 0, 0.5, i / COLUMNS, i % COLUMNS);
        mean += values[i] / (double)COUNT;
        variance += values[i] * values[i] / (double)COUNT;
        repeats += values[i] == values[(i + 20 * COLUMNS) % COUNT];
    }
    rig_expect_near(rig, mean, 0, 0.015, 0, 0);
    rig_expect_near(rig, variance, 1.0 / 12, 0.005, 0, 0);
    rig_expect(rig, repeats < COUNT / 50, "%d values repeat those of an earlier row", repeats);
    rig_end(rig, level);
}

static void region_cases(ops_rig *rig)
{
    static const size_t sizes[] = {100, 70 << 20, 5 << 20, 40 << 20, 100};
    stk_error err;
    rig_level level = rig_begin(rig, "a region that grows and shrinks");
    region memory = {0};
    rig->ops->region_release(rig->dev, &memory);
    require(rig->ops->region_reserve(rig->dev, &memory, (size_t)1 << 30, &err), "%s", err.message);
    const char *base = memory.base;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        require(rig->ops->region_resize(rig->dev, &memory, sizes[i], &err), "%s", err.message);
        rig_expect(rig, memory.base == base && memory.committed_bytes >= sizes[i], "size %zu", sizes[i]);
        if (i == 0)
            rig_write(rig, memory.base, "first", 6);
        rig_write(rig, memory.base + sizes[i] - 5, "last", 5);
        rig_expect(rig, strcmp(rig_get(rig, memory.base, 6), "first") == 0, "the start was lost");
        rig_expect(rig, strcmp(rig_get(rig, memory.base + sizes[i] - 5, 5), "last") == 0, "the end was lost");
    }
    rig_expect(rig, memory.committed_bytes < sizes[1], "nothing was given back");
    rig_expect(rig, rig->ops->fence_reached(rig->dev, rig->mark),
               "a fence that was waited for is not reached");
    rig->ops->region_release(rig->dev, &memory);
    rig_end(rig, level);
}

static void graph_cases(ops_rig *rig)
{
    enum {
        WIDTH = 64
    };
    stk_error err;
    rig_level level = rig_begin(rig, "a recorded norm that accumulates, launched twice");
    const float *input = rig_random(rig, WIDTH, 1, DTYPE_F32);
    rig_norm norm = rig_put_norm(rig, NORM_RMS, WIDTH, false);
    float *source = rig_filled(rig, WIDTH * sizeof(float), RIG_POISON);
    float *target = rig_filled(rig, WIDTH * sizeof(float), 0);
    rig->ops->graph_begin(rig->dev);
    rig->ops->norm(rig->dev, &(norm_args){1, WIDTH, source, norm.device, true, target});
    graph *recorded = rig->ops->graph_end(rig->dev, &err);
    require(recorded, "%s", err.message);
    rig_write(rig, source, input, WIDTH * sizeof(float));
    rig->ops->graph_launch(rig->dev, recorded);
    rig->ops->graph_launch(rig->dev, recorded);
    const float *output = rig_get_floats(rig, target, WIDTH, DTYPE_F32);
    double expected[WIDTH];
    reference_norm(&norm.host, input, WIDTH, expected);
    for (int i = 0; i < WIDTH; i++)
        rig_expect_near(rig, output[i], 2 * expected[i], 1e-5, 0, i);
    rig->ops->graph_free(rig->dev, recorded);
    rig_end(rig, level);
}

static void test_cases(void **state)
{
    rig_run(*(void (**)(ops_rig *)) * state);
}

static void test_graphs(void **state)
{
    (void)state;
    rig_run_on_gpu(graph_cases);
}

static void test_an_unknown_kernel_set_is_named(void **state)
{
    (void)state;
    stk_error err;
    backend opened;
    assert_false(backend_open(&opened, "cpu", &(device_options){.kernels = "mmx"}, &err));
    assert_contains(err.message, "\"mmx\"");
    assert_contains(err.message, "portable");
}

int main(void)
{
    void (*cases[])(ops_rig *) = {embed_cases,  norm_cases, rope_cases, loading_cases,
                                  region_cases, pool_cases, share_cases};
    const struct CMUnitTest tests[] = {
        {.name = "test_embed", .test_func = test_cases, .initial_state = &cases[0]},
        {.name = "test_norm", .test_func = test_cases, .initial_state = &cases[1]},
        {.name = "test_rope_table", .test_func = test_cases, .initial_state = &cases[2]},
        {.name = "test_loading", .test_func = test_cases, .initial_state = &cases[3]},
        {.name = "test_regions", .test_func = test_cases, .initial_state = &cases[4]},
        {.name = "test_pool", .test_func = test_cases, .initial_state = &cases[5]},
        {.name = "test_shares", .test_func = test_cases, .initial_state = &cases[6]},
        cmocka_unit_test(test_graphs),
        cmocka_unit_test(test_an_unknown_kernel_set_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
