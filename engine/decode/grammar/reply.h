/* The parts of a grammar that a chat model's formats dictate: reasoning before the answer, and tool calls. */
#ifndef STOKER_ENGINE_DECODE_GRAMMAR_REPLY_H
#define STOKER_ENGINE_DECODE_GRAMMAR_REPLY_H

#include "engine/decode/grammar/builder.h"

/* The calls that the request asks for, up to the end of the reply. */
node_id build_tool_calls(builder *build, const tokenizer *source, const grammar_request *request);
/* Whatever reasoning the prompt leaves possible, and then the answer. */
node_id build_reasoning(builder *build, const tokenizer *source, const grammar_request *request,
                        node_id answer);

#endif
