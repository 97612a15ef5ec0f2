/* Byte-pair encoding: a word starts as characters, and the pair of lowest rank is merged, leftmost first,
 * until none is left. */
#include <stdlib.h>

#include "base/array.h"
#include "engine/text/characters.h"
#include "engine/text/word_model.h"

enum {
    NO_RANK = INT32_MAX,
    MAX_SCANNED_SYMBOLS = 48, /* beyond this, a heap finds the next merge faster than a scan */
};

struct bpe_merge {
    uint64_t key; /* 0 in an empty slot */
    int32_t rank;
    int32_t result;
};

typedef struct {
    int32_t id;   /* NO_TOKEN once merged into its left neighbour */
    int32_t rank; /* of merging with the next symbol */
    int32_t result;
    int32_t previous;
    int32_t next;
} symbol;

/* A binary min-heap of ranks, each above the position of its symbol. */
typedef struct {
    uint64_t *items;
    size_t count;
} merge_queue;

static uint64_t merge_key(int32_t left, int32_t right)
{
    return ((uint64_t)left + 1) << 32 | (uint32_t)right;
}

static size_t merge_hash(uint64_t key)
{
    return (size_t)((key * 0x9E3779B97F4A7C15ULL) >> 36);
}

static bpe_merge *find_merge(const word_model *self, uint64_t key)
{
    for (size_t index = merge_hash(key);; index++) {
        bpe_merge *slot = &self->merges[index & self->merge_mask];
        if (slot->key == key || slot->key == 0)
            return slot;
    }
}

static void rank_pair(const word_model *self, symbol *symbols, int32_t at)
{
    symbol *left = &symbols[at];
    left->rank = NO_RANK;
    if (left->next < 0)
        return;
    const bpe_merge *merge = find_merge(self, merge_key(left->id, symbols[left->next].id));
    if (merge->key != 0) {
        left->rank = merge->rank;
        left->result = merge->result;
    }
}

static void merge_with_next(const word_model *self, symbol *symbols, int32_t at)
{
    symbol *left = &symbols[at];
    symbol *right = &symbols[left->next];
    left->id = left->result;
    left->next = right->next;
    right->id = NO_TOKEN;
    right->rank = NO_RANK;
    if (left->next >= 0)
        symbols[left->next].previous = at;
    rank_pair(self, symbols, at);
    if (left->previous >= 0)
        rank_pair(self, symbols, left->previous);
}

static void merge_by_scanning(const word_model *self, symbol *symbols, int32_t count)
{
    for (;;) {
        int32_t best = 0;
        int32_t best_rank = NO_RANK;
        for (int32_t at = 0; at < count; at++) {
            best = symbols[at].rank < best_rank ? at : best;
            best_rank = MIN(best_rank, symbols[at].rank);
        }
        if (best_rank == NO_RANK)
            return;
        merge_with_next(self, symbols, best);
    }
}

static void queue_push(merge_queue *queue, const symbol *symbols, int32_t at)
{
    if (at < 0 || symbols[at].rank == NO_RANK)
        return;
    uint64_t item = (uint64_t)symbols[at].rank << 32 | (uint32_t)at;
    size_t hole = queue->count++;
    for (; hole > 0 && queue->items[(hole - 1) / 2] > item; hole = (hole - 1) / 2)
        queue->items[hole] = queue->items[(hole - 1) / 2];
    queue->items[hole] = item;
}

static uint64_t queue_pop(merge_queue *queue)
{
    uint64_t least = queue->items[0];
    uint64_t item = queue->items[--queue->count];
    size_t hole = 0;
    for (size_t child = 1; child < queue->count; child = 2 * hole + 1) {
        child += child + 1 < queue->count && queue->items[child + 1] < queue->items[child];
        if (item <= queue->items[child])
            break;
        queue->items[hole] = queue->items[child];
        hole = child;
    }
    queue->items[hole] = item;
    return least;
}

static void merge_by_queue(const word_model *self, buffer *memory, symbol *symbols, int32_t count)
{
    /* A merge takes one item and adds at most two. */
    if (!buffer_reserve(memory, 2 * (size_t)count * sizeof(uint64_t)))
        return;
    merge_queue queue = {.items = (uint64_t *)memory->data};
    for (int32_t at = 0; at < count; at++)
        queue_push(&queue, symbols, at);
    while (queue.count > 0) {
        uint64_t item = queue_pop(&queue);
        int32_t at = (int32_t)(item & UINT32_MAX);
        if (symbols[at].rank != (int32_t)(item >> 32))
            continue;
        merge_with_next(self, symbols, at);
        queue_push(&queue, symbols, symbols[at].previous);
        queue_push(&queue, symbols, at);
    }
}

