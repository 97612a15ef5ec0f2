/* The decoders of tokenizer.json. */
#include "engine/text/token_texts.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/array.h"
#include "engine/text/characters.h"
#include "engine/text/pattern.h"
#include "engine/text/stages.h"

typedef enum {
    DECODE_BYTE_LEVEL,
    DECODE_BYTE_FALLBACK,
    DECODE_REPLACE,
    DECODE_WORDS,
} decoder_kind;

typedef struct {
    decoder_kind kind;
    pattern *pattern;
    const char *text; /* the replacement, or the prefix of a token that continues a word */
    bool joins_punctuation;
} decoder_step;

typedef struct {
    decoder_step steps[STAGE_MAX_STEPS];
    size_t step_count;
    bool strips_leading_space;
} decoder_rules;

static bool add_replace(decoder_rules *rules, pattern *from, const char *to)
{
    rules->steps[rules->step_count++] = (decoder_step){.kind = DECODE_REPLACE, .pattern = from, .text = to};
    return from != NULL;
}

static bool read_step(decoder_rules *rules, const stage_step *source, stk_error *err)
{
    const json_t *settings = source->settings;
    if (step_is(source, "Replace"))
        return add_replace(rules, pattern_from_json(json_object_get(settings, "pattern"), err),
                           setting_text(settings, "content", ""));
    if (step_is(source, "Metaspace") || step_is(source, "BPEDecoder")) {
        bool is_metaspace = step_is(source, "Metaspace");
        const char *mark = is_metaspace ? setting_text(settings, "replacement", SPACE_MARK)
                                        : setting_text(settings, "suffix", "</w>");
        rules->strips_leading_space |= is_metaspace && metaspace_prepends(settings);
        return add_replace(rules, pattern_from_literal(mark, strlen(mark), err), " ");
    }
    if (step_is(source, "ByteLevel")) {
        rules->steps[rules->step_count++].kind = DECODE_BYTE_LEVEL;
    } else if (step_is(source, "ByteFallback")) {
        rules->steps[rules->step_count++].kind = DECODE_BYTE_FALLBACK;
    } else if (step_is(source, "WordPiece")) {
        rules->steps[rules->step_count++] =
            (decoder_step){.kind = DECODE_WORDS,
                           .text = setting_text(settings, "prefix", "##"),
                           .joins_punctuation = setting_flag(settings, "cleanup", true)};
        rules->strips_leading_space = true;
    } else if (step_is(source, "Strip")) {
        json_int_t start = json_integer_value(json_object_get(settings, "start"));
        if (strcmp(setting_text(settings, "content", ""), " ") != 0 || start > 1 ||
            json_integer_value(json_object_get(settings, "stop")) != 0)
            return FAIL(err, STK_UNSUPPORTED, "a Strip decoder may only remove one leading space");
        rules->strips_leading_space |= start == 1;
    } else if (!step_is(source, "Fuse")) {
        return FAIL(err, STK_UNSUPPORTED, "the decoder \"%s\" is not supported", source->type);
    }
    return true;
}

static bool read_rules(decoder_rules *rules, const json_t *decoder, stk_error *err)
{
    stage source = {0};
    if (!stage_flatten(decoder, "decoders", &source, err))
        return false;
    if (!json_is_object(decoder)) { /* tokens are joined by spaces */
        rules->steps[rules->step_count++].kind = DECODE_WORDS;
        rules->strips_leading_space = true;
    }
    for (size_t i = 0; i < source.count; i++)
        if (!read_step(rules, &source.steps[i], err))
            return false;
    return true;
}

static bool starts_with(const char *text, size_t length, const char *prefix)
{
    return length >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

static void decode_word(const decoder_step *step, const char *text, size_t length, buffer *out)
{
    static const char *const joined[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    bool continues = step->text && starts_with(text, length, step->text);
    size_t skipped = continues ? strlen(step->text) : 0;
    for (size_t i = 0; step->joins_punctuation && i < COUNT_OF(joined); i++)
        continues |= starts_with(text, length, joined[i]);
    if (!continues)
        buffer_append_byte(out, ' ');
    buffer_append(out, text + skipped, length - skipped);
}

static bool is_byte_token(const char *text, size_t length)
{
    return length == strlen("<0x00>") && starts_with(text, length, "<0x") && isxdigit((uint8_t)text[3]) &&
           isxdigit((uint8_t)text[4]) && text[5] == '>';
}

/* Raw bytes are final: no later step can work on half a character. */
static void decode_token(const decoder_rules *rules, pattern_search *search, const vocabulary *tokens,
                         int32_t id, buffer scratch[2], buffer *out)
{
    size_t length;
    const char *text = vocabulary_spelling(tokens, id, &length);
    for (size_t i = 0; i < rules->step_count && length != 0; i++) {
        const decoder_step *step = &rules->steps[i];
        if (step->kind == DECODE_BYTE_LEVEL && !tokens->entries[id].is_added &&
            byte_level_read(text, length, out))
            return;
        if (step->kind == DECODE_BYTE_FALLBACK && is_byte_token(text, length)) {
            buffer_append_byte(out, (char)strtol(text + strlen("<0x"), NULL, 16));
            return;
        }
        if (step->kind != DECODE_REPLACE && step->kind != DECODE_WORDS)
            continue;
        buffer *next = &scratch[text == scratch[0].data];
        buffer_truncate(next, 0);
        if (step->kind == DECODE_REPLACE)
            pattern_replace(step->pattern, search, text, length, step->text, next);
        else
            decode_word(step, text, length, next);
        text = buffer_text(next);
        length = next->length;
    }
    buffer_append(out, text, length);
}

static bool decode_all(token_texts *self, const decoder_rules *rules, const vocabulary *tokens,
                       stk_error *err)
{
    self->offsets = calloc((size_t)tokens->size + 1, sizeof *self->offsets);
    if (!self->offsets || !buffer_reserve(&self->bytes, tokens->spellings.length))
        return FAIL_NO_MEMORY(err);
    pattern_search search = {0};
    buffer scratch[2] = {0};
    for (int32_t id = 0; id < tokens->size; id++) {
        decode_token(rules, &search, tokens, id, scratch, &self->bytes);
        self->offsets[id + 1] = self->bytes.length;
    }
    bool failed = scratch[0].failed || scratch[1].failed || self->bytes.failed;
    buffer_free(&scratch[0]);
    buffer_free(&scratch[1]);
    return pattern_search_finish(&search, err) && (!failed || FAIL_NO_MEMORY(err));
}

bool token_texts_build(token_texts *self, const vocabulary *tokens, const json_t *decoder, stk_error *err)
{
    decoder_rules rules = {0};
    bool ok = read_rules(&rules, decoder, err) && decode_all(self, &rules, tokens, err);
    self->strips_leading_space = rules.strips_leading_space;
    for (size_t i = 0; i < rules.step_count; i++)
        pattern_free(rules.steps[i].pattern);
    return ok;
}

void token_texts_free(token_texts *self)
{
    buffer_free(&self->bytes);
    free(self->offsets);
}
