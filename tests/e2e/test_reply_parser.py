"""Splitting replies into reasoning, content and tool calls, whole and in pieces."""

import json
import random

import pytest
from drivers import CORPUS, NO_CORPUS, DriverError, open_driver
from replies import ARGUMENTS, parse_reply

PROPERTIES = {"n": {"type": "integer"}, "s": {"type": "string"}, "maybe": {"type": ["string", "null"]}}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"properties": PROPERTIES}}}
    for name in "fg"
]
FIRST, SECOND = '{"n":7}', '{"a":{"b":[]},"s":"} é\\"]"}'
CALLS = [("f", json.loads(FIRST)), ("g", json.loads(SECOND)), ("f", {})]
OBJECTS = [
    '{"name": "f", "arguments": ' + FIRST + "}",
    '{"parameters": ' + SECOND + ', "id": 7, "name": "g"}',
    '{"type": "function", "name": "f"}',
]
BARE = [("f", FIRST), ("g", SECOND), ("f", "{}")]
PYTHON = """[f(n=7), g(a={'b': ()}, s='} \\xe9"]',), f()]"""
BEGIN, SEPARATOR, END = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"


def each(pattern, between=""):
    return between.join(pattern.format(*call) for call in BARE)


REPLIES = {
    "hermes": "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in OBJECTS),
    "llama3_json": "<|python_tag|>" + "; ".join(OBJECTS),
    "mistral": f"[TOOL_CALLS][{', '.join(OBJECTS)}]",
    "granite": f"<|tool_call|> [{','.join(OBJECTS)}]",
    "command_r": f"<|START_ACTION|>[\n  {', '.join(OBJECTS)}\n]<|END_ACTION|>".replace('"name', '"tool_name'),
    "mistral_v11": each("[TOOL_CALLS]{}[CALL_ID]a1B2c3D4e[ARGS]{}"),
    "mistral_v13": each("[TOOL_CALLS]{}[ARGS]{}"),
    "deepseek_v3": "<｜tool▁calls▁begin｜>"
    + each(BEGIN + "function" + SEPARATOR + "{}\n```json\n{}\n```" + END, "\n")
    + "<｜tool▁calls▁end｜>",
    "deepseek_v31": "<｜tool▁calls▁begin｜>"
    + each(BEGIN + "{}" + SEPARATOR + "{}" + END)
    + "<｜tool▁calls▁end｜>",
    "kimi_k2": "<|tool_calls_section_begin|>"
    + each("<|tool_call_begin|>functions.{}:0<|tool_call_argument_begin|>{}<|tool_call_end|>")
    + "<|tool_calls_section_end|>",
    "pythonic": "<|python_start|>" + PYTHON,
    "lfm2": f"<|tool_call_start|>{PYTHON}<|tool_call_end|>",
    "qwen3_coder": "<tool_call>\n<function=f>\n<parameter=n>\n7\n</parameter>\n</function>\n</tool_call>\n"
    '<tool_call>\n<function=g>\n<parameter=a>\n{"b": []}\n</parameter>\n<parameter=s>} é"]</parameter>\n'
    "</function>\n</tool_call>\n<tool_call>\n<function=f>\n</function>\n</tool_call>",
    "glm45": "<tool_call>f\n<arg_key>n</arg_key>\n<arg_value>7</arg_value>\n</tool_call>\n"
    '<tool_call>g<arg_key>a</arg_key><arg_value>{"b": []}</arg_value><arg_key>s</arg_key>'
    '<arg_value>} é"]</arg_value></tool_call><tool_call>f</tool_call>',
}


@pytest.fixture(scope="module")
def driver():
    with open_driver("parse_reply") as running:
        yield running


def parse(driver, text, **options):
    """Requires the same result for the whole text and for one character at a time."""
    options.setdefault("tools", TOOLS)
    reasoning, content, calls = whole = parse_reply(driver, [text], **options)
    assert parse_reply(driver, list(text), **options) == whole
    return reasoning, content, [(name, json.loads(arguments)) for name, arguments in calls]


