/* The pre-tokenizers of tokenizer.json. Each step hands its pieces straight to the next, so no list of words
 * is ever built. */
#include "engine/text/pretokenizer.h"

#include <string.h>

#include "base/array.h"
#include "engine/text/characters.h"
#include "engine/text/stages.h"

enum {
    MAX_STEPS_PER_TYPE = 3
};

static const char byte_level_regex[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

static void run_step(pretokenizer_run *run, size_t index, const char *text, size_t length, bool is_first);

static bool find_delimiter(const pretokenizer_step *step, pattern_search *search, const char *text,
                           size_t length, size_t from, text_span *match)
{
    if (step->pattern)
        return pattern_find(step->pattern, search, text, length, from, match);
    for (size_t at = from; at < length;) {
        size_t start = at;
        if (step->is_delimiter(character_next(text, &at))) {
            *match = (text_span){start, at};
            return true;
        }
    }
    return false;
}

/* Whether a stretch of text stays in one piece with the stretch before it. */
static bool joins_previous(split_behavior behavior, bool previous_is_delimiter, bool is_delimiter)
{
    switch (behavior) {
    case SPLIT_MERGED_WITH_PREVIOUS:
        return is_delimiter && !previous_is_delimiter;
    case SPLIT_MERGED_WITH_NEXT:
        return previous_is_delimiter && !is_delimiter;
    case SPLIT_CONTIGUOUS:
        return is_delimiter == previous_is_delimiter;
    default:
        return false;
    }
}

static void split(pretokenizer_run *run, size_t index, const char *text, size_t length, bool is_first)
{
    const pretokenizer_step *step = &run->rules->steps[index];
    text_span piece = {0, 0};
    text_span match = {0, 0};
    bool previous_is_delimiter = false;
    for (size_t at = 0; at < length;) {
        if (at == match.end && !find_delimiter(step, run->search, text, length, at, &match))
            match = (text_span){length, length};
        bool is_delimiter = (at == match.start) != step->invert;
        size_t end = at == match.start ? match.end : match.start;
        if (!joins_previous(step->behavior, previous_is_delimiter, is_delimiter)) {
            run_step(run, index + 1, text + piece.start, piece.end - piece.start,
                     is_first && piece.start == 0);
            piece.start = is_delimiter && step->behavior == SPLIT_REMOVED ? end : at;
        }
        piece.end = at = end;
        previous_is_delimiter = is_delimiter;
    }
    run_step(run, index + 1, text + piece.start, piece.end - piece.start, is_first && piece.start == 0);
}

static void mark_spaces(const pretokenizer_step *step, pattern_search *search, const char *text,
                        size_t length, bool is_first, buffer *out)
{
    size_t mark_length = strlen(step->mark);
    bool is_marked = text[0] == ' ' || (length >= mark_length && memcmp(text, step->mark, mark_length) == 0);
    if (!is_marked && (is_first ? step->marks_first : step->marks_others))
        buffer_append(out, step->mark, mark_length);
    pattern_replace(step->pattern, search, text, length, step->mark, out);
}

static void run_step(pretokenizer_run *run, size_t index, const char *text, size_t length, bool is_first)
{
    for (; length > 0 && index < run->rules->step_count; index++) {
        const pretokenizer_step *step = &run->rules->steps[index];
        buffer *out = &run->scratch[index];
        out->length = 0;
        switch (step->kind) {
        case PRETOKENIZER_SPLIT:
            split(run, index, text, length, is_first);
            return;
        case PRETOKENIZER_PREFIX_SPACE:
            if (text[0] != ' ')
                buffer_append_byte(out, ' ');
            buffer_append(out, text, length);
            break;
        case PRETOKENIZER_MARK_SPACES:
            mark_spaces(step, run->search, text, length, is_first, out);
            break;
        case PRETOKENIZER_SPELL_BYTES:
            byte_level_spell(text, length, out);
            break;
        }
        text = out->data;
        length = out->length;
    }
    if (length > 0)
        run->take_word(run->context, text, length);
}

void pretokenizer_split(pretokenizer_run *run, const char *text, size_t length, bool is_first)
{
    run_step(run, 0, text, length, is_first);
}

static void add_step(pretokenizer *self, pretokenizer_step step)
{
    self->steps[self->step_count++] = step;
}

static void add_class_split(pretokenizer *self, bool (*is_delimiter)(uint32_t), split_behavior behavior)
{
    add_step(self, (pretokenizer_step){.is_delimiter = is_delimiter, .behavior = behavior});
}

/* Takes over the pattern, which is NULL if it could not be made. */
static bool add_pattern_split(pretokenizer *self, pattern *delimiter, split_behavior behavior, bool invert)
{
    add_step(self, (pretokenizer_step){.pattern = delimiter, .behavior = behavior, .invert = invert});
    return delimiter != NULL;
}

static bool read_behavior(const json_t *settings, split_behavior *behavior, stk_error *err)
{
    static const char *const names[] = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                        "Contiguous"};
    const char *name = setting_text(settings, "behavior", "Isolated");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(name, names[i]) == 0) {
            *behavior = (split_behavior)i;
            return true;
        }
    }
    return FAIL(err, STK_UNSUPPORTED, "the split behavior \"%s\" is not supported", name);
}

