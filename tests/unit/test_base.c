/* Buffers, errors, text files and JSON files. */
#include "tests/unit/check.h"

#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/json_write.h"

static json_t *read_bytes_as_json(const char *bytes, size_t length, stk_error *err)
{
    char path[] = "/tmp/stoker-json-XXXXXX";
    int descriptor = mkstemp(path);
    assert_int_equal(write(descriptor, bytes, length), length);
    close(descriptor);
    json_t *value = json_read_object(path, err);
    unlink(path);
    return value;
}

#define READ_JSON(literal, err) read_bytes_as_json(literal, sizeof(literal) - 1, err)

static void buffer_grows_and_stays_terminated(void **state)
{
    (void)state;
    buffer text = {0};
    assert_string_equal(buffer_text(&text), "");
    for (int i = 0; i < 1000; i++)
        buffer_printf(&text, "%03d", i);
    assert_int_equal(strlen(buffer_text(&text)), 3000);
    buffer_truncate(&text, 7);
    char *released = buffer_release(&text);
    assert_string_equal(released, "0000010");
    free(released);
}

static void buffer_remembers_a_failure(void **state)
{
    (void)state;
    buffer text = {0};
    assert_false(buffer_reserve(&text, SIZE_MAX - 1));
    buffer_append_text(&text, "lost");
    assert_null(buffer_release(&text));
}

static void error_messages_are_valid_utf8(void **state)
{
    (void)state;
    stk_error err;
    error_set(&err, STK_INVALID, "bad %s", "caf\xC3\xA9\xFF\xC3");
    error_prefix(&err, "line %d", 3);
    assert_string_equal(err.message, "line 3: bad caf\xC3\xA9??");
    assert_int_equal(err.status, STK_INVALID);
}

static void json_files_may_hold_python_numbers(void **state)
{
    (void)state;
    stk_error err;
    json_t *value = READ_JSON("{\"big\": 1000000000000000019884624838656, \"low\": -Infinity, \"nan\": NaN, "
                              "\"text\": \"NaN \\\" Infinity\", \"small\": 7}",
                              &err);
    require(value, "%s", err.message);
    assert_true(json_number_value(json_member(value, "big")) == 1e30);
    assert_true(json_number_value(json_member(value, "low")) == -1e308);
    assert_null(json_member(value, "nan"));
    assert_string_equal(json_string_value(json_member(value, "text")), "NaN \" Infinity");
    assert_int_equal(json_integer_value(json_member(value, "small")), 7);
    json_decref(value);
}

static void json_files_may_come_from_windows(void **state)
{
    (void)state;
    stk_error err;
    json_t *marked = READ_JSON("\xEF\xBB\xBF{\"\xC3\xA9\":1}\r\n", &err);
    json_t *wide = READ_JSON("\xFF\xFE{\0\"\0\xE9\0\"\0:\0\x31\0}\0", &err);
    assert_non_null(json_member(marked, "\xC3\xA9"));
    assert_true(json_equal(marked, wide));
    json_decref(marked);
    json_decref(wide);
}

static void bad_json_files_name_the_cause(void **state)
{
    (void)state;
    stk_error err;
    assert_null(READ_JSON("{\n\"a\": }", &err));
    assert_contains(err.message, "line 2");
    assert_null(READ_JSON("[]", &err));
    assert_contains(err.message, "object");
    assert_null(READ_JSON("version https://git-lfs.github.com/spec/v1\n", &err));
    assert_contains(err.message, "git lfs pull");
    assert_null(json_read_object("/nonexistent/config.json", &err));
    assert_int_equal(err.status, STK_NOT_FOUND);
}

static void json_is_written_as_jansson_writes_it(void **state)
{
    (void)state;
    static const char text[] = "{\"a\\\"b\": [1, -2.0, 0.123456789123, 1.5e-10, true, false, null, [], {}], "
                               "\"\": \"\\u0000\\u001f\\\\/\\b\\f\\n\\r\\t caf\\u00e9 \\ud83e\\udda9\"}";
    json_t *value = json_parse(text, strlen(text), NULL);
    assert_non_null(value);
    char *expected = json_dumps(value, JSON_COMPACT | JSON_REAL_PRECISION(9));
    buffer written = {0};
    json_write(value, &written);
    assert_string_equal(buffer_text(&written), expected);
    buffer_free(&written);
    free(expected);
    json_decref(value);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buffer_grows_and_stays_terminated),
        cmocka_unit_test(buffer_remembers_a_failure),
        cmocka_unit_test(error_messages_are_valid_utf8),
        cmocka_unit_test(json_files_may_hold_python_numbers),
        cmocka_unit_test(json_files_may_come_from_windows),
        cmocka_unit_test(bad_json_files_name_the_cause),
        cmocka_unit_test(json_is_written_as_jansson_writes_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
