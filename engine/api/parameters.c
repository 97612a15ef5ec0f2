/* From OpenAI's and vLLM's request fields to an stk_request. The engine checks the ranges. */
#include "engine/api/parameters.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

static char *dump(api_call *call, const json_t *value)
{
    char *text = value ? json_text(value, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    call_check(call, text || !value);
    return text;
}

static void read_stops(parameters *self, api_call *call, const json_t *body)
{
    stk_request *request = &self->request;
    const json_t *tokens = json_member(body, "stop_token_ids");
    if (tokens) {
        request->stop_tokens = self->stop_tokens = value_tokens(call, tokens, "stop_token_ids");
        request->stop_token_count = (int)json_array_size(tokens);
    }
    const json_t *stop = json_member(body, "stop");
    if (!stop || value_is(stop, ""))
        return;
    size_t count = json_is_array(stop) ? json_array_size(stop) : 1;
    request->stops = self->stops = calloc(count + 1, sizeof *self->stops);
    call_check(call, self->stops != NULL);
    for (size_t i = 0; self->stops && i < count; i++)
        self->stops[i] = value_word(call, json_is_array(stop) ? json_array_get(stop, i) : stop, "stop");
    request->stop_count = (int)count;
}

static void read_biases(parameters *self, api_call *call, const json_t *body)
{
    json_t *biases = field_object(call, body, "logit_bias");
    if (json_object_size(biases) == 0)
        return;
    self->request.logit_biases = self->biases = calloc(json_object_size(biases), sizeof *self->biases);
    if (!self->biases) {
        call_check(call, false);
        return;
    }
    const char *key;
    json_t *value;
    json_object_foreach (biases, key, value) {
        char *end;
        long long token = strtoll(key, &end, 10);
        if (end == key || *end || token < 0 || token > INT32_MAX || !json_is_number(value)) {
            call_refuse(call, "logit_bias", "logit_bias must map token ids to numbers, and `%.40s` does not",
                        key);
            return;
        }
        self->biases[self->request.logit_bias_count++] =
            (stk_logit_bias){.token = (int32_t)token, .bias = field_number(call, biases, key, 0)};
    }
}

static void set_format(parameters *self, api_call *call, const char *name, stk_format format,
                       const json_t *source)
{
    if (self->request.format != STK_FORMAT_TEXT) {
        call_refuse(call, name, "%s is a second format for the output; give only one", name);
        return;
    }
    self->request.format = format;
    if (format == STK_FORMAT_REGEX || (format == STK_FORMAT_JSON_SCHEMA && json_is_string(source)))
        self->request.format_source = value_word(call, source, name);
    else if (format == STK_FORMAT_CHOICE && !json_is_array(source))
        call_refuse(call, name, "%s must be a list of strings", name);
    else if (format == STK_FORMAT_JSON_SCHEMA && !json_is_object(source) && !json_is_boolean(source))
        call_refuse(call, name, "%s must hold a JSON Schema", name);
    else
        self->request.format_source = self->format_source = dump(call, source);
}

static void read_response_format(parameters *self, api_call *call, const json_t *body)
{
    const json_t *format = field_object(call, body, "response_format");
    const json_t *type = json_member(format, "type");
    if (value_is(type, "json_object"))
        set_format(self, call, "response_format", STK_FORMAT_JSON_OBJECT, NULL);
    else if (value_is(type, "json_schema"))
        set_format(self, call, "response_format", STK_FORMAT_JSON_SCHEMA,
                   json_member(json_member(format, "json_schema"), "schema"));
    else if (format && !value_is(type, "text"))
        call_refuse(call, "response_format",
                    "response_format's type must be text, json_object or json_schema");
}

static void read_format(parameters *self, api_call *call, const json_t *body)
{
    static const struct {
        const char *name;
        const char *older_name;
        stk_format format;
    } kinds[] = {{"json", "guided_json", STK_FORMAT_JSON_SCHEMA},
                 {"regex", "guided_regex", STK_FORMAT_REGEX},
                 {"choice", "guided_choice", STK_FORMAT_CHOICE}};
    static const char others[] = "use a JSON Schema, a regex or a choice";
    read_response_format(self, call, body);
    const json_t *outputs = field_object(call, body, "structured_outputs");
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const json_t *source = json_member(outputs, kinds[i].name);
        if (source)
            set_format(self, call, "structured_outputs", kinds[i].format, source);
        source = json_member(body, kinds[i].older_name);
        if (source)
            set_format(self, call, kinds[i].older_name, kinds[i].format, source);
    }
    if (field_flag(call, outputs, "json_object", false))
        set_format(self, call, "structured_outputs", STK_FORMAT_JSON_OBJECT, NULL);
    field_forbid(call, outputs, "grammar", others);
    field_forbid(call, outputs, "structural_tag", others);
    field_forbid(call, outputs, "whitespace_pattern", "whitespace in JSON is bounded already");
    field_forbid(call, body, "guided_grammar", others);
    field_forbid(call, body, "guided_whitespace_pattern", "whitespace in JSON is bounded already");
}

