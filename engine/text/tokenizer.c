/* Encoding text, and the questions that a tokenizer answers about its tokens. */
#include <stdlib.h>

#include "base/array.h"
#include "engine/text/characters.h"
#include "engine/text/tokenizer_parts.h"

enum {
    CACHE_MAX_WORD_BYTES = 26,
    CACHE_MAX_ENTRIES = 1 << 15,
    CACHE_TEXT_BYTES_PER_ENTRY = 8,
};

/* A word that this text has had before, and where its ids are in the output. */
typedef struct {
    uint32_t first_id;
    uint8_t id_count;
    uint8_t length;
    char word[CACHE_MAX_WORD_BYTES];
} cached_word;

typedef struct {
    const tokenizer *tokenizer;
    pattern_search search;
    buffer normalized[2];
    pretokenizer_run words;
    word_work work;
    cached_word *cache;
    size_t cache_mask;
} encoder;

static void encode_word(encoder *self, const char *word, size_t length)
{
    const word_model *model = &self->tokenizer->model;
    token_list *out = self->work.out;
    if (length > CACHE_MAX_WORD_BYTES || out->count > UINT32_MAX) {
        model->encode(model, &self->work, word, length);
        return;
    }
    cached_word *entry = &self->cache[spelling_hash(word, length) & self->cache_mask];
    if (entry->length == length && memcmp(entry->word, word, length) == 0) {
        if (out->count + entry->id_count <= out->capacity || word_work_reserve(&self->work, entry->id_count))
            for (size_t i = 0; i < entry->id_count; i++)
                out->ids[out->count++] = out->ids[entry->first_id + i];
        return;
    }
    entry->first_id = (uint32_t)out->count;
    model->encode(model, &self->work, word, length);
    entry->id_count = (uint8_t)(out->count - entry->first_id);
    entry->length = (uint8_t)length;
    memcpy(entry->word, word, length);
}

static void take_word(void *context, const char *word, size_t length)
{
    encoder *self = context;
    const word_model *model = &self->tokenizer->model;
    size_t start = 0;
    for (size_t at = 1; model->cuts_at_marks && at + strlen(SPACE_MARK) <= length; at++) {
        if (word[at] == SPACE_MARK[0] && memcmp(word + at, SPACE_MARK, strlen(SPACE_MARK)) == 0 &&
            !model->joins_mark[(uint8_t)word[at - 1]]) {
            encode_word(self, word + start, at - start);
            start = at;
        }
    }
    encode_word(self, word + start, length - start);
}

/* Encodes a stretch of the searched text that holds no raw added token. */
static void encode_stretch(encoder *self, added_token_search search, size_t start, size_t length)
{
    const tokenizer *source = self->tokenizer;
    const char *text =
        normalizer_apply(&source->normalizer, &self->search, search.text + start, &length, self->normalized);
    search.text = text;
    search.length = length;
    search.offset = start;
    search.all_plain = search.has_plain_spans && source->normalizer.step_count > 0;
    for (size_t at = 0; at < length;) {
        text_span match;
        int32_t id = added_tokens_next(&source->normalized_tokens, &search, at, &match);
        pretokenizer_split(&self->words, text + at, (id == NO_TOKEN ? length : match.start) - at,
                           start + at == 0);
        if (id == NO_TOKEN)
            return;
        word_work_push(&self->work, id);
        at = match.end;
    }
}

static void encode_between_added_tokens(encoder *self, const tokenizer_input *input)
{
    added_token_search search = {.text = input->text,
                                 .length = input->length,
                                 .plain_spans = input->plain_spans,
                                 .plain_span_count = input->plain_span_count,
                                 .has_plain_spans = input->plain_span_count > 0};
    for (size_t at = 0; at < input->length;) {
        text_span match;
        added_token_search before = search;
        int32_t id = added_tokens_next(&self->tokenizer->raw_tokens, &search, at, &match);
        encode_stretch(self, before, at, (id == NO_TOKEN ? input->length : match.start) - at);
        if (id == NO_TOKEN)
            return;
        word_work_push(&self->work, id);
        at = match.end;
    }
}

static bool release_buffers(buffer *buffers, size_t count)
{
    bool failed = false;
    for (size_t i = 0; i < count; i++) {
        failed |= buffers[i].failed;
        buffer_free(&buffers[i]);
    }
    return failed;
}

