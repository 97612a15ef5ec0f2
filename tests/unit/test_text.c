/* What the drivers cannot show: several threads on one tokenizer, template and grammar, and broken UTF-8. */
#include "tests/unit/check.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/json.h"
#include "chat_templates/chat.h"
#include "engine/decode/grammar/grammar.h"

enum {
    THREAD_COUNT = 4,
    ROUND_COUNT = 200,
    TOKEN_A = 0,
    TOKEN_AB = 2,
    END_TOKEN = 6,
};

static const char tokenizer_text[] =
    "{\"added_tokens\": [{\"id\": 6, \"content\": \"<e>\", \"special\": true}],"
    " \"pre_tokenizer\": {\"type\": \"Split\", \"pattern\": {\"Regex\": \"\\\\w+\"}},"
    " \"decoder\": {\"type\": \"Fuse\"},"
    " \"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"ab\": 2, \"<\": 3, \"e\": 4, \">\": 5}, \"merges\": [\"a "
    "b\"]}}";
static const char template_text[] = "{% for m in messages %}{{ 'a' 'b' + m.content + '<e>' }}{% endfor %}";

typedef struct {
    tokenizer *source;
    chat_template *template;
    grammar *rules;
} shared_parts;

/* The "<e>" of the message stays text, and that of the template is the end token. */
static bool prompt_is_right(const shared_parts *parts)
{
    static const int32_t expected[] = {TOKEN_AB, 3, 4, 5, END_TOKEN};
    json_t *messages = json_pack("[{s:s, s:s}]", "role", "user", "content", "<e>");
    chat_prompt prompt = {0};
    token_list tokens = {0};
    bool ok = chat_render(parts->template, &(chat_input){.messages = messages}, &prompt, NULL) &&
              tokenizer_encode(parts->source,
                               &(tokenizer_input){prompt.text.data, prompt.text.length, false, prompt.spans,
                                                  prompt.span_count},
                               &tokens, NULL) &&
              tokens.count == COUNT_OF(expected) && memcmp(tokens.ids, expected, sizeof expected) == 0;
    free(tokens.ids);
    chat_prompt_free(&prompt);
    json_decref(messages);
    return ok;
}

static bool masks_are_right(const shared_parts *parts)
{
    grammar_matcher *matcher = grammar_matcher_create(parts->rules, NULL);
    uint32_t before = 0;
    uint32_t after = 0;
    bool ok = matcher && grammar_matcher_fill_mask(matcher, &before, NULL) &&
              !grammar_matcher_accept(matcher, END_TOKEN, NULL) &&
              grammar_matcher_accept(matcher, TOKEN_AB, NULL) &&
              grammar_matcher_fill_mask(matcher, &after, NULL);
    grammar_matcher_free(matcher);
    return ok && before == (1U << TOKEN_A | 1U << TOKEN_AB) && after == (before | 1U << END_TOKEN);
}

/* Returns its argument if all went well. */
static void *work(void *parts)
{
    for (int round = 0; round < ROUND_COUNT; round++)
        if (!prompt_is_right(parts) || !masks_are_right(parts))
            return NULL;
    return parts;
}

static tokenizer *load_tokenizer(void)
{
    char folder[] = "/tmp/stoker-text-XXXXXX";
    char path[PATH_MAX];
    require(mkdtemp(folder) && path_join(path, folder, "tokenizer.json", NULL), "no temporary folder");
    FILE *file = fopen(path, "w");
    require(file && fputs(tokenizer_text, file) >= 0 && fclose(file) == 0, "cannot write %s", path);
    stk_error err;
    tokenizer *source = tokenizer_load(folder, &err);
    unlink(path);
    rmdir(folder);
    require(source, "%s", err.message);
    return source;
}

static void threads_share_them(void **state)
{
    (void)state;
    shared_parts parts = {.source = load_tokenizer(),
                          .template = chat_template_compile(template_text, strlen(template_text), NULL)};
    grammar_vocabulary *vocabulary =
        grammar_vocabulary_create(parts.source, END_TOKEN + 1, &(int32_t){END_TOKEN}, 1, NULL);
    json_t *regex = json_string("(ab)+");
    parts.rules =
        grammar_compile(vocabulary, &(grammar_request){.kind = GRAMMAR_REGEX, .value = regex}, NULL);
    assert_true(parts.template && parts.rules);
    pthread_t threads[THREAD_COUNT];
    for (int i = 0; i < THREAD_COUNT; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &parts), 0);
    for (int i = 0; i < THREAD_COUNT; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    grammar_free(parts.rules);
    json_decref(regex);
    grammar_vocabulary_free(vocabulary);

    chat_template_free(parts.template);
    tokenizer_free(parts.source);
}

static void text_that_is_not_utf8_is_refused(void **state)
{
    (void)state;
    tokenizer *source = load_tokenizer();
    token_list tokens = {0};
    stk_error err;
    assert_false(tokenizer_encode(source, &(tokenizer_input){.text = "ab\xC3", .length = 3}, &tokens, &err));
    assert_contains(err.message, "UTF-8 at byte 2");
    assert_null(chat_template_compile("\xC3", 1, &err));
    assert_contains(err.message, "UTF-8");
    tokenizer_free(source);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_them),
        cmocka_unit_test(text_that_is_not_utf8_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