static void refuse_what_is_lacking(const parameters *self, api_call *call, const json_t *body)
{
    field_forbid(call, body, "bad_words", "forbid their tokens with logit_bias");
    field_forbid(call, body, "allowed_token_ids", "use logit_bias or structured_outputs");
    field_forbid(call, body, "logits_processors", "use logit_bias or structured_outputs");
    if (!self->request.beam_search && field_number(call, body, "length_penalty", 1) != 1)
        call_refuse(call, "length_penalty", "length_penalty applies only with use_beam_search");
    if (field_integer(call, body, "best_of", 1, self->request.choice_count) != self->request.choice_count)
        call_refuse(call, "best_of", "best_of is not supported unless it equals n");
}

void parameters_read_generation(parameters *self, api_call *call, const json_t *body)
{
    stk_request *request = &self->request;
    request->model = field_word(call, body, "model");
    request->stream = field_flag(call, body, "stream", false);
    request->priority = field_integer(call, body, "priority", INT_MIN, 0);
    request->cache_salt = field_word(call, body, "cache_salt");
    request->truncate_prompt_tokens = field_integer(call, body, "truncate_prompt_tokens", -1, 0);
    request->choice_count = field_integer(call, body, "n", 1, 1);
    if (request->choice_count > STK_MAX_CHOICES) {
        call_refuse(call, "n", "n must be from 1 to %d", STK_MAX_CHOICES);
        request->choice_count = 1;
    }
    request->min_tokens = field_integer(call, body, "min_tokens", 0, 0);
    request->temperature = field_number(call, body, "temperature", NAN);
    request->top_p = field_number(call, body, "top_p", NAN);
    request->min_p = field_number(call, body, "min_p", NAN);
    request->repetition_penalty = field_number(call, body, "repetition_penalty", NAN);
    request->frequency_penalty = field_number(call, body, "frequency_penalty", 0);
    request->presence_penalty = field_number(call, body, "presence_penalty", 0);
    request->beam_search = field_flag(call, body, "use_beam_search", false);
    request->length_penalty = request->beam_search ? field_number(call, body, "length_penalty", NAN) : NAN;
    request->ignore_eos = field_flag(call, body, "ignore_eos", false);
    request->include_stop = field_flag(call, body, "include_stop_str_in_output", false);
    request->keep_special_tokens = !field_flag(call, body, "skip_special_tokens", true);
    request->prompt_logprobs = field_integer(call, body, "prompt_logprobs", 0, -1);
    request->top_k = field_integer(call, body, "top_k", -1, 0);
    if (request->top_k == 0 && json_member(body, "top_k"))
        request->top_k = -1; /* for vLLM 0 is no limit, and here it is the model's default */
    const json_t *seed = json_member(body, "seed");
    if (seed && !json_is_integer(seed))
        call_refuse(call, "seed", "seed must be a whole number");
    request->has_seed = seed && json_integer_value(seed) != -1;
    request->seed = (uint64_t)json_integer_value(seed);
    read_stops(self, call, body);
    read_biases(self, call, body);
    read_format(self, call, body);
    refuse_what_is_lacking(self, call, body);
}

static bool check_tools(api_call *call, const json_t *tools, const char *chosen)
{
    bool found = false;
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        const json_t *type = json_member(tool, "type");
        const json_t *function = json_member(tool, "function");
        const json_t *schema = json_member(function, "parameters");
        const json_t *name = json_member(function, "name");
        if ((type && !value_is(type, "function")) || json_string_length(name) == 0 ||
            (schema && !json_is_object(schema)))
            call_refuse(call, "tools",
                        "tools[%zu] must be a function with a name, and with any parameters as a JSON Schema",
                        i);
        found |= chosen && value_is(name, chosen);
    }
    return found;
}