static bool encode_text(const tokenizer *source, const tokenizer_input *input, token_list *out,
                        stk_error *err)
{
    size_t valid_length = utf8_valid_prefix(input->text, input->length);
    if (valid_length != input->length)
        return FAIL(err, STK_INVALID, "the text is not valid UTF-8 at byte %zu", valid_length);
    size_t cache_size = 1;
    while (cache_size < MIN(input->length / CACHE_TEXT_BYTES_PER_ENTRY, CACHE_MAX_ENTRIES))
        cache_size *= 2;
    encoder self = {.tokenizer = source,
                    .words = {&source->pretokenizer, &self.search, take_word, &self, {{0}}},
                    .work = {.out = out},
                    .cache = calloc(cache_size, sizeof(cached_word)),
                    .cache_mask = cache_size - 1};
    if (self.cache)
        encode_between_added_tokens(&self, input);
    bool out_of_memory = !self.cache || self.work.out_of_memory;
    out_of_memory |= release_buffers(self.normalized, COUNT_OF(self.normalized));
    out_of_memory |= release_buffers(self.words.scratch, source->pretokenizer.step_count);
    out_of_memory |= release_buffers((buffer[]){self.work.text, self.work.nodes, self.work.queue}, 3);
    free(self.cache);
    if (!pattern_search_finish(&self.search, err))
        return false;
    if (out_of_memory)
        return FAIL_NO_MEMORY(err);
    return !self.work.lacks_unknown_token ||
           FAIL(err, STK_INVALID, "the tokenizer has no token for a part of this text, and no unknown token");
}

static bool append_ids(token_list *out, const int32_t *ids, size_t count, stk_error *err)
{
    if (!ARRAY_RESERVE(out->ids, out->capacity, out->count + count))
        return FAIL_NO_MEMORY(err);
    for (size_t i = 0; i < count; i++)
        out->ids[out->count++] = ids[i];
    return true;
}

bool tokenizer_encode(const tokenizer *self, const tokenizer_input *input, token_list *out, stk_error *err)
{
    static const frame bare = {{{FRAME_FIRST_TEXT, 0}}, 1};
    const frame *around = input->add_special_tokens ? &self->framing.single : &bare;
    size_t count_before = out->count;
    for (size_t i = 0; i < around->count; i++) {
        const int32_t *id = &around->items[i].id;
        if (!(*id == FRAME_FIRST_TEXT ? encode_text(self, input, out, err) : append_ids(out, id, 1, err))) {
            out->count = count_before;
            return false;
        }
    }
    return true;
}

/* Shortens the longer text first, and then both alike. */
static void share_room(size_t room, token_list texts[2])
{
    token_list *longer = &texts[texts[0].count <= texts[1].count];
    token_list *shorter = &texts[texts[0].count > texts[1].count];
    if (longer->count + shorter->count <= room)
        return;
    shorter->count = MIN(shorter->count, room / 2);
    longer->count = room - shorter->count;
}

static bool assemble(const frame *around, const token_list texts[2], token_list *ids, token_list *segments,
                     stk_error *err)
{
    for (size_t i = 0; i < around->count; i++) {
        const frame_item *item = &around->items[i];
        const token_list *text = item->id < 0 ? &texts[item->id == FRAME_SECOND_TEXT] : NULL;
        size_t count = text ? text->count : 1;
        if (!append_ids(ids, text ? text->ids : &item->id, count, err))
            return false;
        for (size_t j = 0; segments && j < count; j++)
            if (!append_ids(segments, &item->segment, 1, err))
                return false;
    }
    return true;
}

bool tokenizer_encode_framed(const tokenizer *self, const framed_input *input, token_list *ids,
                             token_list *segments, stk_error *err)
{
    const frame *around = input->second ? &self->framing.pair : &self->framing.single;
    size_t special_count = 0;
    for (size_t i = 0; i < around->count; i++)
        special_count += around->items[i].id >= 0;
    if (input->max_tokens > 0 && input->max_tokens < special_count)
        return FAIL(err, STK_INVALID,
                    "a limit of %zu tokens leaves no room for the model's %zu special tokens",
                    input->max_tokens, special_count);
    token_list texts[2] = {0};
    tokenizer_input first = {.text = input->first, .length = input->first_length};
    tokenizer_input second = {.text = input->second, .length = input->second_length};
    bool ok = encode_text(self, &first, &texts[0], err) &&
              (!input->second || encode_text(self, &second, &texts[1], err));
    if (input->max_tokens > 0)
        share_room(input->max_tokens - special_count, texts);
    ok = ok && assemble(around, texts, ids, segments, err);
    free(texts[0].ids);
    free(texts[1].ids);
    return ok;
}

int32_t tokenizer_vocabulary_size(const tokenizer *self)
{
    return self->model.tokens.size;
}

const char *tokenizer_token_bytes(const tokenizer *self, int32_t id, size_t *length)
{
    *length = 0;
    if (id < 0 || id >= self->model.tokens.size)
        return "";
    *length = self->texts.offsets[id + 1] - self->texts.offsets[id];
    return self->texts.bytes.data + self->texts.offsets[id];
}

bool tokenizer_is_special(const tokenizer *self, int32_t id)
{
    return id >= 0 && id < self->model.tokens.size && self->model.tokens.entries[id].is_special;
}

int32_t tokenizer_find(const tokenizer *self, const char *spelling)
{
    int32_t id = added_tokens_find(&self->added_spellings, spelling);
    return id != NO_TOKEN ? id : vocabulary_find(&self->model.tokens, spelling, strlen(spelling));
}

bool tokenizer_strips_leading_space(const tokenizer *self)
{
    return self->texts.strips_leading_space;
}

int32_t tokenizer_eos_id(const tokenizer *self)
{
    return self->eos_text ? tokenizer_find(self, self->eos_text) : NO_TOKEN;
}
