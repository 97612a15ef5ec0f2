/* The HTTP server over the fake model, so that the sanitizers see every way in which a connection can end. */
#include "tests/unit/check.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/api/api.h"
#include "engine/http/server.h"
#include "tests/unit/fake_model.h"

enum {
    CLIENTS = 24,
    WAIT_MS = 60000
};

typedef struct {
    stk_engine *engine;
    http_server *server;
} rig;

static int open_rig(void **state)
{
    static rig self;
    stk_engine_options options = STK_ENGINE_OPTIONS_INIT;
    options.device = "cpu";
    options.threads = 1;
    self.engine = stk_engine_open(&options, NULL);
    stk_model_options wanted = STK_MODEL_OPTIONS_INIT;
    wanted.source = "smollm2-135m";
    wanted.load_format = "dummy";
    wanted.hf_overrides = "{\"windows\": [0], \"context\": 256, \"block_bytes\": 65536}";
    wanted.max_num_seqs = 8;
    require(self.engine && stk_model_load(self.engine, &wanted, NULL, NULL, NULL), "no model");
    self.server = http_server_start(self.engine, &(http_options){0}, NULL);
    *state = &self;
    return self.server ? 0 : 1;
}

static int close_rig(void **state)
{
    rig *self = *state;
    fake_paused = false;
    http_server_stop(self->server, 0);
    stk_engine_close(self->engine);
    return 0;
}

static int connect_to(const rig *self)
{
    int link = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)http_server_port(self->server)),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    assert_int_equal(connect(link, (struct sockaddr *)&address, sizeof address), 0);
    return link;
}

static int ask(const rig *self, bool stream)
{
    buffer body = {0};
    buffer_printf(
        &body,
        "{\"prompt\": [[1, 2], [3]], \"n\": 2, \"max_tokens\": 20, \"ignore_eos\": true, \"echo\": true, "
        "\"logprobs\": 1, \"prompt_logprobs\": 1, \"return_token_ids\": true, \"stream\": %s}",
        stream ? "true" : "false");
    int link = connect_to(self);
    assert_true(dprintf(link,
                        "POST /v1/completions HTTP/1.1\r\nConnection: close\r\nContent-Length: %zu\r\n\r\n%s",
                        body.length, buffer_text(&body)) > 0);
    buffer_free(&body);
    return link;
}

/* Reads to the end, closes, and counts the choices that ran to their length. */
static int count_finished(int link)
{
    buffer reply = {0};
    char chunk[4096];
    for (ssize_t count; (count = read(link, chunk, sizeof chunk)) > 0;)
        buffer_append(&reply, chunk, (size_t)count);
    close(link);
    int finished = 0;
    for (const char *at = buffer_text(&reply); (at = strstr(at, "\"finish_reason\":\"length\"")); at++)
        finished++;
    buffer_free(&reply);
    return finished;
}

static void wait_for_requests(const rig *self, int count)
{
    for (int waited_ms = 0;; waited_ms++) {
        stk_stats *stats = stk_stats_take(self->engine, NULL);
        require(stats && waited_ms < WAIT_MS, "the engine never had %d requests", count);
        int unfinished = stats->unfinished_requests;
        stk_free(stats);
        if (unfinished == count)
            return;
        usleep(1000);
    }
}

static void clients_that_leave_do_not_disturb_those_that_stay(void **state)
{
    const rig *self = *state;
    int links[CLIENTS];
    fake_paused = true;
    for (int i = 0; i < CLIENTS; i++)
        links[i] = ask(self, i % 2);
    wait_for_requests(self, 2 * CLIENTS);
    for (int i = 0; i < CLIENTS; i += 3) {
        setsockopt(links[i], SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = i < CLIENTS / 2},
                   sizeof(struct linger));
        close(links[i]);
        close(connect_to(self));
    }
    fake_paused = false;
    for (int i = 0; i < CLIENTS; i++) {
        if (i % 3 != 0)
            assert_int_equal(count_finished(links[i]), 4);
    }
    wait_for_requests(self, 0);
}

static void stopping_drains_what_it_has_time_for(void **state)
{
    rig *self = *state;
    for (int drain_ms = 0; drain_ms <= WAIT_MS; drain_ms += WAIT_MS) {
        fake_paused = true;
        int idle = connect_to(self);
        int links[] = {ask(self, false), ask(self, true)};
        wait_for_requests(self, 4);
        fake_paused = drain_ms == 0;
        http_server_stop(self->server, drain_ms);
        fake_paused = false;
        assert_int_equal(count_finished(links[0]) + count_finished(links[1]), drain_ms == 0 ? 0 : 8);
        assert_int_equal(count_finished(idle), 0);
        wait_for_requests(self, 0);
        self->server = http_server_start(self->engine, &(http_options){0}, NULL);
    }
}

