/* Loading a tokenizer from a model folder. */
#include <stdlib.h>

#include "base/array.h"
#include "base/file.h"
#include "engine/text/stages.h"
#include "engine/text/tiktoken.h"

enum {
    MAX_FILE_BYTES = 256 << 20
};

/* The two members of the model that are too large to parse into a tree. */
typedef struct {
    json_cursor vocabulary;
    json_cursor merges;
} large_members;

/* Parses the object, or its "model", into `out`, except for the large members. */
static bool read_members(json_cursor *text, bool is_model, json_t *out, large_members *large, buffer *key)
{
    bool ok = out != NULL;
    json_cursor_expect(text, '{');
    while (ok && json_cursor_next_item(text, '}')) {
        buffer_truncate(key, 0);
        json_cursor_string(text, key);
        json_cursor_expect(text, ':');
        const char *name = buffer_text(key);
        if (is_model && strcmp(name, "vocab") == 0) {
            large->vocabulary = json_cursor_skip(text);
        } else if (is_model && strcmp(name, "merges") == 0) {
            large->merges = json_cursor_skip(text);
        } else if (!is_model && strcmp(name, "model") == 0) {
            ok = json_object_set_new(out, name, json_object()) == 0 &&
                 read_members(text, true, json_object_get(out, name), large, key);
        } else {
            json_cursor value = json_cursor_skip(text);
            ok = json_object_set_new(out, name, json_parse(value.at, (size_t)(value.end - value.at), NULL)) ==
                 0;
        }
    }
    return ok && !text->failed;
}

static bool read_description(tokenizer *self, const buffer *file, large_members *large, stk_error *err)
{
    const char *start = buffer_text(file);
    json_cursor text = {.at = start, .end = start + file->length};
    self->description = json_object();
    buffer key = {0};
    bool ok = read_members(&text, false, self->description, large, &key);
    bool is_starved = json_was_starved() || key.failed;
    buffer_free(&key);
    if (is_starved)
        return FAIL_NO_MEMORY(err);
    if (!ok)
        return FAIL(err, STK_INVALID, "invalid JSON near byte %zu of %zu; download the file again",
                    (size_t)(text.at - start), file->length);
    return word_model_read_vocabulary(&self->model, large->vocabulary, err);
}

/* A BERT folder may hold only vocab.txt, with a token on each line, and imply the rest. */
static bool read_bert_vocabulary(tokenizer *self, const buffer *file, const json_t *config, stk_error *err)
{
    vocabulary *tokens = &self->model.tokens;
    for (const char *line = buffer_text(file); *line;) {
        size_t length = strcspn(line, "\n");
        if (!vocabulary_set(tokens, tokens->size, line, length - (length > 0 && line[length - 1] == '\r'),
                            err))
            return false;
        line += length + (line[length] == '\n');
    }
    if (!vocabulary_index(tokens, err))
        return false;
    json_t *added = json_array();
    static const char *const specials[] = {"[CLS]", "[SEP]", "[UNK]", "[PAD]", "[MASK]"};
    int ids[COUNT_OF(specials)];
    bool ok = true;
    for (size_t i = 0; i < COUNT_OF(specials); i++) {
        ids[i] = vocabulary_find(tokens, specials[i], strlen(specials[i]));
        if (ids[i] != NO_TOKEN)
            ok &= json_array_append_new(added, json_pack("{s:i, s:s, s:b}", "id", ids[i], "content",
                                                         specials[i], "special", true)) == 0;
    }
    bool lowercase = setting_flag(config, "do_lower_case", true);
    self->description = json_pack(
        "{s:o, s:{s:s, s:b, s:b, s:b}, s:{s:s}, s:{s:s, s:s, s:s}, s:{s:s, s:[s,i], s:[s,i]}, s:{s:s}}",
        "added_tokens", added, "normalizer", "type", "BertNormalizer", "lowercase", lowercase,
        "strip_accents", setting_flag(config, "strip_accents", lowercase), "handle_chinese_chars",
        setting_flag(config, "tokenize_chinese_chars", true), "pre_tokenizer", "type", "BertPreTokenizer",
        "model", "type", "WordPiece", "unk_token", "[UNK]", "continuing_subword_prefix", "##",
        "post_processor", "type", "BertProcessing", "cls", specials[0], ids[0], "sep", specials[1], ids[1],
        "decoder", "type", "WordPiece");
    return (ok && self->description) || FAIL_NO_MEMORY(err);
}

