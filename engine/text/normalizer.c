/* The normalisers of tokenizer.json. */
#include "engine/text/normalizer.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/array.h"
#include "engine/text/characters.h"
#include "engine/text/stages.h"

enum {
    STRIP_LEFT = 1,
    STRIP_RIGHT = 2,
};

/* The steps that look at one character at a time. */
typedef enum {
    MAP_LOWERCASE,
    MAP_DROP_MARKS,
    MAP_DROP_NONSPACING_MARKS,
    MAP_CLEAN,
    MAP_CLEAN_FOR_NMT,
    MAP_SPACE_IDEOGRAPHS,
} character_map;

/* ASCII is normal in every form and never combines with what precedes it, so only the stretches of other
 * characters go to utf8proc, each with the character before it. */
static void apply_unicode_form(const normalizer_step *step, pattern_search *search, const char *text,
                               size_t length, buffer *out)
{
    (void)search;
    for (size_t at = 0; at < length;) {
        size_t start = at;
        while (start < length && (uint8_t)text[start] < 0x80)
            start++;
        size_t end = start;
        while (end < length && (uint8_t)text[end] >= 0x80)
            end++;
        start -= start > at && start < end;
        buffer_append(out, text + at, start - at);
        if (start == end)
            return;
        utf8proc_uint8_t *mapped = NULL;
        utf8proc_ssize_t size =
            utf8proc_map((const utf8proc_uint8_t *)text + start, (utf8proc_ssize_t)(end - start), &mapped,
                         (utf8proc_option_t)(step->options | UTF8PROC_STABLE));
        if (size < 0)
            out->failed = true;
        else
            buffer_append(out, mapped, (size_t)size);
        free(mapped);
        at = end;
    }
}

static bool is_ideograph(uint32_t code_point)
{
    static const uint32_t ranges[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                         {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                         {0x2F800, 0x2FA1F}};
    for (size_t i = 0; i < COUNT_OF(ranges) && code_point >= ranges[i][0]; i++)
        if (code_point <= ranges[i][1])
            return true;
    return false;
}

static const char *clean(uint32_t code_point)
{
    if (code_point == '\t' || code_point == '\n' || code_point == '\r')
        return " ";
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code_point);
    if (code_point == UTF8_REPLACEMENT || category >= UTF8PROC_CATEGORY_CC)
        return "";
    return character_is_whitespace(code_point) ? " " : NULL;
}

static const char *clean_for_nmt(uint32_t code_point)
{
    static const uint32_t blanks[] = {'\t',   '\n',   '\f',   '\r',   0x1680, 0x200B, 0x200C, 0x200D,
                                      0x200E, 0x200F, 0x2028, 0x2029, 0x2581, 0xFEFF, 0xFFFD};
    for (size_t i = 0; i < COUNT_OF(blanks); i++)
        if (code_point == blanks[i])
            return " ";
    bool is_control = (code_point > 0 && code_point < ' ') || code_point == 0x7F;
    return is_control || code_point == 0x8F || code_point == 0x9F ? "" : NULL;
}

/* What the character becomes, or NULL if it stays. `room` starts out as zeros. */
static const char *map_character(character_map map, uint32_t code_point, char room[UTF8_MAX_BYTES + 3])
{
    utf8proc_int32_t character = (utf8proc_int32_t)code_point;
    switch (map) {
    case MAP_LOWERCASE:
        if (code_point == 0x130) /* the one letter whose small form is two characters */
            return "i\xCC\x87";
        if (utf8proc_tolower(character) == character)
            return NULL;
        utf8_encode((uint32_t)utf8proc_tolower(character), room);
        return room;
    case MAP_DROP_MARKS: {
        utf8proc_category_t category = utf8proc_category(character);
        return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME ? "" : NULL;
    }
    case MAP_DROP_NONSPACING_MARKS:
        return utf8proc_category(character) == UTF8PROC_CATEGORY_MN ? "" : NULL;
    case MAP_CLEAN:
        return clean(code_point);
    case MAP_CLEAN_FOR_NMT:
        return clean_for_nmt(code_point);
    case MAP_SPACE_IDEOGRAPHS:
        if (!is_ideograph(code_point))
            return NULL;
        room[0] = ' ';
        room[1 + utf8_encode(code_point, room + 1)] = ' ';
        return room;
    }
    return NULL;
}

static void apply_character_map(const normalizer_step *step, pattern_search *search, const char *text,
                                size_t length, buffer *out)
{
    (void)search;
    size_t copied = 0;
    for (size_t at = 0; at < length;) {
        if ((text[at] >= 'a' && text[at] <= 'z') || text[at] == ' ') {
            at++;
            continue;
        }
        size_t start = at;
        char room[UTF8_MAX_BYTES + 3] = {0};
        const char *replacement = map_character(step->options, character_next(text, &at), room);
        if (replacement) {
            buffer_append(out, text + copied, start - copied);
            buffer_append_text(out, replacement);
            copied = at;
        }
    }
    buffer_append(out, text + copied, length - copied);
}

static void apply_strip(const normalizer_step *step, pattern_search *search, const char *text, size_t length,
                        buffer *out)
{
    (void)search;
    size_t start = 0;
    for (size_t at = 0; step->options & STRIP_LEFT && at < length; start = at)
        if (!character_is_whitespace(character_next(text, &at)))
            break;
    size_t end = length;
    for (size_t at = length; step->options & STRIP_RIGHT && at > start; end = at)
        if (!character_is_whitespace(character_previous(text, &at)))
            break;
    buffer_append(out, text + start, end - start);
}