/* The token of the character at `*at`, which moves past it. */
static int32_t take_character(const word_model *self, buffer *spelling, const char *word, size_t length,
                              size_t *at)
{
    size_t start = *at;
    uint32_t code_point = character_next(word, at);
    const char *prefix = start > 0 ? self->continuing_prefix : "";
    const char *suffix = *at == length ? self->final_suffix : "";
    if (*prefix || *suffix) {
        buffer_truncate(spelling, 0);
        buffer_append_text(spelling, prefix);
        buffer_append(spelling, word + start, *at - start);
        buffer_append_text(spelling, suffix);
        return vocabulary_find(&self->tokens, buffer_text(spelling), spelling->length);
    }
    if (code_point < WORD_MODEL_DIRECT_CHARACTERS)
        return self->character_ids[code_point];
    return vocabulary_find(&self->tokens, word + start, *at - start);
}

/* Sets the ids of at most `length` symbols, and returns their count. A character that nothing can stand for
 * is left out, as it was when the model was trained. */
static int32_t spell_word(const word_model *self, buffer *spelling, const char *word, size_t length,
                          symbol *symbols)
{
    int32_t count = 0;
    bool after_unknown = false;
    for (size_t at = 0; at < length;) {
        size_t start = at;
        int32_t id = take_character(self, spelling, word, length, &at);
        bool is_unknown = id == NO_TOKEN && !word_model_can_spell(self, word + start, at - start);
        if (id != NO_TOKEN)
            symbols[count++].id = id;
        else if (!is_unknown)
            while (start < at)
                symbols[count++].id = self->byte_ids[(uint8_t)word[start++]];
        else if (self->unknown_id != NO_TOKEN && !(after_unknown && self->fuses_unknown))
            symbols[count++].id = self->unknown_id;
        after_unknown = is_unknown;
    }
    return count;
}

void bpe_encode(const word_model *self, word_work *work, const char *word, size_t length)
{
    int32_t whole = self->prefers_whole_words ? vocabulary_find_plain(&self->tokens, word, length) : NO_TOKEN;
    if (whole != NO_TOKEN) {
        word_work_push(work, whole);
        return;
    }
    work->out_of_memory |= length > INT32_MAX;
    if (work->out_of_memory || !buffer_reserve(&work->nodes, length * sizeof(symbol)))
        return;
    symbol *symbols = (symbol *)work->nodes.data;
    int32_t count = spell_word(self, &work->text, word, length, symbols);
    for (int32_t at = 0; at < count; at++) {
        symbols[at].previous = at - 1;
        symbols[at].next = at + 1 < count ? at + 1 : -1;
        rank_pair(self, symbols, at);
    }
    if (count <= MAX_SCANNED_SYMBOLS)
        merge_by_scanning(self, symbols, count);
    else
        merge_by_queue(self, &work->queue, symbols, count);
    for (int32_t at = count > 0 ? 0 : -1; at >= 0; at = symbols[at].next)
        word_work_push(work, symbols[at].id);
}

/* Reads "left right" or ["left", "right"] into `pair` as the two joined, and returns the left one's length.
 */
static size_t read_pair(json_cursor *text, buffer *pair)
{
    buffer_truncate(pair, 0);
    if (json_cursor_peek(text) == '[') {
        json_cursor_expect(text, '[');
        json_cursor_string(text, pair);
        size_t left_length = pair->length;
        json_cursor_expect(text, ',');
        json_cursor_string(text, pair);
        json_cursor_expect(text, ']');
        return left_length;
    }
    json_cursor_string(text, pair);
    char *space = pair->length > 0 ? memchr(pair->data, ' ', pair->length) : NULL;
    if (!space)
        return 0;
    size_t left_length = (size_t)(space - pair->data);
    memmove(space, space + 1, pair->length - left_length - 1);
    buffer_truncate(pair, pair->length - 1);
    return left_length;
}

static void note_join_with_mark(word_model *self, const char *left, size_t left_length)
{
    size_t byte_length = strlen("<0x00>");
    if (left_length >= byte_length && memcmp(left + left_length - byte_length, "<0x", strlen("<0x")) == 0)
        self->cuts_at_marks = false;
    self->joins_mark[(uint8_t)left[left_length - 1]] = true;
}

