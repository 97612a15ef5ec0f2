"""Structured output and enforced tool calls, through the server."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from puppet import say, token
from serving import ROOT

jsonschema = pytest.importorskip("jsonschema")

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hi"}]
# Nearly uniform over the bytes, with a lean toward those that close a value.
NOISE = {
    "temperature": 20,
    "logit_bias": {token(b'"'): 70, token(b"}"): 50, token(b"]"): 50, token(b","): 40},
    "max_tokens": 3500,
    "seed": 1,
}
TREE = {
    "type": "object",
    "properties": {
        "size": {"type": "integer", "minimum": 3, "maximum": 17},
        "children": {"type": "array", "items": {"$ref": "#"}, "maxItems": 1},
    },
    "required": ["size", "children"],
    "additionalProperties": False,
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "grow", "parameters": TREE | {"properties": {}, "required": []}},
    },
    {"type": "function", "function": {"name": "prune", "parameters": TREE}},
]


def schema_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def contents(server, fields, **more):
    choices = server.post(CHAT, NOISE | fields, messages=HELLO, **more)["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"stop"}
    return [choice["message"]["content"] for choice in choices]


@pytest.mark.parametrize(
    "fields",
    [
        schema_format(TREE),
        {"structured_outputs": {"json": TREE}},
        {"guided_json": json.dumps(TREE)},
        schema_format(TREE) | {"logit_bias": {token(b"\n"): 100, token(b" "): 100}},
    ],
    ids=["response_format", "structured_outputs", "guided_json", "with a bias to whitespace"],
)
def test_every_choice_follows_a_recursive_schema(puppet, fields):
    answers = contents(puppet, fields, n=24)
    assert len(set(answers)) > 1
    for answer in answers:
        jsonschema.validate(json.loads(answer), TREE)


def test_a_json_object_a_regex_and_a_choice(puppet):
    for answer in contents(puppet, {"response_format": {"type": "json_object"}}, n=8):
        assert isinstance(json.loads(answer), dict)
    pattern = r"[a-c]{2,5}-é\d"
    for answer in contents(puppet, {"structured_outputs": {"regex": pattern}}, n=8, ignore_eos=True):
        assert re.fullmatch(pattern, answer)
    assert set(contents(puppet, {"guided_choice": ["yes", "no 🦩"]}, n=24)) == {"yes", "no 🦩"}
    chunks = puppet.stream("/v1/completions", NOISE, prompt="Hi", guided_regex=pattern)
    assert re.fullmatch(pattern, "".join(chunk["choices"][0]["text"] for chunk in chunks))


@pytest.mark.parametrize(("budget", "reasoning"), [(None, "One two three four"), (2, "One two")])
def test_the_grammar_starts_after_the_reasoning(puppet, budget, reasoning):
    request = say("thought") | schema_format({"const": [7]}) | {"thinking_token_budget": budget}
    message = puppet.post(CHAT, request, messages=HELLO)["choices"][0]["message"]
    assert (message["reasoning"], json.loads(message["content"])) == (reasoning, [7])


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "prune"}}])
def test_a_required_or_named_call_is_enforced(puppet, choice):
    fields = {"tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": False, "reasoning_effort": "none"}
    names = set()
    for one in puppet.post(CHAT, NOISE | fields, messages=HELLO, n=16)["choices"]:
        (call,) = one["message"]["tool_calls"]
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
        jsonschema.validate(json.loads(call["function"]["arguments"]), schemas[call["function"]["name"]])
        assert (one["finish_reason"], one["message"]["content"]) == ("tool_calls", None)
        names.add(call["function"]["name"])
    assert names == ({"grow", "prune"} if choice == "required" else {"prune"})


def test_the_other_dialects_enforce_schemas_too(puppet):
    wanted = {"type": "json_schema", "name": "answer", "schema": {"const": "fixed"}}
    response = puppet.post("/v1/responses", say("colours"), input="Hi", text={"format": wanted})
    assert json.loads(response["output"][-1]["content"][0]["text"]) == "fixed"
    request = say("colours") | {"messages": HELLO, "max_tokens": 999}
    message = puppet.post("/v1/messages", request, output_config={"format": wanted})
    assert json.loads(message["content"][-1]["text"]) == "fixed"
    tools = [{"name": "prune", "input_schema": {"const": {"size": 3}}}]
    message = puppet.post(
        "/v1/messages", request, tools=tools, tool_choice={"type": "any", "disable_parallel_tool_use": True}
    )
    assert message["content"][-1]["input"] == {"size": 3}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (schema_format({"type": "array", "uniqueItems": True}), "uniqueItems"),
        ({"guided_regex": "(a"}, "("),
        ({"guided_json": "{"}, "JSON"),
        ({"guided_choice": ["a"], "guided_regex": "a"}, "second format"),
        ({"guided_choice": ["a"], "min_tokens": 5}, "min_tokens"),
        ({"structured_outputs": {"grammar": 'root ::= "a"'}}, "grammar"),
    ],
)
def test_what_cannot_be_enforced_is_a_400(puppet, fields, cause):
    assert cause in puppet.refusal(CHAT, fields, messages=HELLO, stream=True)["message"]


def test_noise_validates_against_each_schema_of_the_corpus(puppet):
    paths = sorted((ROOT.parent / "shared/corpus/json_schemas").glob("*.json"))
    if not paths:
        pytest.skip("the corpus of JSON schemas is not beside this checkout")

    def is_refused(path):
        schema = json.loads(path.read_text())
        reply = puppet.request(
            "POST", "/v1/completions", NOISE | schema_format(schema) | {"prompt": "Hi", "n": 2}
        )
        for choice in reply.json()["choices"] if reply.status != 400 else []:
            assert choice["finish_reason"] == "stop", path.name
            jsonschema.validate(json.loads(choice["text"]), schema)
        return reply.status == 400

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(is_refused, paths)) <= 4


def test_eight_seeded_requests_in_a_pool_for_three_equal_each_alone(serve):
    flags = ["--dtype", "float32", "--device", "cpu", "--kv-cache-tokens", 144, "--no-enable-prefix-caching"]
    server = serve("HuggingFaceTB/SmolLM2-135M-Instruct", *flags)
    schema = {"type": "array", "items": {"type": "string", "minLength": 40}, "minItems": 5}
    request = schema_format(schema) | {"prompt": "Some facts about tea:", "max_tokens": 36}
    request |= {"temperature": 0.8, "frequency_penalty": 0.5, "repetition_penalty": 1.2}

    def text(seed):
        return server.post("/v1/completions", request, seed=seed)["choices"][0]["text"]

    alone = [text(seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(text, range(8))) == alone
    assert len(set(alone)) == 8 and all(one.lstrip().startswith("[") for one in alone)
    stats = server.wait_until_idle()
    assert stats["preemptions"] > 0 and stats["blocks"]["free"] == 9