static void read_tools(parameters *self, api_call *call, const json_t *body)
{
    stk_request *request = &self->request;
    const json_t *tools = field_list(call, body, "tools");
    const json_t *choice = json_member(body, "tool_choice");
    const json_t *name = json_member(json_member(choice, "function"), "name");
    request->tools = self->tools = dump(call, tools);
    request->single_tool_call = !field_flag(call, body, "parallel_tool_calls", true);
    request->tool_name = name ? value_word(call, name, "tool_choice") : NULL;
    if (name || value_is(choice, "required"))
        request->tool_choice = STK_TOOLS_REQUIRED;
    else if (value_is(choice, "none"))
        request->tool_choice = STK_TOOLS_NONE;
    else if (choice && !value_is(choice, "auto"))
        call_refuse(call, "tool_choice", "tool_choice must be none, auto or required, or name a function");
    bool found = check_tools(call, tools, request->tool_name);
    if (request->tool_choice == STK_TOOLS_REQUIRED && json_array_size(tools) == 0)
        call_refuse(call, "tool_choice", "tool_choice asks for a call, and there are no tools");
    if (request->tool_name && !found)
        call_refuse(call, "tool_choice", "tool_choice names `%.200s`, which is not in tools",
                    request->tool_name);
    field_forbid(call, body, "functions", "use tools");
    field_forbid(call, body, "function_call", "use tool_choice");
}

/* Fields that reach the model as variables of its template. */
static void read_template_variables(parameters *self, api_call *call, const json_t *body)
{
    json_t *given = field_object(call, body, "chat_template_kwargs");
    json_t *documents = field_list(call, body, "documents");
    json_t *effort = field_string(call, body, "reasoning_effort");
    if (!given && !documents && !effort)
        return;
    json_t *variables = json_pack("{sO* sO*}", "documents", documents, "reasoning_effort", effort);
    if (effort)
        call_put(call, variables, "enable_thinking", json_boolean(!value_is(effort, "none")));
    call_check(call, variables && (!given || json_object_update(variables, given) == 0));
    self->request.template_kwargs = self->template_kwargs = dump(call, variables);
    json_decref(variables);
}

void parameters_read_conversation(parameters *self, api_call *call, const json_t *body)
{
    stk_request *request = &self->request;
    field_require(call, body, "messages");
    request->model = field_word(call, body, "model");
    request->messages = self->messages = dump(call, field_list(call, body, "messages"));
    request->continue_final_message = field_flag(call, body, "continue_final_message", false);
    request->no_generation_prompt =
        !field_flag(call, body, "add_generation_prompt", !request->continue_final_message);
    if (request->continue_final_message && !request->no_generation_prompt)
        call_refuse(call, "continue_final_message",
                    "continue_final_message and add_generation_prompt cannot both be true");
    field_forbid(call, body, "chat_template", "start the server with --chat-template");
    field_forbid(call, body, "mm_processor_kwargs", "start the server with --mm-processor-kwargs");
    field_forbid(call, body, "add_special_tokens", "in a chat, the template writes them");
    read_tools(self, call, body);
    read_template_variables(self, call, body);
}

void parameters_free(parameters *self)
{
    free(self->messages);
    free(self->tools);
    free(self->template_kwargs);
    free(self->format_source);
    free(self->stops);
    free(self->stop_tokens);
    free(self->biases);
}

void submit_prompt(api_call *call, int index, stk_request request, const json_t *prompt, const char *name)
{
    int32_t *tokens = NULL;
    if (json_is_string(prompt)) {
        request.text = json_string_value(prompt);
        request.text_length = json_string_length(prompt);
    } else if (json_is_array(prompt)) {
        request.tokens = tokens = value_tokens(call, prompt, name);
        request.token_count = (int)json_array_size(prompt);
    } else {
        call_refuse(call, name, "%s must be a string or a list of token ids, or a list of either", name);
    }
    call_submit(call, index, &request);
    free(tokens);
}
