/* A saved conversation opens whole, or as far as it was written. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/check.h"
#include "tui/console/store/conversation.h"

/* Format version 1, with every kind of record. Later versions must go on reading it. */
static const char VERSION_1[] =
    "{\"format\": \"stoker-conversation\", \"version\": 1, \"created\": 1700000000}\n"
    "{\"role\": \"system\", \"content\": \"Be brief\"}\n"
    "{\"role\": \"user\", \"content\": \"a.txt: é\\n\\nRead\", \"at\": 0, \"files\": \"a.txt\", "
    "\"typed_start\": 11}\n"
    "{\"role\": \"assistant\", \"content\": \"old\", \"at\": 1}\n"
    "{\"role\": \"assistant\", \"content\": \"new\", \"reasoning_content\": \"hm\", \"at\": 1, \"model\": "
    "\"m\", "
    "\"finish_reason\": \"length\", \"output_tokens\": 7}\n"
    "{\"role\": \"user\", \"content\": \"undone\", \"at\": 2}\n"
    "{\"keep\": 2}\n"
    "{\"title\": \"Trip\"}\n"
    "{\"role\": \"user\", \"content\": \"More\", \"at\": 2}\n"
    "{\"role\": \"assistant\", \"content\": \"\", \"at\": 3, \"finish_reason\": \"unfinished\"}\n"
    "{\"at\": 3, \"model\": \"m\", \"delta\": {\"content\": \"海\", \"reasoning_content\": \"\"}}\n"
    "{\"at\": 3, \"model\": \"m\", \"delta\": {\"content\": \"風\", \"reasoning_content\": \"\"}}\n";

static bool read_bytes(conversation *out, const char *bytes, size_t length, int *damaged_count)
{
    int file = memfd_create("conversation", 0);
    require(file >= 0 && write(file, bytes, length) == (ssize_t)length, "cannot write a file");
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    stk_error err;
    bool ok = conversation_read(out, path, damaged_count, &err);
    close(file);
    return ok;
}

static void assert_is_the_sample(const conversation *talk)
{
    require(talk->count == 4, "%d turns", talk->count);
    assert_string_equal(talk->title, "Trip");
    assert_string_equal(buffer_text(&talk->system), "Be brief");
    assert_string_equal(talk->turns[0].label, "a.txt");
    assert_string_equal(buffer_text(&talk->turns[0].content) + talk->turns[0].typed_start, "Read");
    assert_string_equal(buffer_text(&talk->turns[1].content), "new");
    assert_string_equal(buffer_text(&talk->turns[1].reasoning), "hm");
    assert_true(talk->turns[1].ending == ENDING_LENGTH && talk->turns[1].figures.output_tokens == 7);
    assert_string_equal(buffer_text(&talk->turns[2].content), "More");
    assert_string_equal(buffer_text(&talk->turns[3].content), "海風");
    assert_int_equal(talk->turns[3].ending, ENDING_UNFINISHED);
}

static void test_version_1_opens_and_survives_being_written_again(void **state)
{
    (void)state;
    conversation talk = {0};
    int damaged_count;
    assert_true(read_bytes(&talk, VERSION_1, strlen(VERSION_1), &damaged_count));
    assert_is_the_sample(&talk);
    buffer text = {0};
    conversation_serialize(&talk, &text);
    conversation_free(&talk);
    assert_true(read_bytes(&talk, buffer_text(&text), text.length, &damaged_count));
    assert_is_the_sample(&talk);
    assert_int_equal(damaged_count, 0);
    conversation_free(&talk);
    buffer_free(&text);
}

static void test_a_file_cut_anywhere_keeps_its_whole_lines(void **state)
{
    (void)state;
    static const int counts_after_line[] = {0, 0, 1, 2, 2, 3, 2, 2, 3, 4, 4, 4};
    int line = -1;
    for (size_t length = 0; length < strlen(VERSION_1); length++) {
        line += VERSION_1[length] == '\n';
        conversation talk = {0};
        int damaged_count;
        assert_int_equal(read_bytes(&talk, VERSION_1, length, &damaged_count), line >= 0);
        if (line >= 0) {
            assert_int_equal(talk.count, counts_after_line[line]);
            assert_int_equal(damaged_count, VERSION_1[length] != '\n' && VERSION_1[length - 1] != '\n');
        }
        conversation_free(&talk);
    }
}

static void test_a_damaged_line_costs_only_its_own_turn(void **state)
{
    (void)state;
    char damaged[sizeof VERSION_1];
    memcpy(damaged, VERSION_1, sizeof damaged);
    *strstr(damaged, "\"More\"") = '?';
    conversation talk = {0};
    int damaged_count;
    assert_true(read_bytes(&talk, damaged, strlen(damaged), &damaged_count));
    require(talk.count == 3 && damaged_count == 1, "%d turns, %d damaged lines", talk.count, damaged_count);
    assert_string_equal(buffer_text(&talk.turns[1].content), "new");
    assert_string_equal(buffer_text(&talk.turns[2].content), "海風");
    conversation_free(&talk);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_version_1_opens_and_survives_being_written_again),
        cmocka_unit_test(test_a_file_cut_anywhere_keeps_its_whole_lines),
        cmocka_unit_test(test_a_damaged_line_costs_only_its_own_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
