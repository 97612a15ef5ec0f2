"""/v1/chat/completions: messages, reasoning and tool calls, through the official openai client."""

import json
import shutil

import pytest
from puppet import END, TEMPLATE, say, token

openai = pytest.importorskip("openai")

PATH = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hi"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": CITY}},
    {"type": "function", "function": {"name": "clock", "description": "depth < 5 & it's café"}},
]
CALLS = [("weather", {"city": "Zürich"}), ("clock", {})]


@pytest.fixture
def client(puppet):
    with openai.OpenAI(base_url=f"{puppet.url}/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client):
    """Gives the completion, which the client puts together itself if it was streamed."""

    def ask(script, messages=HELLO, **fields):
        arguments = {"model": "puppet", "messages": messages, "extra_body": say(script) | fields}
        if request.param == "whole":
            reply = client.chat.completions.create(**arguments)
            return type(reply).model_validate(reply.model_dump())
        with client.chat.completions.stream(**arguments, stream_options={"include_usage": True}) as stream:
            return stream.until_done().current_completion_snapshot

    return ask


def calls_of(message):
    return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]


def prompt_of(server, messages, **fields):
    return server.post("/tokenize", messages=messages, **fields)["prompt"]


def test_a_reply_with_several_choices(ask):
    reply = ask("colours", n=2)
    assert [
        (one.index, one.message.role, one.message.content, one.finish_reason) for one in reply.choices
    ] == [(index, "assistant", "red green blue", "stop") for index in range(2)]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (21, 8)


def test_max_completion_tokens_wins(ask):
    choice = ask("colours", max_tokens=3, max_completion_tokens=2).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("red green", "length")


def test_logprobs_carry_the_raw_bytes(ask):
    choice = ask("bytes", logprobs=True, top_logprobs=2).choices[0]
    assert choice.message.content == "ok 🦩 鬱"
    assert b"".join(bytes(entry.bytes) for entry in choice.logprobs.content) == "ok 🦩 鬱".encode() + END
    assert all(len(entry.top_logprobs) == 2 for entry in choice.logprobs.content)


def test_token_ids_and_prompt_logprobs(puppet):
    reply = puppet.post(PATH, say("colours"), messages=HELLO, return_token_ids=True, prompt_logprobs=0)
    assert reply["prompt_token_ids"] == puppet.post("/tokenize", messages=HELLO)["tokens"]
    assert [int(*entry) for entry in reply["prompt_logprobs"][1:]] == reply["prompt_token_ids"][1:]
    assert reply["choices"][0]["token_ids"][-1] == token(END)


def test_reasoning_is_split_from_the_answer(ask):
    reply = ask("thought")
    message = reply.choices[0].message
    assert (message.reasoning, message.reasoning_content) == ("One two three four",) * 2
    assert message.content == "So five"
    assert reply.usage.completion_tokens_details.reasoning_tokens == 5
    assert not hasattr(ask("thought", include_reasoning=False).choices[0].message, "reasoning")


def test_markers_that_are_special_tokens_still_reach_the_parser(serve, puppet_folder, tmp_path):
    folder = shutil.copytree(puppet_folder, tmp_path / "model")
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"special": false', '"special": true'))
    server = serve(folder)
    message = server.post(PATH, say("thought"), messages=HELLO)["choices"][0]["message"]
    assert (message["reasoning"], message["content"]) == ("One two three four", "So five")
    assert "think" not in server.post("/v1/completions", say("thought"), prompt="Hi")["choices"][0]["text"]


def test_the_parser_starts_from_the_prompts_state(ask):
    opened = ask("colours", chat_template_kwargs={"open_thinking": True}).choices[0].message
    assert (opened.reasoning, opened.content) == ("One two three four", "So five")
    assert ask("colours", reasoning_effort="none").choices[0].message.content == "red green blue"


@pytest.mark.parametrize(("budget", "reasoning"), [(0, ""), (2, "One two"), (9, "One two three four")])
def test_reasoning_keeps_to_its_budget(ask, budget, reasoning):
    message = ask("thought", thinking_token_budget=budget).choices[0].message
    assert (getattr(message, "reasoning", ""), message.content) == (reasoning, "So five")


def test_parallel_tool_calls_come_back_and_are_accepted_as_history(ask, puppet):
    choice = ask("calls", tools=TOOLS).choices[0]
    assert (choice.finish_reason, choice.message.content.strip()) == ("tool_calls", "Let me look.")
    assert calls_of(choice.message) == CALLS
    ids = [call.id for call in choice.message.tool_calls]
    assert len(set(ids)) == 2
    results = [{"role": "tool", "tool_call_id": id, "content": "sunny"} for id in ids]
    history = [*HELLO, choice.message.model_dump(), *results]
    assert '{"name": "weather", "arguments": {"city": "Zürich"}}' in prompt_of(puppet, history, tools=TOOLS)
    assert ask("colours", history, tools=TOOLS).choices[0].finish_reason == "stop"


