/* Reading a tokenizer's model, and the two kinds that only look words up: WordLevel and WordPiece. */
#include "engine/text/word_model.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "engine/text/characters.h"
#include "engine/text/stages.h"

enum {
    DEFAULT_MAX_WORD_CHARACTERS = 100,
    UNKNOWN_PENALTY = 10, /* how far SentencePiece scores an unknown character below the rarest token */
};

bool word_work_reserve(word_work *work, size_t extra)
{
    token_list *out = work->out;
    if (out->count + extra <= out->capacity || ARRAY_RESERVE(out->ids, out->capacity, out->count + extra))
        return true;
    work->out_of_memory = true;
    return false;
}

void word_work_push(word_work *work, int32_t id)
{
    if (id == NO_TOKEN)
        work->lacks_unknown_token = true;
    else if (word_work_reserve(work, 1))
        work->out->ids[work->out->count++] = id;
}

bool word_model_can_spell(const word_model *self, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (self->byte_ids[(uint8_t)bytes[i]] == NO_TOKEN)
            return false;
    return true;
}

static void word_level_encode(const word_model *self, word_work *work, const char *word, size_t length)
{
    int32_t id = vocabulary_find_plain(&self->tokens, word, length);
    word_work_push(work, id == NO_TOKEN ? self->unknown_id : id);
}

/* The longest token at `*at`, which moves past it. */
static int32_t take_longest_piece(const word_model *self, buffer *spelling, const char *word, size_t length,
                                  size_t *at)
{
    buffer_truncate(spelling, 0);
    buffer_append_text(spelling, *at > 0 ? self->continuing_prefix : "");
    size_t prefix_length = spelling->length;
    buffer_append(spelling, word + *at, length - *at);
    for (size_t end = length; end > *at && !spelling->failed; character_previous(word, &end)) {
        int32_t id = vocabulary_find_plain(&self->tokens, spelling->data, prefix_length + end - *at);
        if (id != NO_TOKEN) {
            *at = end;
            return id;
        }
    }
    return NO_TOKEN;
}

static void wordpiece_encode(const word_model *self, word_work *work, const char *word, size_t length)
{
    size_t character_count = 0;
    for (size_t at = 0; at < length; at += character_size(word[at]))
        character_count++;
    size_t first = work->out->count;
    size_t at = 0;
    while (at < length && character_count <= self->max_word_characters) {
        int32_t id = take_longest_piece(self, &work->text, word, length, &at);
        if (id == NO_TOKEN)
            break;
        word_work_push(work, id);
    }
    if (at < length) {
        work->out->count = first;
        word_work_push(work, self->unknown_id);
    }
}

/* One entry of {"spelling": id, ...}, or of [["spelling", score], ...]. */
static bool read_entry(word_model *self, json_cursor *text, bool is_scored, buffer *spelling, stk_error *err)
{
    buffer_truncate(spelling, 0);
    if (is_scored)
        json_cursor_expect(text, '[');
    json_cursor_string(text, spelling);
    json_cursor_expect(text, is_scored ? ',' : ':');
    double number = json_cursor_number(text);
    if (spelling->failed)
        return FAIL_NO_MEMORY(err);
    if (!is_scored)
        return vocabulary_set(&self->tokens, number, buffer_text(spelling), spelling->length, err);
    json_cursor_expect(text, ']');
    int32_t id = self->tokens.size;
    if (!ARRAY_RESERVE(self->scores, self->score_capacity, (size_t)id + 1))
        return FAIL_NO_MEMORY(err);
    self->scores[id] = number;
    self->unknown_score = MIN(self->unknown_score, number - UNKNOWN_PENALTY);
    return vocabulary_set(&self->tokens, id, buffer_text(spelling), spelling->length, err);
}

bool word_model_read_vocabulary(word_model *self, json_cursor text, stk_error *err)
{
    bool is_scored = json_cursor_peek(&text) == '[';
    json_cursor_expect(&text, is_scored ? '[' : '{');
    buffer spelling = {0};
    bool ok = true;
    while (ok && json_cursor_next_item(&text, is_scored ? ']' : '}'))
        ok = read_entry(self, &text, is_scored, &spelling, err);
    buffer_free(&spelling);
    if (ok && text.failed)
        return FAIL(err, STK_INVALID, "the model's \"vocab\" is missing or malformed");
    return ok && vocabulary_index(&self->tokens, err);
}

/* Older files do not say. */
static const char *model_type(const word_model *self, const json_t *settings, bool has_merges)
{
    const char *guess = has_merges                                           ? "BPE"
                        : self->scores                                       ? "Unigram"
                        : json_member(settings, "continuing_subword_prefix") ? "WordPiece"
                                                                             : "WordLevel";
    return setting_text(settings, "type", guess);
}

static void read_shared_settings(word_model *self, const json_t *settings)
{
    const char *unknown = setting_text(settings, "unk_token", "");
    self->unknown_id = vocabulary_find(&self->tokens, unknown, strlen(unknown));
    const json_t *unknown_id = json_member(settings, "unk_id");
    if (unknown_id && json_integer_value(unknown_id) >= 0 &&
        json_integer_value(unknown_id) < self->tokens.size)
        self->unknown_id = (int32_t)json_integer_value(unknown_id);
    self->fuses_unknown = setting_flag(settings, "fuse_unk", false);
    self->prefers_whole_words = setting_flag(settings, "ignore_merges", false);
    self->continuing_prefix = setting_text(settings, "continuing_subword_prefix", "");
    self->final_suffix = setting_text(settings, "end_of_word_suffix", "");
    const json_t *limit = json_member(settings, "max_input_chars_per_word");
    self->max_word_characters = limit ? (size_t)json_integer_value(limit) : DEFAULT_MAX_WORD_CHARACTERS;
    bool falls_back = setting_flag(settings, "byte_fallback", false);
    for (unsigned byte = 0; byte < COUNT_OF(self->byte_ids); byte++) {
        char spelling[sizeof "<0x00>"];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        self->byte_ids[byte] =
            falls_back ? vocabulary_find(&self->tokens, spelling, strlen(spelling)) : NO_TOKEN;
    }
}

bool word_model_read_rules(word_model *self, const json_t *settings, json_cursor merges, stk_error *err)
{
    read_shared_settings(self, settings);
    const char *type = model_type(self, settings, merges.at != NULL);
    if (strcmp(type, "BPE") == 0) {
        self->encode = bpe_encode;
        return bpe_read_merges(self, merges, err);
    }
    if (strcmp(type, "Unigram") == 0) {
        self->encode = unigram_encode;
        return self->scores ? unigram_index_prefixes(self, err)
                            : FAIL(err, STK_INVALID, "a Unigram vocabulary must be a list with scores");
    }
    if (strcmp(type, "WordPiece") == 0)
        self->encode = wordpiece_encode;
    else if (strcmp(type, "WordLevel") == 0)
        self->encode = word_level_encode;
    else
        return FAIL(err, STK_UNSUPPORTED, "the tokenizer model \"%s\" is not supported", type);
    return true;
}

void word_model_free(word_model *self)
{
    vocabulary_free(&self->tokens);
    free(self->scores);
    free(self->prefix_bits);
    free(self->merges);
}
