/* Model folders and requests, through a whole engine on the CPU. */
#include <openssl/crypto.h>
#include <string.h>

#include "base/array.h"
#include "engine/api/api.h"
#include "tests/fuzz/targets.h"

enum {
    MAX_MODEL_BYTES = 8 << 20,
    MAX_LAYERS = 12,
    CONTEXT = 96
};

static stk_engine *engine;

static void close_engine(void)
{
    stk_engine_close(engine);
}

static void open_engine(void)
{
    stk_engine_options options = STK_ENGINE_OPTIONS_INIT;
    options.device = "cpu";
    options.threads = 1;
    engine = stk_engine_open(&options, NULL);
    HOLDS(engine);
    HOLDS(OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL)); /* so that it outlasts the engine's threads */
    atexit(close_engine);
}

static stk_model_options small_model(const char *folder, const char *name, bool is_dummy)
{
    stk_model_options options = STK_MODEL_OPTIONS_INIT;
    options.source = folder;
    options.served_name = name;
    options.load_format = is_dummy ? "dummy" : "auto";
    options.max_model_len = CONTEXT;
    options.max_num_seqs = 4;
    options.max_num_batched_tokens = 32;
    options.kv_cache_tokens = 4 * CONTEXT;
    return options;
}

/* ---- Folders ---- */

/* The header, then small finite numbers as far as it says that its tensors go. */
static void write_weights(const json_t *header)
{
    char *text = json_dumps(header, JSON_COMPACT | JSON_ENCODE_ANY);
    HOLDS(text);
    uint64_t text_length = strlen(text);
    buffer file = {0};
    buffer_append(&file, &text_length, sizeof text_length);
    buffer_append_text(&file, text);
    json_int_t end = 0;
    const char *name;
    json_t *tensor;
    json_object_foreach ((json_t *)header, name, tensor)
        end = MAX(end, json_integer_value(json_array_get(json_object_get(tensor, "data_offsets"), 1)));
    size_t data_bytes = (size_t)MIN(end, MAX_MODEL_BYTES);
    HOLDS(buffer_reserve(&file, data_bytes));
    memset(file.data + file.length, 0x2C, data_bytes);
    scratch_write("model.safetensors", file.data, file.length + data_bytes);
    buffer_free(&file);
    free(text);
}

static void write_files(const json_t *files)
{
    static const char *const names[] = {
        "config.json",    "generation_config.json", "preprocessor_config.json",
        "tokenizer.json", "processor_config.json",  "chat_template.jinja",
        "tiktoken.model", "tokenizer_config.json"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const json_t *content = json_object_get(files, names[i]);
        char *text = json_is_string(content) ? strdup(json_string_value(content)) : json_dumps(content, 0);
        if (text)
            scratch_write(names[i], text, strlen(text));
        free(text);
    }
}

static void try_model(const stk_model_info *info)
{
    static const char picture[] =
        "{\"max_tokens\": 2, \"messages\": [{\"role\": \"user\", \"content\": [{\"type\": \"image_url\","
        " \"image_url\": {\"url\": "
        "\"data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAMAAAACAQAAAAC1D1u3AAAADElEQVR4"
        "nGNoYGAAAAGEAIH5/mWIAAAAAElFTkSuQmCC\"}}]}]}";
    bool generates = strcmp(info->task, "generate") == 0;
    buffer reply = {0};
    api_post(engine, "fuzz", generates ? "/v1/completions" : "/pooling",
             "{\"prompt\": [3, 1, 4, 1, 5], \"input\": [3, 1, 4], \"max_tokens\": 2, \"logprobs\": 1}",
             &reply);
    if (info->takes_images)
        api_post(engine, "fuzz", "/v1/chat/completions", picture, &reply);
    buffer_free(&reply);
}

/* Takes {file name: content}, with the header for model.safetensors. Without that, weights are random. */
void fuzz_folder(const char *bytes, size_t length)
{
    if (!engine)
        open_engine();
    json_t *files = json_parse(bytes, length, NULL);
    const json_t *header = json_object_get(files, "model.safetensors");
    stk_model_options options = small_model(scratch_folder(), "fuzzed", !header);
    options.quantization = json_string_value(json_object_get(files, "quantization"));
    write_files(files);
    if (header)
        write_weights(header);
    stk_model_info *info = stk_model_inspect(engine, &options, NULL);
    bool is_small = info && info->weight_bytes <= MAX_MODEL_BYTES && info->layer_count <= MAX_LAYERS;
    if (is_small && stk_model_load(engine, &options, NULL, NULL, NULL)) {
        try_model(info);
        HOLDS(stk_model_unload(engine, "fuzzed", NULL, NULL, NULL));
    }
    stk_free(info);
    json_decref(files);
}

/* ---- Requests ---- */

static void load_fixtures(void)
{
    static const char *const names[] = {"seer", "embedder", "puppet"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char path[PATH_MAX];
        fixture_path(path, i == 1 ? "puppet" : names[i]);
        stk_model_options options = small_model(path, names[i], i == 0);
        options.runner = i == 1 ? "pooling" : NULL;
        options.max_model_len = 4 * CONTEXT;
        HOLDS(stk_model_load(engine, &options, NULL, NULL, NULL));
    }
}

static void begin_stream(void *context)
{
    (void)context;
}

static void check_json(const char *text, size_t length)
{
    json_t *parsed = json_loadb(text, length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    HOLDS(parsed);
    json_decref(parsed);
}

static void write_events(void *context, const char *bytes, size_t length)
{
    (void)context;
    static const char opening[] = "data: {";
    const char *end = bytes + length;
    for (const char *line = bytes;
         (line = memmem(line, (size_t)(end - line), opening, sizeof opening - 1));) {
        const char *start = line + sizeof opening - 2;
        line = memchr(start, '\n', (size_t)(end - start));
        HOLDS(line);
        check_json(start, (size_t)(line - start));
    }
}

static void end_reply(void *context, int status, const char *content_type, const char *body, size_t length)
{
    (void)content_type;
    *(bool *)context = true;
    HOLDS(status < 500);
    if (length > 0)
        check_json(body, length);
}

/* Takes {route: body}. Whatever is asked, the answer is JSON, and never a fault of the server's. */
void fuzz_request(const char *bytes, size_t length)
{
    static const char *const routes[] = {"/v1/chat/completions",
                                         "/v1/completions",
                                         "/v1/responses",
                                         "/v1/messages",
                                         "/v1/embeddings",
                                         "/classify",
                                         "/pooling",
                                         "/score",
                                         "/rerank",
                                         "/tokenize",
                                         "/detokenize"};
    if (!engine) {
        open_engine();
        load_fixtures();
    }
    json_t *input = json_parse(bytes, length, NULL);
    api_session *session = api_session_open(engine, "fuzz", (api_media){0}, NULL);
    HOLDS(session);
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        char *body = json_dumps(json_object_get(input, routes[i]), JSON_ENCODE_ANY);
        if (!body)
            continue;
        bool ended = false;
        api_request request = {
            .method = "POST", .path = routes[i], .body = body, .body_length = strlen(body)};
        api_responder responder = {begin_stream, write_events, end_reply, &ended};
        HOLDS(api_call_start(session, &request, &responder));
        while (!ended)
            api_session_pump(session, -1);
        free(body);
    }
    api_session_close(session);
    json_decref(input);
}