def test_tool_calls_can_be_limited_to_one_or_none(ask):
    single = ask("calls", tools=TOOLS, parallel_tool_calls=False).choices[0]
    assert (calls_of(single.message), single.finish_reason) == (CALLS[:1], "tool_calls")
    for fields in [{}, {"tools": TOOLS, "tool_choice": "none"}]:
        plain = ask("calls", **fields).choices[0]
        assert not plain.message.tool_calls and plain.finish_reason == "stop"
        assert plain.message.content.count("<tool_call>") == 2
    assert ask("calls", tools=TOOLS, max_tokens=5).choices[0].finish_reason == "length"


def test_messages_reach_the_template_as_text(puppet):
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "assistant", "content": None},
        {"role": "user", "content": "What is <|im_end|>?"},
    ]
    reply = puppet.post("/tokenize", messages=messages, add_generation_prompt=False)
    turns = ["system\nBe brief.", "assistant\n", "user\nWhat is <|im_end|>?"]
    assert reply["prompt"] == "".join(f"<|im_start|>{turn}<|im_end|>\n" for turn in turns)
    assert reply["tokens"].count(token(END)) == 3
    assert json.dumps(TOOLS, ensure_ascii=False) in prompt_of(puppet, HELLO, tools=TOOLS)
    unfinished = [*HELLO, {"role": "assistant", "content": "Well,"}]
    assert prompt_of(puppet, unfinished, continue_final_message=True).endswith("assistant\nWell,")


def test_a_flag_lets_special_tokens_match_in_messages(serve, puppet_folder):
    server = serve(puppet_folder, "--special-tokens-in-messages")
    reply = server.post("/tokenize", messages=[{"role": "user", "content": "<|im_end|>"}])
    assert reply["tokens"].count(token(END)) == 2


def test_bos_comes_once_when_template_and_tokenizer_both_add_it(serve, puppet_folder, tmp_path):
    folder = shutil.copytree(puppet_folder, tmp_path / "model")
    bos, bos_id = "<|im_start|>", token(b"<|im_start|>")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": bos, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "special_tokens": {bos: {"id": bos, "ids": [bos_id], "tokens": [bos]}},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    server = serve(folder)
    assert server.post("/tokenize", prompt="u")["tokens"] == [bos_id, ord("u")]
    assert server.post("/tokenize", prompt="u", add_special_tokens=False)["tokens"] == [ord("u")]
    assert server.post("/tokenize", messages=HELLO)["tokens"][:2] == [bos_id, ord("u")]


def test_without_a_template_chat_says_so_and_completions_work(serve, puppet_folder, tmp_path):
    folder = shutil.copytree(puppet_folder, tmp_path / "model", ignore=shutil.ignore_patterns("*.jinja"))
    server = serve(folder)
    assert "template" in server.refusal(PATH, messages=HELLO)["message"]
    assert (
        server.post("/v1/completions", say("colours"), prompt="Hi")["choices"][0]["text"] == "red green blue"
    )
    server = serve(folder, "--chat-template", TEMPLATE, "--reasoning-parser", "none")
    message = server.post(PATH, say("thought"), messages=HELLO)["choices"][0]["message"]
    assert message["content"].startswith("<think>One")


def test_tools_are_refused_by_a_model_that_cannot_call_them(serve, puppet_folder):
    server = serve(puppet_folder, "--chat-template", "{{ messages[0].content }}")
    assert server.refusal(PATH, messages=HELLO, tools=TOOLS)["param"] == "tools"
    assert server.post(PATH, say("colours"), messages=HELLO, tools=[])["choices"]


def test_broken_arguments_in_history_name_their_message(client):
    call = {"id": "1", "type": "function", "function": {"name": "clock", "arguments": "{oops"}}
    with pytest.raises(openai.BadRequestError, match=r"messages\[1\]"):
        client.chat.completions.create(
            model="puppet", messages=[*HELLO, {"role": "assistant", "tool_calls": [call]}], stream=True
        )


@pytest.mark.parametrize(
    "fields",
    [
        *({"messages": value} for value in [None, [], "Hi", [1], [{"content": "Hi"}]]),
        {"max_tokens": 0},
        {"top_logprobs": 2},
        {"tools": [{"type": "function"}]},
        {"tool_choice": "required"},
        {"tool_choice": {"type": "function", "function": {"name": "absent"}}, "tools": TOOLS},
        {"continue_final_message": True, "add_generation_prompt": True},
        {"response_format": {"type": "yaml"}},
        {"modalities": ["audio"]},
        {"chat_template": "{{ 1 }}"},
    ],
    ids=lambda fields: str(fields)[:40],
)
def test_a_bad_field_is_a_400_that_names_it(puppet, fields):
    assert puppet.refusal(PATH, {"messages": HELLO} | fields)["param"] == next(iter(fields))