/* tokenizer_config.json, with what it leaves unsaid taken from special_tokens_map.json. */
static json_t *read_config(const char *folder, stk_error *err)
{
    static const char *const names[] = {"tokenizer_config.json", "special_tokens_map.json"};
    json_t *config = json_object();
    if (!config)
        (void)FAIL_NO_MEMORY(err);
    for (size_t i = 0; config && i < COUNT_OF(names); i++) {
        char path[PATH_MAX];
        bool has_path = path_join(path, folder, names[i], err);
        if (has_path && !path_is_file(path))
            continue;
        json_t *file = has_path ? json_read_object(path, err) : NULL;
        if (!file || (json_object_update_missing(config, file) != 0 && !FAIL_NO_MEMORY(err))) {
            json_decref(config);
            config = NULL;
        }
        json_decref(file);
    }
    return config;
}

/* A token is given as its text, or as an object that holds it. */
static const char *token_content(const json_t *token)
{
    return json_is_string(token) ? json_string_value(token) : setting_text(token, "content", NULL);
}

static bool add_normalized(tokenizer *self, added_token token, const char *content, stk_error *err)
{
    pattern_search search = {0};
    buffer scratch[2] = {0};
    const char *text = normalizer_apply(&self->normalizer, &search, content, &token.length, scratch);
    bool ok = pattern_search_finish(&search, err) &&
              (!(scratch[0].failed || scratch[1].failed) || FAIL_NO_MEMORY(err)) &&
              added_tokens_add(&self->normalized_tokens, token, text, err);
    buffer_free(&scratch[0]);
    buffer_free(&scratch[1]);
    return ok;
}

/* The first description of an id counts. */
static bool add_token(tokenizer *self, double id, const json_t *settings, bool is_special, stk_error *err)
{
    vocabulary *tokens = &self->model.tokens;
    const char *content = token_content(settings);
    if (!content)
        return FAIL(err, STK_INVALID, "added token %g has no \"content\"", id);
    if (id >= 0 && id < tokens->size && tokens->entries[(int32_t)id].is_added)
        return true;
    if (!vocabulary_set(tokens, id, content, strlen(content), err))
        return false;
    added_token token = {.length = strlen(content),
                         .id = (int32_t)id,
                         .is_special = setting_flag(settings, "special", is_special),
                         .single_word = setting_flag(settings, "single_word", false),
                         .takes_space_before = setting_flag(settings, "lstrip", false),
                         .takes_space_after = setting_flag(settings, "rstrip", false)};
    tokens->entries[token.id].is_added = true;
    tokens->entries[token.id].is_special = token.is_special;
    if (!added_tokens_add(&self->added_spellings, token, content, err))
        return false;
    if (setting_flag(settings, "normalized", !token.is_special)) {
        if (!add_normalized(self, token, content, err))
            return false;
        if (!token.is_special || self->normalizer.step_count == 0)
            return true;
        token.only_with_plain_spans = true;
    }
    return added_tokens_add(&self->raw_tokens, token, content, err);
}

static bool read_added_tokens(tokenizer *self, const json_t *config, stk_error *err)
{
    size_t index;
    const char *key;
    json_t *token;
    json_array_foreach (json_object_get(self->description, "added_tokens"), index, token) {
        const json_t *id = json_object_get(token, "id");
        if (!add_token(self, json_is_number(id) ? json_number_value(id) : NO_TOKEN, token, false, err))
            return false;
    }
    json_object_foreach (json_object_get(config, "added_tokens_decoder"), key, token) {
        char *end;
        long id = strtol(key, &end, 10);
        if (!add_token(self, end == key ? NO_TOKEN : (double)id, token, false, err))
            return false;
    }
    static const char *const roles[] = {"bos_token", "eos_token", "unk_token", "pad_token",
                                        "sep_token", "cls_token", "mask_token"};
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        token = json_object_get(config, roles[i]);
        const char *content = token_content(token);
        int32_t id = content ? vocabulary_find(&self->model.tokens, content, strlen(content)) : NO_TOKEN;
        if (id != NO_TOKEN && !add_token(self, id, token, true, err))
            return false;
    }
    added_tokens_sort(&self->raw_tokens);
    added_tokens_sort(&self->normalized_tokens);
    added_tokens_sort(&self->added_spellings);
    return true;
}

