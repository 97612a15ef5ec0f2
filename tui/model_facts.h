/* What the commands and the console both say about a model. */
#ifndef STOKER_TUI_MODEL_FACTS_H
#define STOKER_TUI_MODEL_FACTS_H

#include "tui/settings.h"

/* The model of config.json, or else the one that suits the engine's device. */
const char *default_model_name(stk_engine *engine, const settings *chosen);
const char *model_state_name(stk_model_state state);
/* Appends a line of "NAME<tab>VALUE" for each resolved setting. */
void describe_model(const stk_model_info *info, buffer *out);
/* What the console and `run` ask for: `given`, over tame defaults if the model's own leave its draws free. */
sampling_settings sampling_for_chat(const stk_model_info *info, sampling_settings given);

#endif
