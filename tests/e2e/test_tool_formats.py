"""Every format of tool calls, through the server and the official clients."""

import json
from unittest.mock import patch

import anthropic
import openai
import puppet
import pytest
from serving import Server
from test_reply_parser import CALLS, FIRST, REPLIES, TOOLS

CHANNELS = (
    "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant"
    f"<|channel|>commentary to=functions.f <|constrain|>json<|message|>{FIRST}"
)
FORMATS = {name: (reply, CALLS) for name, reply in REPLIES.items()} | {"gpt_oss": (CHANNELS, CALLS[:1])}
HELLO = [{"role": "user", "content": "Hi"}]
SCHEMAS = {
    "paint": {"colour": {"enum": ["red", "é"]}},
    "count": {"n": {"type": "integer", "minimum": 3, "maximum": 4}},
}
STRICT_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "parameters": {
                "type": "object",
                "properties": properties,
                "required": list(properties),
                "additionalProperties": False,
            },
        },
    }
    for name, properties in SCHEMAS.items()
]
VALID = [("paint", {"colour": "red"}), ("paint", {"colour": "é"}), ("count", {"n": 3}), ("count", {"n": 4})]


def cut_into_tokens(reply):
    """A puppet's tokens must all differ. They cut markers and characters anywhere."""
    pieces = [b""]
    for byte in reply.encode():
        if len(pieces[-1]) >= 7 and pieces[-1] not in pieces[:-1]:
            pieces.append(b"")
        pieces[-1] += bytes([byte])
    if len(pieces[-1]) < 7 or pieces[-1] in pieces[:-1]:
        pieces[-2:] = [b"".join(pieces[-2:])]
    return pieces


@pytest.fixture(scope="module", params=FORMATS)
def caller(request, tmp_path_factory):
    """A server whose model always writes the calls of one format, and those calls."""
    reply, calls = FORMATS[request.param]
    pieces = cut_into_tokens(reply)
    vocabulary = [*(bytes([byte]) for byte in range(256)), *pieces, *puppet.SPECIAL, *puppet.ADDED]
    with patch.multiple(puppet, SCRIPTS={"calls": [*pieces, puppet.END]}, VOCABULARY=vocabulary, WIDTH=384):
        folder = puppet.write_puppet(tmp_path_factory.mktemp(request.param))
    reasoning = "gpt_oss" if request.param == "gpt_oss" else "none"
    flags = ["--tool-call-parser", request.param, "--reasoning-parser", reasoning, "--served-model-name", "m"]
    with Server(folder, *flags, "--device", "cpu", "--threads", 1) as server:
        yield server, calls


def calls_of(choice):
    assert (choice.finish_reason, choice.message.content or "") == ("tool_calls", "")
    calls = choice.message.tool_calls
    assert len({call.id for call in calls}) == len(calls)
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def test_calls_come_whole_and_streamed_in_each_dialect(caller):
    server, calls = caller
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
    request = {"model": "m", "messages": HELLO, "temperature": 0}
    assert calls_of(client.chat.completions.create(**request, tools=TOOLS).choices[0]) == calls
    with client.chat.completions.stream(**request, tools=TOOLS) as stream:
        assert calls_of(stream.get_final_completion().choices[0]) == calls

    flat = [{"type": "function", **tool["function"]} for tool in TOOLS]
    output = client.responses.create(model="m", input="Hi", temperature=0, tools=flat).output
    assert [
        (item.name, json.loads(item.arguments)) for item in output if item.type == "function_call"
    ] == calls

    tools = [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in flat]
    messages = anthropic.Anthropic(base_url=server.url, api_key="unused").messages
    greedy = {"extra_body": {"temperature": 0}, "max_tokens": 999}
    with messages.stream(model="m", messages=HELLO, tools=tools, **greedy) as stream:
        blocks = stream.get_final_message().content
    assert [(block.name, block.input) for block in blocks if block.type == "tool_use"] == calls


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "count"}}], ids=str)
def test_noise_is_made_into_a_valid_call(caller, choice):
    client = openai.OpenAI(base_url=f"{caller[0].url}/v1", api_key="unused")
    reply = client.chat.completions.create(
        model="m",
        messages=HELLO,
        tools=STRICT_TOOLS,
        tool_choice=choice,
        parallel_tool_calls=False,
        n=16,
        seed=1,
        temperature=1,
    )
    made = [call for one in reply.choices for call in calls_of(one)]
    assert len(made) == 16 and all(call in VALID for call in made), made
    assert {name for name, _ in made} == ({"paint", "count"} if choice == "required" else {"count"})


@pytest.mark.parametrize("caller", ["gpt_oss"], indirect=True)
def test_a_budget_leads_from_one_channel_to_the_next(caller):
    server, _ = caller
    request = {"messages": HELLO, "temperature": 0, "thinking_token_budget": 0, "max_tokens": 300}
    plain = server.post("/v1/chat/completions", request)["choices"][0]["message"]
    assert plain["content"] and not plain.get("tool_calls")
    forced = server.post(
        "/v1/chat/completions", request, tools=STRICT_TOOLS, tool_choice="required", parallel_tool_calls=False
    )
    (call,) = forced["choices"][0]["message"]["tool_calls"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) in VALID
