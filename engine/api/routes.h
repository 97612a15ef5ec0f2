/* The routes' handlers. Each fails its call, completes it, or starts work whose listener will. */
#ifndef STOKER_ENGINE_API_ROUTES_H
#define STOKER_ENGINE_API_ROUTES_H

#include "engine/api/call.h"

/* Runs the handler for the call's path, or fails the call. */
void routes_dispatch(api_call *call, const char *method);

call_handler handle_chat;
call_handler handle_completion;
call_handler handle_response;
call_handler handle_message;
call_handler handle_count_tokens;
call_handler handle_tokenize;
call_handler handle_detokenize;

call_handler handle_embeddings;
call_handler handle_classify;
call_handler handle_pooling;
call_handler handle_score;
call_handler handle_rerank;

call_handler handle_health;
call_handler handle_version;
call_handler handle_openapi;
call_handler handle_models;
call_handler handle_model;
call_handler handle_load_adapter;
call_handler handle_unload_adapter;
call_handler handle_sleep;
call_handler handle_wake;
call_handler handle_is_sleeping;
call_handler handle_reset_prefix_cache;
call_handler handle_stats;
call_handler handle_metrics;

/* The engine's statistics, or NULL with the call failed. */
stk_stats *take_stats(api_call *call);

#endif