/* Puts each of these values in the place of each value of a body, however deep. */
static int try_replacements(const rig *self, const char *path, json_t *body, json_t *parent)
{
    json_t *strays = json_pack("[n b i f s [] [n] {} [{}]]", true, -1, 1e300, "");
    int count = 0;
    size_t size = json_is_array(parent) ? json_array_size(parent) : json_object_size(parent);
    void *member = json_object_iter(parent);
    for (size_t i = 0; i < size; i++, member = json_object_iter_next(parent, member)) {
        json_t *original = json_incref(member ? json_object_iter_value(member) : json_array_get(parent, i));
        for (size_t k = 0; k <= json_array_size(strays); k++, count++) {
            json_t *value = k < json_array_size(strays) ? json_array_get(strays, k) : original;
            assert_int_equal(
                member ? json_object_iter_set(parent, member, value) : json_array_set(parent, i, value), 0);
            char *text = json_dumps(body, 0);
            buffer reply = {0};
            int status = api_post(self->engine, "test", path, text, &reply);
            require(status == 200 || status == 400 || status == 404, "%s gave %s", text, buffer_text(&reply));
            buffer_free(&reply);
            free(text);
        }
        count += try_replacements(self, path, body, original);
        json_decref(original);
    }
    json_decref(strays);
    return count;
}

static void a_wrong_value_anywhere_is_the_callers_error(void **state)
{
    static const char *const cases[][2] = {
        {"/v1/completions",
         "{'prompt': [[1]], 'n': 1, 'max_tokens': 1, 'stop_token_ids': [2], 'logit_bias': {'3': 1},"
         "'model': 'smollm2-135m', 'seed': 1, 'truncate_prompt_tokens': 1, 'priority': 1}"},
        {"/v1/chat/completions",
         "{'messages': [], 'tools': [{'type': 'function', 'function': {'name': 'f', 'parameters': {}}}], "
         "'stop': ['a'],"
         "'tool_choice': {'function': {'name': 'f'}}, 'response_format': {'type': 'json_schema', "
         "'json_schema':"
         "{'schema': {}}}, 'reasoning_effort': 'low', 'chat_template_kwargs': {'a': 1}}"},
        {"/v1/messages",
         "{'max_tokens': 1, 'system': [{'type': 'text', 'text': 'a'}], 'messages': [{'role': 'user', "
         "'content':"
         "[{'type': 'tool_result', 'tool_use_id': 'a', 'content': 'b'}, {'type': 'thinking', 'thinking': "
         "'a'},"
         "{'type': 'tool_use', 'id': 'a', 'name': 'f', 'input': {}}, {'type': 'image', 'source': {'url': "
         "'a'}}]}],"
         "'tools': [{'name': 'f', 'input_schema': {}}], 'tool_choice': {'type': 'tool', 'name': 'f'},"
         "'thinking': {'type': 'enabled', 'budget_tokens': 1}, 'output_config': {'format': {'type': "
         "'text'}}}"},
        {"/v1/responses",
         "{'input': [{'role': 'assistant', 'content': [{'type': 'output_text', 'text': 'a'}]}, {'type': "
         "'reasoning',"
         "'content': [{'text': 'a'}]}, {'type': 'function_call', 'call_id': 'a', 'name': 'f', 'arguments': "
         "'{}'},"
         "{'type': 'function_call_output', 'call_id': 'a', 'output': 'b'}], 'tools': [{'type': 'function',"
         "'name': 'f'}], 'tool_choice': {'name': 'f'}, 'text': {'format': {'type': 'text'}}}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *text = strdup(cases[i][1]);
        require(text, "out of memory");
        for (char *quote; (quote = strchr(text, '\''));)
            *quote = '"';
        json_t *body = json_loads(text, 0, NULL);
        assert_true(try_replacements(*state, cases[i][0], body, body) > 100);
        json_decref(body);
        free(text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(clients_that_leave_do_not_disturb_those_that_stay, open_rig,
                                        close_rig),
        cmocka_unit_test_setup_teardown(stopping_drains_what_it_has_time_for, open_rig, close_rig),
        cmocka_unit_test_setup_teardown(a_wrong_value_anywhere_is_the_callers_error, open_rig, close_rig),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