static bool resolve_pair(word_model *self, buffer *pair, size_t left_length, bpe_merge *merge, stk_error *err)
{
    const vocabulary *tokens = &self->tokens;
    const char *joined = buffer_text(pair);
    size_t right_length = pair->length - left_length;
    int32_t left = vocabulary_find(tokens, joined, left_length);
    int32_t right = vocabulary_find(tokens, joined + left_length, right_length);
    if (left == NO_TOKEN || right == NO_TOKEN)
        return FAIL(err, STK_INVALID, "merge %d (\"%s\") joins tokens that the vocabulary lacks", merge->rank,
                    joined);
    if (strncmp(joined + left_length, SPACE_MARK, strlen(SPACE_MARK)) == 0)
        note_join_with_mark(self, joined, left_length);
    size_t prefix_length = MIN(strlen(self->continuing_prefix), right_length);
    if (prefix_length > 0) {
        memmove(pair->data + left_length, joined + left_length + prefix_length, right_length - prefix_length);
        buffer_truncate(pair, pair->length - prefix_length);
    }
    merge->key = merge_key(left, right);
    merge->result = vocabulary_find(tokens, joined, pair->length);
    return merge->result != NO_TOKEN ||
           FAIL(err, STK_INVALID, "merge %d makes \"%s\", which the vocabulary lacks", merge->rank, joined);
}

static bool index_merges(word_model *self, const bpe_merge *list, size_t count, stk_error *err)
{
    enum {
        PREFETCH_DISTANCE = 8
    };
    size_t slot_count = 2;
    while (slot_count < count * 7 / 4 + 1)
        slot_count *= 2;
    self->merges = calloc(slot_count, sizeof *self->merges);
    if (!self->merges)
        return FAIL_NO_MEMORY(err);
    self->merge_mask = slot_count - 1;
    for (size_t i = 0; i < count; i++) {
        if (i + PREFETCH_DISTANCE < count)
            __builtin_prefetch(&self->merges[merge_hash(list[i + PREFETCH_DISTANCE].key) & self->merge_mask]);
        if (!self->tokens.entries[list[i].result].is_special)
            *find_merge(self, list[i].key) = list[i];
    }
    return true;
}

static bool derive_merges(word_model *self, stk_error *err)
{
    const vocabulary *tokens = &self->tokens;
    bpe_merge *list = NULL;
    size_t count = 0;
    size_t capacity = 0;
    bool ok = true;
    for (int32_t id = 0; ok && id < tokens->size; id++) {
        size_t length;
        const char *spelling = vocabulary_spelling(tokens, id, &length);
        for (size_t cut = 1; ok && cut < length && !tokens->entries[id].is_added; cut++) {
            int32_t left = vocabulary_find(tokens, spelling, cut);
            int32_t right =
                left == NO_TOKEN ? NO_TOKEN : vocabulary_find(tokens, spelling + cut, length - cut);
            if (right == NO_TOKEN)
                continue;
            ok = ARRAY_RESERVE(list, capacity, count + 1) || FAIL_NO_MEMORY(err);
            if (ok)
                list[count++] = (bpe_merge){merge_key(left, right), id, id};
        }
    }
    ok = ok && index_merges(self, list, count, err);
    free(list);
    return ok;
}

bool bpe_read_merges(word_model *self, json_cursor text, stk_error *err)
{
    for (uint32_t code_point = 0; code_point < WORD_MODEL_DIRECT_CHARACTERS; code_point++) {
        char spelling[UTF8_MAX_BYTES];
        self->character_ids[code_point] =
            vocabulary_find(&self->tokens, spelling, utf8_encode(code_point, spelling));
    }
    self->cuts_at_marks = !self->prefers_whole_words && !*self->continuing_prefix && !*self->final_suffix &&
                          vocabulary_find(&self->tokens, SPACE_MARK, strlen(SPACE_MARK)) != NO_TOKEN;
    if (self->ranks_by_id)
        return derive_merges(self, err);
    buffer pair = {0};
    bpe_merge *list = NULL;
    size_t count = 0;
    size_t capacity = 0;
    bool ok = true;
    json_cursor_expect(&text, '[');
    while (ok && json_cursor_next_item(&text, ']')) {
        size_t left_length = read_pair(&text, &pair);
        if (text.failed && !pair.failed)
            break;
        if (pair.failed || !ARRAY_RESERVE(list, capacity, count + 1)) {
            ok = FAIL_NO_MEMORY(err);
            break;
        }
        list[count].rank = (int32_t)count;
        ok = resolve_pair(self, &pair, left_length, &list[count++], err);
    }
    if (ok && text.failed)
        ok = FAIL(err, STK_INVALID, "the model's \"merges\" are missing or malformed");
    ok = ok && index_merges(self, list, count, err);
    free(list);
    buffer_free(&pair);
    return ok;
}
