/* The Unigram model: the cut of a word whose scores have the highest sum. */
#include <stdlib.h>

#include "engine/text/characters.h"
#include "engine/text/word_model.h"

enum {
    PREFIX_BITS = 1 << 22
};

/* The best way to reach one position of the word. */
typedef struct {
    double score;
    size_t from;
    size_t to; /* on the best path, the next position */
    int32_t id;
    bool is_reached;
} position;

bool unigram_index_prefixes(word_model *self, stk_error *err)
{
    self->prefix_bits = calloc(PREFIX_BITS / 8, 1);
    if (!self->prefix_bits)
        return FAIL_NO_MEMORY(err);
    for (int32_t id = 0; id < self->tokens.size; id++) {
        size_t length;
        const char *spelling = vocabulary_spelling(&self->tokens, id, &length);
        for (size_t end = character_size(*spelling); end < length; end += character_size(spelling[end])) {
            size_t bit = spelling_hash(spelling, end) % PREFIX_BITS;
            self->prefix_bits[bit / 8] |= 1 << bit % 8;
        }
    }
    return true;
}

static bool may_continue(const word_model *self, const char *prefix, size_t length)
{
    size_t bit = spelling_hash(prefix, length) % PREFIX_BITS;
    return length == 0 || self->prefix_bits[bit / 8] >> bit % 8 & 1;
}

static void offer(position *positions, size_t from, size_t to, int32_t id, double score)
{
    score += positions[from].score;
    if (!positions[to].is_reached || score > positions[to].score)
        positions[to] = (position){.score = score, .from = from, .id = id, .is_reached = true};
}

static void find_best_path(const word_model *self, const char *word, size_t length, position *positions)
{
    for (size_t start = 0; start < length; start += character_size(word[start])) {
        for (size_t end = start; end < length && may_continue(self, word + start, end - start);) {
            bool is_one_character = end == start;
            end += character_size(word[end]);
            int32_t id = vocabulary_find_plain(&self->tokens, word + start, end - start);
            if (id != NO_TOKEN)
                offer(positions, start, end, id, self->scores[id]);
            else if (is_one_character)
                offer(positions, start, end, NO_TOKEN, self->unknown_score);
        }
    }
    for (size_t end = length; end > 0; end = positions[end].from)
        positions[positions[end].from].to = end;
}

void unigram_encode(const word_model *self, word_work *work, const char *word, size_t length)
{
    if (!buffer_reserve(&work->nodes, (length + 1) * sizeof(position)))
        return;
    position *positions = memset(work->nodes.data, 0, (length + 1) * sizeof(position));
    find_best_path(self, word, length, positions);
    for (size_t start = 0, end; start < length; start = end) {
        end = positions[start].to;
        if (positions[end].id != NO_TOKEN) {
            word_work_push(work, positions[end].id);
            continue;
        }
        while (end < length && positions[positions[end].to].id == NO_TOKEN)
            end = positions[end].to;
        if (!word_model_can_spell(self, word + start, end - start)) {
            word_work_push(work, self->unknown_id);
            continue;
        }
        for (size_t at = start; at < end; at++)
            word_work_push(work, self->byte_ids[(uint8_t)word[at]]);
    }
}
