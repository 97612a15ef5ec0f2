/* The file says nothing of how text is cut into words. That lies in the code of the tokenizer's class, so
 * only a class whose pattern is known here can be followed. */
#include "engine/text/tiktoken.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

#include "base/base64.h"
#include "engine/text/characters.h"
#include "engine/text/stages.h"

/* From 10.40 on, a script's bare name also takes in the punctuation that it shares with others. */
#if PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40
#define HAN "\\p{sc:Han}"
#else
#define HAN "\\p{Han}"
#endif

/* PCRE2 cannot intersect classes, so the letters and marks that are not Han are all that the others leave. */
#define NO_LETTER "\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}" HAN
#define UPPER "[^\\p{Ll}" NO_LETTER "]"
#define LOWER "[^\\p{Lu}\\p{Lt}" NO_LETTER "]"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define ENDING "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"

static const char kimi_class[] = "TikTokenTokenizer";
static const char kimi_pattern[] =
    HAN "+|" LEAD UPPER "*" LOWER "+" ENDING "|" LEAD UPPER "+" LOWER "*" ENDING
        "|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";

enum {
    MAX_TOKEN_BYTES = 1 << 10
};

/* Ranks count up from 0, and are the ids. */
static bool read_line(vocabulary *tokens, const char *line, size_t length, buffer scratch[2], stk_error *err)
{
    const char *space = memchr(line, ' ', length);
    char *end = NULL;
    if (!space || strtol(space + 1, &end, 10) != tokens->size || end == space + 1 || end != line + length)
        return FAIL(err, STK_INVALID, "a token in base64 and the rank %d must come next", tokens->size);
    buffer *bytes = &scratch[0];
    buffer *spelling = &scratch[1];
    buffer_truncate(bytes, 0);
    buffer_truncate(spelling, 0);
    if (!base64_decode(line, (size_t)(space - line), bytes, err))
        return false;
    byte_level_spell(buffer_text(bytes), bytes->length, spelling);
    if (bytes->failed || spelling->failed)
        return FAIL_NO_MEMORY(err);
    if (bytes->length == 0 || bytes->length > MAX_TOKEN_BYTES)
        return FAIL(err, STK_INVALID, "a token must have from 1 to %d bytes", MAX_TOKEN_BYTES);
    return vocabulary_set(tokens, tokens->size, spelling->data, spelling->length, err);
}

static bool read_ranks(vocabulary *tokens, const buffer *file, stk_error *err)
{
    buffer scratch[2] = {0};
    bool ok = true;
    const char *line = buffer_text(file);
    for (size_t number = 1; ok && *line; number++) {
        size_t length = strcspn(line, "\n");
        size_t kept = length - (length > 0 && line[length - 1] == '\r');
        ok = kept == 0 || read_line(tokens, line, kept, scratch, err) || FAIL_WITHIN(err, "line %zu", number);
        line += length + (line[length] == '\n');
    }
    buffer_free(&scratch[0]);
    buffer_free(&scratch[1]);
    return ok && vocabulary_index(tokens, err);
}

/* A byte without a token would be dropped from a text. */
static bool check_bytes(const vocabulary *tokens, stk_error *err)
{
    buffer spelling = {0};
    bool ok = true;
    for (int byte = 0; ok && byte <= UINT8_MAX; byte++) {
        buffer_truncate(&spelling, 0);
        byte_level_spell(&(char){(char)byte}, 1, &spelling);
        if (spelling.failed)
            ok = FAIL_NO_MEMORY(err);
        else if (vocabulary_find(tokens, spelling.data, spelling.length) == NO_TOKEN)
            ok = FAIL(err, STK_INVALID, "the byte %d has no token; download the file again", byte);
    }
    buffer_free(&spelling);
    return ok;
}

bool tiktoken_read(tokenizer *self, const buffer *file, const json_t *config, stk_error *err)
{
    if (strcmp(setting_text(config, "tokenizer_class", ""), kimi_class) != 0)
        return FAIL(
            err, STK_UNSUPPORTED,
            "tokenizer_config.json's tokenizer_class must be Kimi's %s; any other needs a tokenizer.json",
            kimi_class);
    if (!read_ranks(&self->model.tokens, file, err) || !check_bytes(&self->model.tokens, err))
        return false;
    self->model.ranks_by_id = true;
    self->description =
        json_pack("{s:{s:s, s:[{s:s, s:{s:s}}, {s:s, s:b, s:b}]}, s:{s:s, s:b}, s:{s:s}}", "pre_tokenizer",
                  "type", "Sequence", "pretokenizers", "type", "Split", "pattern", "Regex", kimi_pattern,
                  "type", "ByteLevel", "add_prefix_space", false, "use_regex", false, "model", "type", "BPE",
                  "ignore_merges", true, "decoder", "type", "ByteLevel");
    return self->description || FAIL_NO_MEMORY(err);
}
