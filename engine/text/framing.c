/* Reading the post-processors of tokenizer.json. */
#include "engine/text/framing.h"

#include <string.h>

#include "engine/text/stages.h"

static bool read_id(const json_t *value, int32_t vocabulary_size, int32_t *id, stk_error *err)
{
    if (!json_is_integer(value) || json_integer_value(value) < 0 ||
        json_integer_value(value) >= vocabulary_size)
        return FAIL(err, STK_INVALID, "the post-processor adds a token that the vocabulary lacks");
    *id = (int32_t)json_integer_value(value);
    return true;
}

static bool add_item(frame *self, int32_t id, const json_t *piece, stk_error *err)
{
    if (self->count == FRAME_MAX_ITEMS)
        return FAIL(err, STK_UNSUPPORTED, "the post-processor adds more than %d tokens", FRAME_MAX_ITEMS);
    self->items[self->count++] =
        (frame_item){id, (int32_t)json_integer_value(json_object_get(piece, "type_id"))};
    return true;
}

static bool read_template(frame *self, const json_t *settings, const char *key, int32_t vocabulary_size,
                          stk_error *err)
{
    const json_t *pieces = json_object_get(settings, key);
    bool is_pair = strcmp(key, "pair") == 0;
    if (!json_is_array(pieces))
        return is_pair || FAIL(err, STK_INVALID, "the post-processor has no template");
    self->count = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *text = json_object_get(json_array_get(pieces, i), "Sequence");
        if (text) {
            bool is_second = is_pair && strcmp(setting_text(text, "id", "A"), "B") == 0;
            if (!add_item(self, is_second ? FRAME_SECOND_TEXT : FRAME_FIRST_TEXT, text, err))
                return false;
            continue;
        }
        const json_t *token = json_object_get(json_array_get(pieces, i), "SpecialToken");
        const char *name = setting_text(token, "id", "");
        const json_t *ids =
            json_object_get(json_object_get(json_object_get(settings, "special_tokens"), name), "ids");
        if (!json_is_array(ids))
            return FAIL(err, STK_INVALID, "the post-processor does not define \"%s\"", name);
        for (size_t j = 0; j < json_array_size(ids); j++) {
            int32_t id;
            if (!read_id(json_array_get(ids, j), vocabulary_size, &id, err) ||
                !add_item(self, id, token, err))
                return false;
        }
    }
    return true;
}

static bool read_step(framing *self, const stage_step *source, int32_t vocabulary_size, stk_error *err)
{
    const json_t *settings = source->settings;
    if (step_is(source, "TemplateProcessing"))
        return read_template(&self->single, settings, "single", vocabulary_size, err) &&
               read_template(&self->pair, settings, "pair", vocabulary_size, err);
    if (!step_is(source, "BertProcessing") && !step_is(source, "RobertaProcessing"))
        return FAIL(err, STK_UNSUPPORTED, "the post-processor \"%s\" is not supported", source->type);
    int32_t start;
    int32_t end;
    if (!read_id(json_array_get(json_object_get(settings, "cls"), 1), vocabulary_size, &start, err) ||
        !read_id(json_array_get(json_object_get(settings, "sep"), 1), vocabulary_size, &end, err))
        return false;
    self->single = (frame){{{start, 0}, {FRAME_FIRST_TEXT, 0}, {end, 0}}, 3};
    if (step_is(source, "BertProcessing"))
        self->pair =
            (frame){{{start, 0}, {FRAME_FIRST_TEXT, 0}, {end, 0}, {FRAME_SECOND_TEXT, 1}, {end, 1}}, 5};
    else
        self->pair = (frame){
            {{start, 0}, {FRAME_FIRST_TEXT, 0}, {end, 0}, {end, 0}, {FRAME_SECOND_TEXT, 0}, {end, 0}}, 6};
    return true;
}

bool framing_read(framing *self, const json_t *description, int32_t vocabulary_size, stk_error *err)
{
    self->single = (frame){{{FRAME_FIRST_TEXT, 0}}, 1};
    self->pair = (frame){{{FRAME_FIRST_TEXT, 0}, {FRAME_SECOND_TEXT, 1}}, 2};
    stage source = {0};
    if (!stage_flatten(description, "processors", &source, err))
        return false;
    bool is_framed = false;
    for (size_t i = 0; i < source.count; i++) {
        if (step_is(&source.steps[i], "ByteLevel")) /* it only trims offsets */
            continue;
        if (is_framed)
            return FAIL(err, STK_UNSUPPORTED, "only one post-processor may add tokens");
        if (!read_step(self, &source.steps[i], vocabulary_size, err))
            return false;
        is_framed = true;
    }
    return true;
}
