/* What the program's own commands need of the engine beyond stoker.h. Not a public interface. */
#ifndef STOKER_ENGINE_TOOLS_H
#define STOKER_ENGINE_TOOLS_H

#include "base/buffer.h"
#include "engine/stoker.h"

/* Streams through more of the device's memory than any cache holds. Only while no request runs. */
bool tools_measure_read_bandwidth(stk_engine *engine, double *bytes_per_second, stk_error *err);

/* Appends what a chat template makes of `input`, the JSON {messages, tools, add_generation_prompt, kwargs},
 * exactly as transformers would. `source` is a template's file, or a model, whose weights are not needed. */
bool tools_render_template(const char *source, const char *input, size_t input_length, buffer *out,
                           stk_error *err);

#endif
