/* Tuned tables: their names, their files and the choice of an entry. */
#include <stdio.h>
#include <unistd.h>

#include "engine/model/expert_table.h"
#include "tests/unit/check.h"

static void test_names(void **state)
{
    (void)state;
    char name[NAME_MAX];
    matrix up = {.rows = 1536, .expert_count = 128};
    expert_table_name(name, &up, "NVIDIA H200");
    assert_string_equal(name, "E=128,N=768,device_name=NVIDIA_H200.json");
    up.quantized = (quantization){CODES_FP8, 128, true};
    expert_table_name(name, &up, "a/b");
    assert_string_equal(name, "E=128,N=768,device_name=a_b,dtype=fp8_w8a8,block_shape=[128,128].json");
}

static void expect_refusal(const char *path, const char *text, const char *cause)
{
    FILE *file = fopen(path, "w");
    require(file, "cannot write %s", path);
    fputs(text, file);
    fclose(file);
    expert_table table;
    stk_error err;
    assert_false(expert_table_read(&table, "table.json", &err));
    assert_contains(err.message, path);
    assert_contains(err.message, cause);
}

static void test_user_files(void **state)
{
    (void)state;
    char folder[] = "/tmp/stoker-test-XXXXXX";
    require(mkdtemp(folder), "no temporary folder");
    setenv("XDG_CONFIG_HOME", folder, 1);
    stk_error err;
    expert_table table;
    assert_true(expert_table_read(&table, "table.json", &err));
    assert_int_equal(expert_table_find(&table, 5).block_m, 0);

    char path[PATH_MAX];
    const expert_table written = {2, {8, 100}, {{16, 128, 64, 1, 8, 5}, {64, 128, 64, 4, 8, 3}}};
    assert_true(expert_table_write(&written, "table.json", path, &err));
    assert_true(expert_table_read(&table, "table.json", &err));
    assert_memory_equal(table.tilings, written.tilings, 2 * sizeof(expert_tiling));
    assert_int_equal(expert_table_find(&table, 53).block_m, 16);
    assert_int_equal(expert_table_find(&table, 55).block_m, 64);
    assert_int_equal(expert_table_find(&table, 9000).block_m, 64);

    expect_refusal(path, "{\"many\": {}}", "not a batch size");
    expect_refusal(path, "{\"4\": {\"BLOCK_SIZE_M\": 16}}", "BLOCK_SIZE_N");
    assert_int_equal(unlink(path), 0);
    while (strcmp(path, folder) != 0) {
        *strrchr(path, '/') = '\0';
        assert_int_equal(rmdir(path), 0);
    }
}

static void test_shipped_tables(void **state)
{
    (void)state;
    setenv("XDG_CONFIG_HOME", "/nonexistent", 1);
    const matrix shapes[] = {
        {.rows = 2 * 768, .expert_count = 128},
        {.rows = 2 * 768, .expert_count = 128, .quantized = {CODES_FP8, 128, true}},
        {.rows = 2 * 512, .expert_count = 512},
    };
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        char name[NAME_MAX];
        expert_table table;
        stk_error err;
        expert_table_name(name, &shapes[i], "NVIDIA H100 80GB HBM3");
        assert_true(expert_table_read(&table, name, &err));
        assert_true(expert_table_find(&table, 4096).block_m > expert_table_find(&table, 16).block_m);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_names), cmocka_unit_test(test_user_files),
                                       cmocka_unit_test(test_shipped_tables)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