static void apply_prepend(const normalizer_step *step, pattern_search *search, const char *text,
                          size_t length, buffer *out)
{
    (void)search;
    buffer_append_text(out, step->content);
    buffer_append(out, text, length);
}

static void apply_replace(const normalizer_step *step, pattern_search *search, const char *text,
                          size_t length, buffer *out)
{
    pattern_replace(step->pattern, search, text, length, step->content, out);
}

static void apply_charsmap(const normalizer_step *step, pattern_search *search, const char *text,
                           size_t length, buffer *out)
{
    (void)search;
    charsmap_apply(step->charsmap, text, length, out);
}

static void apply_byte_level(const normalizer_step *step, pattern_search *search, const char *text,
                             size_t length, buffer *out)
{
    (void)step;
    (void)search;
    byte_level_spell(text, length, out);
}

static const struct {
    const char *type;
    normalizer_function *apply;
    int options;
} plain_steps[] = {
    {"NFC", apply_unicode_form, UTF8PROC_COMPOSE},
    {"NFD", apply_unicode_form, UTF8PROC_DECOMPOSE},
    {"NFKC", apply_unicode_form, UTF8PROC_COMPOSE | UTF8PROC_COMPAT},
    {"NFKD", apply_unicode_form, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT},
    {"Lowercase", apply_character_map, MAP_LOWERCASE},
    {"StripAccents", apply_character_map, MAP_DROP_MARKS},
    {"Nmt", apply_character_map, MAP_CLEAN_FOR_NMT},
    {"ByteLevel", apply_byte_level, 0},
};

enum {
    BERT_MAX_STEPS = 5
};

static normalizer_step *add_step(normalizer *self, normalizer_function *apply, int options)
{
    self->steps[self->step_count] = (normalizer_step){.apply = apply, .options = options};
    return &self->steps[self->step_count++];
}

static void add_bert_steps(normalizer *self, const json_t *settings)
{
    bool lowercase = setting_flag(settings, "lowercase", true);
    if (setting_flag(settings, "clean_text", true))
        add_step(self, apply_character_map, MAP_CLEAN);
    if (setting_flag(settings, "handle_chinese_chars", true))
        add_step(self, apply_character_map, MAP_SPACE_IDEOGRAPHS);
    if (setting_flag(settings, "strip_accents", lowercase)) {
        add_step(self, apply_unicode_form, UTF8PROC_DECOMPOSE);
        add_step(self, apply_character_map, MAP_DROP_NONSPACING_MARKS);
    }
    if (lowercase)
        add_step(self, apply_character_map, MAP_LOWERCASE);
}

static bool read_step(normalizer *self, const stage_step *source, stk_error *err)
{
    if (self->step_count + BERT_MAX_STEPS > NORMALIZER_MAX_STEPS)
        return FAIL(err, STK_UNSUPPORTED, "there are too many normalizers");
    const json_t *settings = source->settings;
    for (size_t i = 0; i < COUNT_OF(plain_steps); i++) {
        if (step_is(source, plain_steps[i].type)) {
            add_step(self, plain_steps[i].apply, plain_steps[i].options);
            return true;
        }
    }
    if (step_is(source, "BertNormalizer")) {
        add_bert_steps(self, settings);
    } else if (step_is(source, "Strip")) {
        add_step(self, apply_strip,
                 (setting_flag(settings, "strip_left", true) ? STRIP_LEFT : 0) |
                     (setting_flag(settings, "strip_right", true) ? STRIP_RIGHT : 0));
    } else if (step_is(source, "Prepend")) {
        add_step(self, apply_prepend, 0)->content = setting_text(settings, "prepend", "");
    } else if (step_is(source, "Replace")) {
        normalizer_step *step = add_step(self, apply_replace, 0);
        step->content = setting_text(settings, "content", "");
        step->pattern = pattern_from_json(json_object_get(settings, "pattern"), err);
        return step->pattern != NULL;
    } else if (step_is(source, "Precompiled")) {
        const char *rules = setting_text(settings, "precompiled_charsmap", "");
        if (*rules == '\0')
            return true;
        normalizer_step *step = add_step(self, apply_charsmap, 0);
        step->charsmap = charsmap_from_base64(rules, err);
        return step->charsmap != NULL;
    } else {
        return FAIL(err, STK_UNSUPPORTED, "the normalizer \"%s\" is not supported", source->type);
    }
    return true;
}

bool normalizer_read(normalizer *self, const json_t *description, stk_error *err)
{
    stage source = {0};
    if (!stage_flatten(description, "normalizers", &source, err))
        return false;
    for (size_t i = 0; i < source.count; i++)
        if (!read_step(self, &source.steps[i], err))
            return false;
    return true;
}

void normalizer_free(normalizer *self)
{
    for (size_t i = 0; i < self->step_count; i++) {
        pattern_free(self->steps[i].pattern);
        free(self->steps[i].charsmap);
    }
}

const char *normalizer_apply(const normalizer *self, pattern_search *search, const char *text, size_t *length,
                             buffer scratch[2])
{
    for (size_t i = 0; i < self->step_count && *length != 0; i++) {
        buffer *out = &scratch[i % 2];
        buffer_truncate(out, 0);
        self->steps[i].apply(&self->steps[i], search, text, *length, out);
        text = buffer_text(out);
        *length = out->length;
    }
    return text;
}