@pytest.mark.parametrize("name", REPLIES)
def test_calls_are_read_in_each_format(driver, name):
    reply = REPLIES[name]
    assert parse(driver, reply, calls=name) == ("", "", CALLS)
    around = f"<think>\nWhy <not>?\n</think>\n\nLet me  see.\n\n{reply}\nDone."
    assert parse(driver, around, calls=name, reasoning="think") == ("Why <not>?", "Let me  see.Done.", CALLS)
    assert parse(driver, reply, calls=name, tools=None) == ("", reply, [])


@pytest.mark.parametrize("name", [*REPLIES, "gpt_oss"])
def test_no_cut_changes_the_result_of_a_damaged_reply(driver, name):
    channels = "<|channel|>analysis<|message|>a<|end|><|start|>assistant to=functions.f<|message|>{}<|call|>"
    reply = " <think> a </think> b " + REPLIES[name] + " c " if name in REPLIES else channels
    options = {"calls": name, "reasoning": "think", "tools": TOOLS}
    chance = random.Random(0)
    for _ in range(300):
        start = chance.randrange(len(reply))
        text = reply[:start] + reply[max(0, start + chance.choice([-40, -3, 1, 2, 9, 30, 999])) :]
        assert parse_reply(driver, list(text), **options) == parse_reply(driver, [text], **options), text


@pytest.mark.parametrize(("name", "marker"), [("llama3_json", 14), ("granite", 13), ("pythonic", 16)])
def test_some_formats_need_no_marker(driver, name, marker):
    assert parse(driver, "\n" + REPLIES[name][marker:], calls=name) == ("", "", CALLS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hermes", " Use <tool_call> tags, as in <tool_call>{}</tool_call> \n"),
        ("hermes", "a <tool_"),
        ("llama3_json", ' {"name": "Ada", "parameters": {}}'),
        ("llama3_json", 'Like {"name": "f"}'),
        ("pythonic", "[f(x) for x in y]"),
        ("pythonic", "[print(end='')]"),
        ("granite", "[1, 2]"),
        ("mistral", "[TOOL_CALLS] none"),
    ],
)
def test_what_only_looks_like_a_call_stays_text(driver, name, text):
    assert parse(driver, text, calls=name) == ("", text, [])


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("s", "007", "007"),
        ("s", '\n  a\\b "c"\t</p>\n', '\n  a\\b "c"\t</p>\n'),
        ("s", "", ""),
        ("n", "seven", "seven"),
        ("maybe", "None", None),
        ("maybe", "12", "12"),
        ("other", "[True, -.5e3, '\\ud83e\\udda9']", [True, -500.0, "🦩"]),
    ],
)
def test_bare_values_take_their_type_from_the_schema(driver, key, written, meant):
    reply = (
        f"<tool_call>\n<function=f>\n<parameter={key}>\n{written}\n</parameter>\n</function>\n</tool_call>"
    )
    assert parse(driver, reply, calls="qwen3_coder")[2] == [("f", {key: meant})]


def test_granite_may_spell_its_marker_as_text(driver):
    reply = REPLIES["granite"].replace("<|tool_call|>", "<tool_call>")
    assert parse(driver, "So: " + reply, calls="granite") == ("", "So:", CALLS)
    assert parse(driver, "<tool_call> no", calls="granite") == ("", "<tool_call> no", [])


def test_arguments_may_come_inside_a_string(driver):
    reply = "<tool_call>" + json.dumps({"name": "f", "arguments": FIRST})
    assert parse(driver, reply, calls="hermes") == ("", "", CALLS[:1])


@pytest.mark.parametrize(
    ("name", "start", "sent"),
    [
        ("hermes", '<tool_call>{"name": "f", "arguments": {"s": "lo', '{"s": "lo'),
        ("qwen3_coder", "<tool_call><function=f><parameter=s>\nlo", '{"s": "lo'),
    ],
)
def test_arguments_stream_and_stay_unfinished_when_cut(driver, name, start, sent):
    answer = driver(pieces=list(start), calls=name, tools=TOOLS)
    assert answer["early_count"] == len(answer["deltas"])
    assert "".join(text for kind, _, text in answer["deltas"] if kind == ARGUMENTS) == sent


