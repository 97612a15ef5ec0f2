/* The draft under random keys, in both of readline's modes. */
#include <locale.h>
#include <stdio.h>

#include <readline/readline.h>

#include "base/array.h"
#include "base/hash.h"
#include "base/utf8.h"
#include "tests/unit/check.h"
#include "tui/console/screen/draft.h"

enum {
    ROUNDS = 1500,
    KEYS_PER_ROUND = 40
};

static const char *const KEYS[] = {
    "\r",     "\r",     "\n",      "\t",    "\033[A", "\033[A", "\033[B", "\033[C", "\033[D",
    "\033[H", "\033[F", "\033[3~", "\x7f",  "\x01",   "\x04",   "\x07",   "\x0b",   "\x0e",
    "\x10",   "\x12",   "\x13",    "\x14",  "\x15",   "\x16",   "\x17",   "\x18",   "\x19",
    "\x1d",   "\x1f",   "\033",    "\033.", "\0333",  "\033p",  "\033r",  "\033<",  "\033>",
    "\033?",  "\033*",  "(",       ")",     "e",      "d",      "w",      "k",      "i",
    "u",      "/",      "f",       "c",     ".",      " ",      "海",     "é",      "\033[200~a\rb\033[201~",
    "\x18(",  "\x18)",  "\030e",   "\x03",  "\x03"};

/* What draft.c leaves unfreed on purpose. */
// NOLINTBEGIN(bugprone-reserved-identifier)
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libreadline";
}
// NOLINTEND(bugprone-reserved-identifier)

static void type(const char *bytes)
{
    key_reader reader = {0};
    keys_feed(&reader, bytes, strlen(bytes), 0);
    for (key_press key; keys_next(&reader, 10, &key);) {
        char *sent = NULL;
        if (is_control(&key, 'C')) {
            draft_interrupt();
            draft_remember(draft_text());
            draft_set("");
        } else if (draft_press(&key, &sent) == DRAFT_SEND) {
            require(utf8_valid_prefix(sent, strlen(sent)) == strlen(sent), "a sent line is not UTF-8");
            draft_remember(sent);
        }
        free(sent);
        require(draft_cursor() <= strlen(draft_text()), "the cursor is past the end");
    }
    keys_free(&reader);
}

static void test_random_keys(void **state)
{
    rl_variable_bind("editing-mode", *state);
    for (uint64_t round = 0; round < ROUNDS; round++) {
        for (uint64_t i = 0; i < KEYS_PER_ROUND; i++)
            type(KEYS[hash_mix(round, i) % COUNT_OF(KEYS)]);
        /* Whatever state that left, Ctrl-C gives a plain, empty line. */
        type("\x03");
        type("plain");
        require(strcmp(draft_text(), "plain") == 0 && !draft_prompt(), "round %d left \"%s\"", (int)round,
                draft_text());
    }
}

int main(void)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    setenv("INPUTRC", "/dev/null", 1);
    setenv("XDG_STATE_HOME", "/dev/null", 1);
    if (!draft_open(NULL))
        return 1;
    const struct CMUnitTest tests[] = {
        {.name = "test_emacs_mode", .test_func = test_random_keys, .initial_state = "emacs"},
        {.name = "test_vi_mode", .test_func = test_random_keys, .initial_state = "vi"},
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    draft_close();
    return failed;
}
