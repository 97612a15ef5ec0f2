"""/v1/responses and /v1/messages, through the official openai and anthropic clients."""

import json
from contextlib import closing

import pytest
from puppet import say
from serving import wait_until

openai = pytest.importorskip("openai")
anthropic = pytest.importorskip("anthropic")

HELLO = [{"role": "user", "content": "Hi"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
SCHEMAS = {"weather": CITY, "clock": {"type": "object"}}
CALLS = [("weather", {"city": "Zürich"}), ("clock", {})]
RESPONSE_TOOLS = [
    {"type": "function", "name": name, "parameters": schema} for name, schema in SCHEMAS.items()
]
MESSAGE_TOOLS = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
CHAT_TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in SCHEMAS.items()
]


@pytest.fixture(params=["whole", "streamed"])
def respond(request, puppet):
    def respond(script, **fields):
        arguments = {"model": "puppet", "extra_body": say(script)} | fields
        if request.param == "whole":
            reply = client.responses.create(**arguments)
            return type(reply).model_validate(reply.model_dump())
        events = list(client.responses.create(**arguments, stream=True))
        for number, event in enumerate(events):
            assert type(event).model_validate(event.model_dump()).sequence_number == number
        with client.responses.stream(**arguments) as stream:
            deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == events[-1].response.output_text
        return events[-1].response

    with openai.OpenAI(base_url=f"{puppet.url}/v1", api_key="none", max_retries=0) as client:
        yield respond


@pytest.fixture
def messages_client(puppet):
    with anthropic.Anthropic(base_url=puppet.url, api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def message(request, messages_client):
    def message(script, **fields):
        arguments = {
            "model": "puppet",
            "messages": HELLO,
            "max_tokens": 99,
            "extra_body": say(script),
        } | fields
        if request.param == "whole":
            reply = messages_client.messages.create(**arguments)
            return type(reply).model_validate(reply.model_dump())
        with messages_client.messages.stream(**arguments) as stream:
            return stream.get_final_message()

    return message


def chat_prompt_count(server, text, ids, **fields):
    """The tokens of the `calls` script and its results, as a chat."""
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id, (name, arguments) in zip(ids, CALLS, strict=True)
    ]
    messages = [
        {"role": "system", "content": "Be brief."},
        *HELLO,
        {"role": "assistant", "content": text, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": id, "content": "sunny"} for id in ids),
    ]
    return server.post("/tokenize", messages=messages, tools=CHAT_TOOLS, **fields)["count"]


def test_a_response_has_reasoning_then_a_message(respond):
    reply = respond("thought", input="Hi")
    assert [item.type for item in reply.output] == ["reasoning", "message"]
    assert (reply.output[0].content[0].text, reply.output_text) == ("One two three four", "So five")
    assert (reply.status, reply.usage.input_tokens, reply.usage.output_tokens) == ("completed", 21, 9)
    again = respond("colours", input=[*HELLO, *(item.model_dump() for item in reply.output), *HELLO])
    turn = len("assistant\nOne two three fourSo five\n") + 4
    assert again.usage.input_tokens == 21 + turn + 10


def test_a_response_that_is_cut_is_incomplete(respond):
    reply = respond("colours", input="Hi", max_output_tokens=2)
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert reply.output_text == "red green"


def test_a_responses_calls_go_back_in_as_input(respond, puppet):
    reply = respond("calls", input="Hi", tools=RESPONSE_TOOLS)
    calls = reply.output[1:]
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "sunny"} for call in calls]
    history = [*HELLO, *(item.model_dump() for item in reply.output), *results]
    again = respond("colours", input=history, instructions="Be brief.", tools=RESPONSE_TOOLS)
    assert again.usage.input_tokens == chat_prompt_count(
        puppet, reply.output_text, [c.call_id for c in calls]
    )


@pytest.mark.parametrize("fields", [{"previous_response_id": "resp_1"}, {"tools": [{"type": "web_search"}]}])
def test_a_response_refuses_what_needs_stored_state_or_built_in_tools(respond, fields):
    with pytest.raises(openai.BadRequestError) as refusal:
        respond("colours", input="Hi", **fields)
    assert refusal.value.param == next(iter(fields))


def test_a_message_has_thinking_then_text(message):
    reply = message("thought", thinking={"type": "enabled", "budget_tokens": 2})
    assert [block.type for block in reply.content] == ["thinking", "text"]
    assert (reply.content[0].thinking, reply.content[1].text) == ("One two", "So five")
    assert (reply.stop_reason, reply.usage.output_tokens) == ("end_turn", 7)
    assert reply.usage.input_tokens + reply.usage.cache_read_input_tokens == 21


def test_a_message_says_why_it_stopped(message):
    stopped = message("colours", stop_sequences=["een bl"])
    assert (stopped.content[0].text, stopped.stop_reason) == ("red gr", "stop_sequence")
    assert stopped.stop_sequence == "een bl"
    assert message("colours", max_tokens=1).stop_reason == "max_tokens"


def test_a_messages_calls_go_back_in_as_history(message, messages_client, puppet):
    reply = message("calls", tools=MESSAGE_TOOLS)
    text, *calls = reply.content
    assert ([(call.name, call.input) for call in calls], reply.stop_reason) == (CALLS, "tool_use")
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "sunny"} for call in calls]
    history = [*HELLO, {"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    fields = {"system": [{"type": "text", "text": "Be brief."}], "messages": history, "tools": MESSAGE_TOOLS}
    counted = messages_client.messages.count_tokens(model="puppet", **fields).input_tokens
    assert counted == chat_prompt_count(puppet, text.text, [call.id for call in calls])
    assert message("colours", **fields).content[0].text == "red green blue"


def test_a_last_message_from_the_assistant_is_continued(messages_client):
    messages = [*HELLO, {"role": "assistant", "content": "Well,"}]
    assert messages_client.messages.count_tokens(model="puppet", messages=messages).input_tokens == 21 + 5


def test_a_stream_that_is_aborted_ends_with_each_dialects_error(serve, puppet_folder):
    server = serve(puppet_folder, "--served-model-name", "puppet", "--max-num-seqs", 1)
    long = say("endless") | {"prompt": "Hi", "n": 128, "max_tokens": 4000}
    with (
        closing(server.send("POST", "/v1/completions", long)),
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as responses_client,
        anthropic.Anthropic(base_url=server.url, api_key="none") as messages_client,
    ):
        wait_until(lambda: server.model_stats()["running"], "the only place to be taken")
        response = responses_client.responses.create(model="puppet", input="Hi", stream=True)
        message = messages_client.messages.create(model="puppet", messages=HELLO, max_tokens=9, stream=True)
        server.post("/sleep")
        *_, last = response
        assert (last.type, last.response.error.message) == ("response.failed", "the engine went to sleep")
        with pytest.raises(anthropic.APIStatusError, match="went to sleep"):
            list(message)


def test_errors_have_anthropics_shape(message):
    with pytest.raises(anthropic.NotFoundError) as refusal:
        message("colours", model="absent")
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == ("error", "not_found_error")
    with pytest.raises(anthropic.BadRequestError, match="document"):
        message("colours", messages=[{"role": "user", "content": [{"type": "document"}]}])
