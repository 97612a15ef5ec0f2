/* Kimi's tokenizers, which come as a tiktoken file: a token's bytes in base64 and its rank, on each line. */
#ifndef STOKER_ENGINE_TEXT_TIKTOKEN_H
#define STOKER_ENGINE_TEXT_TIKTOKEN_H

#include "engine/text/tokenizer_parts.h"

/* Fills the vocabulary, and describes the rest as tokenizer.json would. `config` is tokenizer_config.json. */
bool tiktoken_read(tokenizer *self, const buffer *file, const json_t *config, stk_error *err);

#endif