static bool add_byte_level(pretokenizer *self, const json_t *settings, stk_error *err)
{
    if (setting_flag(settings, "add_prefix_space", true))
        add_step(self, (pretokenizer_step){.kind = PRETOKENIZER_PREFIX_SPACE});
    if (setting_flag(settings, "use_regex", true) &&
        !add_pattern_split(self, pattern_from_regex(byte_level_regex, err), SPLIT_ISOLATED, false))
        return false;
    add_step(self, (pretokenizer_step){.kind = PRETOKENIZER_SPELL_BYTES});
    return true;
}

static bool add_metaspace(pretokenizer *self, const json_t *settings, stk_error *err)
{
    const char *mark = setting_text(settings, "replacement", SPACE_MARK);
    bool prepends = metaspace_prepends(settings);
    bool only_first = strcmp(setting_text(settings, "prepend_scheme", "always"), "first") == 0;
    pattern *space = pattern_from_literal(" ", 1, err);
    if (!space)
        return false;
    add_step(self, (pretokenizer_step){.kind = PRETOKENIZER_MARK_SPACES,
                                       .pattern = space,
                                       .mark = mark,
                                       .marks_first = prepends,
                                       .marks_others = prepends && !only_first});
    return !setting_flag(settings, "split", true) ||
           add_pattern_split(self, pattern_from_literal(mark, strlen(mark), err), SPLIT_MERGED_WITH_NEXT,
                             false);
}

static bool read_step(pretokenizer *self, const stage_step *source, stk_error *err)
{
    const json_t *settings = source->settings;
    split_behavior behavior;
    if (self->step_count + MAX_STEPS_PER_TYPE > PRETOKENIZER_MAX_STEPS)
        return FAIL(err, STK_UNSUPPORTED, "there are too many pre-tokenizers");
    if (!read_behavior(settings, &behavior, err))
        return false;
    if (step_is(source, "ByteLevel"))
        return add_byte_level(self, settings, err);
    if (step_is(source, "Metaspace"))
        return add_metaspace(self, settings, err);
    if (step_is(source, "Split"))
        return add_pattern_split(self, pattern_from_json(json_object_get(settings, "pattern"), err), behavior,
                                 setting_flag(settings, "invert", false));
    if (step_is(source, "CharDelimiterSplit")) {
        const char *delimiter = setting_text(settings, "delimiter", "");
        return add_pattern_split(self, pattern_from_literal(delimiter, strlen(delimiter), err), SPLIT_REMOVED,
                                 false);
    }
    if (step_is(source, "Digits")) {
        bool one_by_one = setting_flag(settings, "individual_digits", false);
        add_class_split(self, character_is_number, one_by_one ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS);
    } else if (step_is(source, "Punctuation")) {
        add_class_split(self, character_is_punctuation, behavior);
    } else if (step_is(source, "WhitespaceSplit")) {
        add_class_split(self, character_is_whitespace, SPLIT_REMOVED);
    } else if (step_is(source, "Whitespace")) {
        add_class_split(self, character_is_whitespace, SPLIT_REMOVED);
        add_class_split(self, character_is_word, SPLIT_CONTIGUOUS);
    } else if (step_is(source, "BertPreTokenizer")) {
        add_class_split(self, character_is_whitespace, SPLIT_REMOVED);
        add_class_split(self, character_is_punctuation, SPLIT_ISOLATED);
    } else {
        return FAIL(err, STK_UNSUPPORTED, "the pre-tokenizer \"%s\" is not supported", source->type);
    }
    return true;
}

bool pretokenizer_read(pretokenizer *self, const json_t *description, stk_error *err)
{
    stage source = {0};
    if (!stage_flatten(description, "pretokenizers", &source, err))
        return false;
    for (size_t i = 0; i < source.count; i++)
        if (!read_step(self, &source.steps[i], err))
            return false;
    return true;
}

void pretokenizer_free(pretokenizer *self)
{
    for (size_t i = 0; i < self->step_count; i++)
        pattern_free(self->steps[i].pattern);
}