@pytest.mark.parametrize(
    ("prompt", "reply", "expected"),
    [
        ("<|assistant|>", "<think>\na\n</think>\n\nb", ("a", "b")),
        ("<|assistant|>", " b <think>a</think>", ("", " b <think>a</think>")),
        ("<|assistant|><think>\n", "a\n</think>b", ("a", "b")),
        ("<|assistant|><think>\n", "a </thi", ("a </thi", "")),
        ("<|assistant|><think>\n\n</think>\n\n", "b", ("", "b")),
        ("<|user|>What is <think><|assistant|>", "b", ("", "b")),
    ],
)
def test_reasoning_starts_from_the_prompt(driver, prompt, reply, expected):
    assert parse(driver, reply, reasoning="think", prompt=prompt)[:2] == expected


def test_tags_around_the_answer_are_dropped(driver):
    assert parse(driver, "<think>a</think><response>b</response>", reasoning="granite") == ("a", "b", [])


def test_channels(driver):
    options = {"calls": "gpt_oss", "reasoning": "gpt_oss", "prompt": "<|end|><|start|>assistant"}
    thought = "<|channel|>analysis<|message|>a<|end|><|start|>assistant"
    assert parse(driver, thought + "<|channel|>final<|message|>b<|return|>", **options) == ("a", "b", [])
    for header in ["<|channel|>commentary to=functions.f <|constrain|>json", " to=functions.f<|channel|>c"]:
        assert parse(driver, f"{thought}{header}<|message|>{FIRST}", **options) == ("a", "", CALLS[:1])
    assert parse(driver, "plain", **options) == ("", "plain", [])


def test_an_unknown_format_is_refused_with_the_choices(driver):
    with pytest.raises(DriverError, match='"morse".*hermes'):
        driver(calls="morse")
    assert driver(template="<think>", reasoning="none")["reasoning"] == "none"


@pytest.mark.skipif(not CORPUS.is_dir(), reason=NO_CORPUS)
@pytest.mark.parametrize(
    ("template", "calls", "reasoning"),
    [
        ("qwen2.5", "hermes", "none"),
        ("qwen3", "hermes", "think"),
        ("hermes-3-tool-use", "hermes", "none"),
        ("qwen3-coder", "qwen3_coder", "none"),
        ("nemotron-3-nano", "qwen3_coder", "think"),
        ("glm-4.5", "glm45", "think"),
        ("glm-5.1", "glm45", "think"),
        ("llama-3.1", "llama3_json", "none"),
        ("llama-4", "llama3_json", "none"),
        ("mistral-7b-v0.3", "mistral", "none"),
        ("mistral-nemo", "mistral", "none"),
        ("mistral-small-3.2", "mistral_v11", "none"),
        ("deepseek-r1", "deepseek_v3", "think"),
        ("deepseek-v3.1", "deepseek_v31", "think"),
        ("kimi-k2", "kimi_k2", "none"),
        ("lfm2.5", "lfm2", "think"),
        ("command-r7b-tool-use", "command_r", "command_r"),
        ("gpt-oss", "gpt_oss", "gpt_oss"),
        ("granite-3.3", "granite", "granite"),
        ("llama-3", "none", "none"),
        ("gemma-3", "none", "none"),
    ],
)
def test_a_published_template_gives_its_format_and_its_calls_are_read_back(
    driver, template, calls, reasoning
):
    source = (CORPUS / "chat_templates" / f"{template}.jinja").read_text()
    answer = driver(template=source)
    assert (answer["calls"], answer["reasoning"]) == (calls, reasoning)
    if calls in ("none", "granite"):  # these templates write no calls
        return
    sample = json.loads((CORPUS / "conversations.json").read_text())["tool_call_result"]
    options = {"template": source, "tools": sample["tools"], "kwargs": {"bos_token": "", "eos_token": ""}}
    with open_driver("render") as render:
        text = render(messages=sample["messages"][:2], **options)["text"]
    turn = text.split(sample["messages"][0]["content"])[-1].split("header_end|>")[-1].split("header_id|>")[-1]
    turn = turn.removeprefix("<|end|>")
    turn = turn.replace("<|python_start|><|python_end|>", "")
    call = sample["messages"][1]["tool_calls"][0]["function"]
    assert parse(driver, turn, **options)[2] == [(call["name"], call["arguments"])]
