/* POST /tokenize and /detokenize. */
#include <stdlib.h>

#include "engine/api/logprobs.h"
#include "engine/api/parameters.h"
#include "engine/api/routes.h"

static void on_tokens(api_call *call, int work_index, const stk_event *event)
{
    (void)work_index;
    if (event->kind == STK_EVENT_ACCEPTED)
        call_reply(call, json_pack("{si si so ss%}", "count", event->prompt_token_count, "max_model_len",
                                   event->max_model_len, "tokens",
                                   tokens_to_json(call, event->prompt_tokens, event->prompt_token_count),
                                   "prompt", event->prompt_text, event->prompt_text_length));
    call->complete = event->kind == STK_EVENT_END;
}

void handle_tokenize(api_call *call)
{
    const json_t *body = call->body;
    parameters params = PARAMETERS_INIT;
    stk_request *request = &params.request;
    request->task = STK_TASK_TOKENIZE;
    if (json_member(body, "messages")) {
        parameters_read_conversation(&params, call, body);
    } else {
        field_require(call, body, "prompt");
        const json_t *text = field_string(call, body, "prompt");
        request->model = field_word(call, body, "model");
        request->text = json_string_value(text);
        request->text_length = json_string_length(text);
        request->no_special_tokens = !field_flag(call, body, "add_special_tokens", true);
    }
    field_forbid(call, body, "return_token_strs", "/detokenize gives the text of tokens");
    if (call_expect(call, 1, on_tokens))
        call_submit(call, 0, request);
    parameters_free(&params);
}

void handle_detokenize(api_call *call)
{
    const json_t *list = json_member(call->body, "tokens");
    const char *name = field_word(call, call->body, "model");
    int32_t *tokens = value_tokens(call, list, "tokens");
    stk_error problem;
    stk_prompt *decoded = NULL;
    if (!call_failed(call)) {
        decoded = stk_detokenize(call->engine, name, tokens, (int)json_array_size(list), &problem);
        if (decoded)
            call_reply(call, json_pack("{ss%}", "prompt", decoded->text, decoded->text_length));
        else
            call_fail_as_engine(call, problem.status, problem.message);
    }
    stk_free(decoded);
    free(tokens);
}