/* A token that is matched in normalised text stands for that text, with any space that it took. */
static bool respell_normalized_tokens(tokenizer *self, stk_error *err)
{
    vocabulary *tokens = &self->model.tokens;
    for (size_t i = 0; i < self->normalized_tokens.count; i++) {
        const added_token *token = &self->normalized_tokens.tokens[i];
        if (!vocabulary_set(tokens, token->id, token->text, token->length, err))
            return false;
        tokens->entries[token->id].is_added = true;
        tokens->entries[token->id].is_special = token->is_special;
    }
    return true;
}

static bool copy_token_text(const json_t *config, const char *role, char **copy, stk_error *err)
{
    const char *content = token_content(json_object_get(config, role));
    if (!content)
        return true;
    *copy = strdup(content);
    return *copy || FAIL_NO_MEMORY(err);
}

static bool read_pipeline(tokenizer *self, const json_t *config, json_cursor merges, stk_error *err)
{
    const json_t *parts = self->description;
    const vocabulary *tokens = &self->model.tokens;
    return normalizer_read(&self->normalizer, json_object_get(parts, "normalizer"), err) &&
           read_added_tokens(self, config, err) &&
           pretokenizer_read(&self->pretokenizer, json_object_get(parts, "pre_tokenizer"), err) &&
           word_model_read_rules(&self->model, json_object_get(parts, "model"), merges, err) &&
           framing_read(&self->framing, json_object_get(parts, "post_processor"), tokens->size, err) &&
           respell_normalized_tokens(self, err) &&
           token_texts_build(&self->texts, tokens, json_object_get(parts, "decoder"), err) &&
           copy_token_text(config, "eos_token", &self->eos_text, err);
}

typedef enum {
    FORM_JSON,
    FORM_BERT,
    FORM_TIKTOKEN,
    FORM_COUNT
} file_form;

static bool find_file(const char *folder, char path[PATH_MAX], file_form *form, stk_error *err)
{
    static const char *const names[FORM_COUNT] = {"tokenizer.json", "vocab.txt", "tiktoken.model"};
    for (*form = 0; *form < FORM_COUNT; ++*form) {
        if (!path_join(path, folder, names[*form], err))
            return false;
        if (path_is_file(path))
            return true;
    }
    return FAIL(err, STK_NOT_FOUND,
                "%s has no tokenizer.json; transformers' AutoTokenizer.save_pretrained writes one", folder);
}

static bool read_file(tokenizer *self, const buffer *file, file_form form, const json_t *config,
                      stk_error *err)
{
    if (strncmp(buffer_text(file), "version https://git-lfs", strlen("version https://git-lfs")) == 0)
        return FAIL(err, STK_INVALID, "a git-lfs pointer, not the file itself; run `git lfs pull` there");
    large_members large = {0};
    bool ok = form == FORM_BERT       ? read_bert_vocabulary(self, file, config, err)
              : form == FORM_TIKTOKEN ? tiktoken_read(self, file, config, err)
                                      : read_description(self, file, &large, err);
    return ok && read_pipeline(self, config, large.merges, err);
}

static bool read_folder(tokenizer *self, const char *folder, const json_t *config, stk_error *err)
{
    char path[PATH_MAX];
    file_form form;
    if (!find_file(folder, path, &form, err))
        return false;
    buffer file = {0};
    /* The usual file is spared a pass over its megabytes. */
    bool ok = file_read(path, MAX_FILE_BYTES, &file, err) &&
              (*buffer_text(&file) == '{' || text_decode(&file, err)) &&
              (read_file(self, &file, form, config, err) || FAIL_WITHIN(err, "%s", path));
    buffer_free(&file);
    return ok;
}

tokenizer *tokenizer_load(const char *folder, stk_error *err)
{
    json_t *config = read_config(folder, err);
    if (!config)
        return NULL;
    tokenizer *self = calloc(1, sizeof *self);
    if (!(self ? read_folder(self, folder, config, err) : FAIL_NO_MEMORY(err))) {
        tokenizer_free(self);
        self = NULL;
    }
    json_decref(config);
    return self;
}

void tokenizer_free(tokenizer *self)
{
    if (!self)
        return;
    json_decref(self->description);
    added_tokens_free(&self->raw_tokens);
    normalizer_free(&self->normalizer);
    added_tokens_free(&self->normalized_tokens);
    pretokenizer_free(&self->pretokenizer);
    word_model_free(&self->model);
    token_texts_free(&self->texts);
    added_tokens_free(&self->added_spellings);
    free(self->eos_text);
    free(self);
}
