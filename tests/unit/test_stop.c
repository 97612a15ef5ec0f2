/* Stop strings, whole and in pieces. */
#include "tests/unit/check.h"

#include "base/array.h"
#include "base/hash.h"
#include "engine/text/stop.h"

static int run(const char *const *strings, size_t count, bool include, const char *text, size_t piece,
               buffer *out)
{
    stop_matcher *matcher = stop_matcher_create(strings, count, include, NULL);
    assert_non_null(matcher);
    int found = STOP_NONE;
    for (size_t at = 0; at < strlen(text) && found == STOP_NONE; at += piece)
        found = stop_matcher_push(matcher, text + at, MIN(piece, strlen(text) - at), out);
    stop_matcher_flush(matcher, out);
    stop_matcher_free(matcher);
    return found;
}

static void expect(const char *const *strings, size_t count, bool include, const char *text,
                   const char *shown, int found)
{
    for (size_t piece = 1; piece <= strlen(text); piece++) {
        buffer out = {0};
        assert_int_equal(run(strings, count, include, text, piece, &out), found);
        assert_string_equal(buffer_text(&out), shown);
        buffer_free(&out);
    }
}

static void stops_inside_words_and_releases_false_starts(void **state)
{
    (void)state;
    expect((const char *[]){"een bl"}, 1, false, "red green blue", "red gr", 0);
    expect((const char *[]){"een bl"}, 1, true, "red green blue", "red green bl", 0);
    expect((const char *[]){"blue sky"}, 1, false, "red green blue", "red green blue", STOP_NONE);
    expect(NULL, 0, false, "red", "red", STOP_NONE);
}

static void random_word(uint64_t seed, char *out, size_t length)
{
    for (size_t i = 0; i < length; i++)
        out[i] = hash_mix(seed, i) % 2 ? 'a' : 'b';
    out[length] = '\0';
}

static void agrees_with_a_plain_search(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        char words[2][8];
        char text[17];
        random_word(3 * seed, words[0], 3 + seed % 2);
        random_word(3 * seed + 1, words[1], 5 + seed % 3);
        random_word(3 * seed + 2, text, sizeof text - 1);
        const char *shorter = strstr(text, words[0]);
        const char *longer = strstr(text, words[1]);
        bool longer_wins = longer && (!shorter || longer + strlen(words[1]) <= shorter + strlen(words[0]));
        const char *cut = longer_wins ? longer : shorter;
        char shown[sizeof text] = {0};
        memcpy(shown, text, cut ? (size_t)(cut - text) : sizeof text);
        expect((const char *[]){words[0], words[1]}, 2, false, text, shown, cut ? longer_wins : STOP_NONE);
    }
}

static void holds_back_only_what_may_begin_a_stop(void **state)
{
    (void)state;
    stop_matcher *matcher = stop_matcher_create((const char *[]){"é!"}, 1, false, NULL);
    buffer out = {0};
    stop_matcher_push(matcher, "è é", strlen("è é"), &out);
    assert_string_equal(buffer_text(&out), "è ");
    stop_matcher_free(matcher);
    buffer_free(&out);
}

static void refuses_an_empty_string(void **state)
{
    (void)state;
    stk_error err;
    assert_null(stop_matcher_create((const char *[]){"a", ""}, 2, false, &err));
    assert_contains(err.message, "empty");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stops_inside_words_and_releases_false_starts),
        cmocka_unit_test(agrees_with_a_plain_search),
        cmocka_unit_test(holds_back_only_what_may_begin_a_stop),
        cmocka_unit_test(refuses_an_empty_string),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
