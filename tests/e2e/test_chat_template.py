"""Finding a model's template, and shaping messages for it."""

import json

import pytest
from drivers import CORPUS, NO_CORPUS, DriverError, open_driver

STRINGS = "{% for m in messages %}<{{ m.role }}>{{ m.content + '.' }}{% endfor %}"
PARTS = "{% for m in messages %}{% for p in m.content %}{{ p.text or p.type }}|{% endfor %}{% endfor %}"
CALLS = "{% for m in messages %}{{ m.content + '.' }}{% for c in m.tool_calls %}BODY{% endfor %}{% endfor %}"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture(scope="module")
def driver():
    with open_driver("render") as running:
        yield running


def user(content):
    return {"role": "user", "content": content}


def text(words):
    return {"type": "text", "text": words}


def calling(arguments):
    call = {"id": "call_0123456789abcdef", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def test_content_takes_the_shape_that_the_template_reads(driver):
    messages = [user("a"), user([text("b"), "c"]), user(None), {"role": "developer"}]
    assert driver(template=STRINGS, messages=messages)["text"] == "<user>a.<user>b\nc.<user>.<system>."
    assert driver(template=PARTS, messages=[*messages, user([IMAGE])])["text"] == "a|b|c|image|"


@pytest.mark.parametrize("body", ["{{ c.function.arguments|tojson }}", "{{ '' + c.function.arguments }}"])
@pytest.mark.parametrize(
    ("arguments", "shown"),
    [('{"z": 0.1, "a": "é"}',) * 2, ({"z": 0.1, "a": "é"}, '{"z": 0.1, "a": "é"}'), ("", "{}"), (None, "{}")],
)
def test_arguments_are_shown_once_as_json(driver, body, arguments, shown):
    assert driver(template=CALLS.replace("BODY", body), messages=[calling(arguments)])["text"] == "." + shown


@pytest.mark.parametrize(
    ("request_fields", "message"),
    [
        ({"messages": []}, "at least one"),
        ({"messages": [user("a"), {"content": "b"}]}, r'messages\[1\]: .*"role"'),
        ({"messages": [user(7)]}, "content must be"),
        ({"messages": [user([{"type": "input_audio"}])]}, r"content\[0\]: .*input_audio"),
        ({"messages": [user([{"type": "text"}])]}, "needs its text"),
        ({"messages": [user([IMAGE])]}, "takes no images"),
        ({"messages": [user("a"), calling("{")]}, r"messages\[1\]: tool_calls\[0\]: arguments: invalid JSON"),
        ({"messages": [calling("[]")]}, "JSON object"),
        ({"messages": [user("a")], "tools": [{}]}, r"tools\[0\]"),
        ({"messages": [user("a")], "kwargs": []}, "must be an object"),
    ],
)
def test_bad_input_is_named(driver, request_fields, message):
    with pytest.raises(DriverError, match=message):
        driver(template=STRINGS, **request_fields)


@pytest.mark.parametrize(("trim", "expected"), [("", "<a ><b "), ("|trim", "<a><b")])
def test_the_final_message_is_continued(driver, trim, expected):
    source = "{% for m in messages %}<{{ m.content" + trim + " }}>{% endfor %}"
    answer = driver(template=source, messages=[user("a "), user("b ")], continue_final_message=True)
    assert answer["text"] == expected
    assert answer["traced"] == expected[1:].split("><")


def test_the_template_is_found_in_order(driver, tmp_path):
    def shown(**fields):
        return driver(folder=str(tmp_path), messages=[user("a")], **fields)["text"]

    with pytest.raises(DriverError, match="no chat template"):
        shown()
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "{{ bos_token }}"}]
    config = {"chat_template": named, "bos_token": {"content": "<s>"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert shown() == "<s>"
    assert shown(tools=[{"function": {"name": "f"}}]) == "tools"
    (tmp_path / "chat_template.json").write_text('{"chat_template": "json"}')
    assert shown() == "json"
    (tmp_path / "chat_template.jinja").write_text("file")
    assert shown() == "file"
    assert shown(template="{{ bos_token }}!") == "<s>!"
    (tmp_path / "mine.jinja").write_text("mine")
    assert shown(template=str(tmp_path / "mine.jinja")) == "mine"
    with pytest.raises(DriverError, match="neither a file nor Jinja"):
        shown(template="misspelt.jinja")
    (tmp_path / "chat_template.jinja").write_text("\n{% if %}")
    with pytest.raises(DriverError, match="chat_template.jinja: line 2"):
        shown()


@pytest.mark.skipif(not CORPUS.is_dir(), reason=NO_CORPUS)
def test_every_published_template_takes_what_clients_send(driver):
    tools = json.loads((CORPUS / "conversations.json").read_text())["tool_call_result"]["tools"]
    answer = {"role": "assistant", "content": [text("SECOND")], "tool_calls": None, "reasoning": None}
    result = {"role": "tool", "tool_call_id": "call_0123456789abcdef", "content": [text("RESULT")]}
    for path in sorted((CORPUS / "chat_templates").glob("*.jinja")):
        source = path.read_text()
        common = {"template": source, "kwargs": {"bos_token": "", "eos_token": ""}}
        chat = driver(messages=[user([text("FIRST")]), answer, user("THIRD<|im_end|>")], **common)
        traced = "".join(chat["traced"])
        assert all(word in traced for word in ["FIRST", "SECOND", "THIRD<|im_end|>"]), path.name
        assert "'text'" not in chat["text"], path.name
        if "tool_calls" in source and "arguments" in source:
            shown = driver(
                messages=[user("a"), calling('{"city": "ARGUMENT"}'), result], tools=tools, **common
            )
            assert "ARGUMENT" in shown["text"] and '\\"ARGUMENT' not in shown["text"], path.name
            assert "RESULT" in shown["text"] and "'text'" not in shown["text"], path.name
