"""Grammars: what they generate must be valid, and they must agree with a validator on given values."""

import itertools
import json
import re

import pytest
from drivers import CORPUS, NO_CORPUS, DriverError, open_driver
from jsonschema import Draft202012Validator, FormatChecker, validators
from replies import parse_reply
from tokenizer_samples import TRAINED

JSON_OBJECT, JSON_SCHEMA, REGEX, CHOICE, TOOL_CALL = range(5)
INTEGER, STRING, NUMBER = {"type": "integer"}, {"type": "string"}, {"type": "number"}
VALUES = [
    *[None, True, False, 0, 1, -1, 7, 9, 10, 12, 99, 100, 101, -100, 0.5, -0.25, 2.5, 2.51, 99.99, 1234.5],
    *["", "a", "b", "ab", "abc", "abcd", "é🦩", 'q"\\\n', "A1", "x" * 30, "2024-02-29", "2023-02-29"],
    *[[], [1], ["a"], [1, "a"], [1, 2, 3], [1, "a", None], [[], [[]]]],
    *[{}, {"a": 1}, {"a": "x"}, {"b": 1}, {"a": 1, "b": 2}, {"a": 1, "b": "x"}, {"a": 1, "b": 2, "c": 3}],
    *[{"ab": 1}, {"a": {"a": {}}}, {"a": {"a": 1}}],
]
AB = {"type": "object", "properties": {"a": {}, "b": {}}}
SCHEMAS = [
    True,
    {"type": ["boolean", "null", "integer"]},
    {"enum": [1, "a", None, [1, "a"], {"a": 1}, "é🦩", 2.5]},
    {"enum": [1, 12, "a", "abcd", True], "type": ["integer", "string"], "minimum": 5, "maxLength": 2},
    {"const": 'q"\\\n'},
    INTEGER | {"minimum": -1, "maximum": 100},
    INTEGER | {"exclusiveMinimum": 0.5, "exclusiveMaximum": 100, "multipleOf": 3},
    INTEGER | {"maximum": -1},
    NUMBER | {"minimum": -0.25, "maximum": 2.5},
    NUMBER | {"exclusiveMinimum": 0, "exclusiveMaximum": 100},
    NUMBER | {"exclusiveMinimum": 2.5, "maximum": 1e300},
    STRING | {"minLength": 2, "maxLength": 3},
    STRING | {"minLength": 1, "maxLength": 29},
    STRING | {"pattern": "b"},
    STRING | {"pattern": "^a|^[A-Z][0-9]$", "minLength": 2, "maxLength": 3},
    STRING | {"format": "date"},
    {"anyOf": [STRING | {"maxLength": 1}, {"const": "abcd"}, INTEGER]},
    {"type": "array", "items": INTEGER, "minItems": 1, "maxItems": 2},
    {"type": "array", "prefixItems": [INTEGER, STRING], "items": False},
    {"type": "array", "items": {"$ref": "#"}},
    {
        "$defs": {"a/b": {"type": "object", "properties": {"a": {"$ref": "#/$defs/a~1b"}}}},
        "$ref": "#/$defs/a~1b",
    },
    {"type": "object", "properties": {"a": INTEGER, "b": INTEGER}, "required": ["b"]},
    {"type": "object", "properties": {"a": INTEGER}, "additionalProperties": False},
    {"type": "object", "properties": {"a": INTEGER}, "additionalProperties": STRING, "required": ["a"]},
    AB | {"minProperties": 1, "maxProperties": 2},
    AB | {"minProperties": 2, "additionalProperties": False},
    {
        "type": "object",
        "patternProperties": {"^a": INTEGER, "b$": {"minimum": 2}},
        "additionalProperties": False,
    },
    {"type": "object", "propertyNames": {"maxLength": 1}},
    {"allOf": [{"properties": {"a": INTEGER}}, {"properties": {"b": STRING}, "required": ["a"]}]},
    AB | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    {
        "oneOf": [
            STRING | {"pattern": "a"},
            STRING | {"pattern": "b"},
            INTEGER | {"minimum": 9},
            {"const": 10},
        ]
    },
    {
        "oneOf": [
            {"type": "object", "properties": {key: INTEGER}, "additionalProperties": False} for key in "ab"
        ]
    },
    STRING | {"format": "ipv4", "minLength": 1, "maxLength": 2083},
    AB | {"dependentRequired": {"a": ["b"]}},
    AB
    | {"if": {"properties": {"a": {"const": 1}}}, "then": {"required": ["b"]}, "else": {"maxProperties": 1}},
    {
        "not": {
            "anyOf": [{"enum": ["a", True]}, {"type": ["object", "number"]}, {"type": "array", "minItems": 2}]
        }
    },
]
FORMATS = {
    "date-time": (["2024-12-31T23:59:59.5+01:00"], ["2024-12-31T23:59:59", "2024-04-31T00:00:00Z"]),
    "time": (["08:30:00Z"], ["24:00:00Z"]),
    "duration": (["P1Y2M3DT4H", "PT5S"], ["P", "PT1D"]),
    "email": (["a.b+c@example.org"], ["a..b@example.org", "a"]),
    "hostname": (["a-1.example"], ["-a", "a_b"]),
    "ipv4": (["10.0.255.1"], ["10.0.256.1", "01.2.3.4"]),
    "ipv6": (["::1", "fe80::1:2", "1:2:3:4:5:6:7:8"], ["1::2::3", "12345::"]),
    "uri": (["https://u@example.org:80/a%20b?c=d#e", "urn:x:y"], ["/a", "a://b c"]),
    "uuid": (["123e4567-e89b-12d3-a456-426614174000"], ["123e4567"]),
}
MARKERS = """
<|end|> <|start|> <|channel|> <|constrain|> <|message|> [TOOL_CALLS] [ARGS] <|tool_call|>
<arg_value> </arg_value> <｜tool▁sep｜>"""
PARAMETERS = {
    "type": "object",
    "properties": {
        "city": STRING,
        "unit": {"enum": ["c", "1"]},
        "code": STRING | {"pattern": "^[0-9]{3}$"},
        "note": {"anyOf": [STRING, {"type": "null"}]},
        "days": {"type": "array", "items": {"$ref": "#/$defs/day"}},
    },
    "required": ["unit", "days"],
    "$defs": {"day": INTEGER | {"minimum": 1, "maximum": 7}},
}
TOOLS = [{"function": {"name": "weather", "parameters": PARAMETERS}}, {"function": {"name": "now"}}]
CALL_FORMATS = """
hermes qwen3_coder glm45 llama3_json mistral mistral_v11 mistral_v13 deepseek_v3 deepseek_v31
kimi_k2 granite command_r lfm2 pythonic gpt_oss"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    tokenizer = TRAINED["qwen"]()
    tokenizer.add_special_tokens(MARKERS.split())
    tokenizer.add_tokens(["</think>", "</parameter>", '"},{"', "1.5", '\\"a'])
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer.save(str(folder / "tokenizer.json"))
    with open_driver("constrain") as running:
        running(load=str(folder), end="</s>")
        yield running


def accepts(driver, value, **style):
    return driver(text=json.dumps(value, ensure_ascii=False, **style))["accepted"]


def check_generated(driver, schema, count):
    kind = validators.validator_for(schema, Draft202012Validator)
    validator = kind(schema, format_checker=FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"]))
    for seed in range(count):
        validator.validate(json.loads(driver(seed=seed, audit=seed == 0)["text"]))
    return validator


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_a_schema_is_enforced_exactly(driver, schema):
    driver(kind=JSON_SCHEMA, value=schema)
    validator = check_generated(driver, schema, 25)
    for value in VALUES:
        assert accepts(driver, value) == validator.is_valid(value), value


@pytest.mark.parametrize("name", FORMATS)
def test_formats(driver, name):
    driver(kind=JSON_SCHEMA, value=STRING | {"format": name})
    check_generated(driver, STRING | {"format": name}, 15)
    valid, invalid = FORMATS[name]
    assert [text for text in valid + invalid if accepts(driver, text)] == valid


def test_large_but_common_schemas(driver):
    driver(kind=JSON_SCHEMA, value=STRING | {"format": "uri", "minLength": 1, "maxLength": 2083})
    assert accepts(driver, "https://example.org/" + "a" * 200) and not accepts(driver, "example")
    many = {"oneOf": [{"type": "object", "required": [f"a{index}", f"b{index}"]} for index in range(12)]}
    driver(kind=JSON_SCHEMA, value=many)
    check_generated(driver, many, 5)
    assert accepts(driver, {"a7": 1, "b7": 2}) and not accepts(driver, {"a7": 1, "b7": 2, "a8": 1, "b8": 2})


def test_json_syntax_and_bounded_white_space(driver):
    driver(kind=JSON_OBJECT)
    value = {"a": [1.5e-7, {"b": None}, []], "é": "\x01🦩"}
    assert accepts(driver, value, indent=4) and accepts(driver, value, separators=(",", ":"))
    assert driver(text='{"a": "\\ud83e\\udda9\\/"}')["accepted"]
    bad = [
        "[]",
        "{",
        '{"a": 01}',
        '{"a": 1,}',
        '{"a": "\\ud83e"}',
        '{"a": "\n"}',
        '{"a": "<s>"}',
        "{\n\n}",
        "{} ",
    ]
    assert not [text for text in bad if driver(text=text)["accepted"]]


def test_a_long_reply_outlives_the_cache_of_states(driver):
    driver(kind=JSON_SCHEMA, value=STRING | {"maxLength": 3000})
    assert accepts(driver, "the é " * 500)
    assert not accepts(driver, "the é " * 500 + "x")


@pytest.mark.parametrize(
    "regex",
    [
        r"a|bc|",
        r"(a*)*b+?",
        r"(?:ab){1,2}c{2,}",
        r"[^a-b]\w?.",
        r"^(?P<x>a|é)$",
        r"a{,2}\x62{0}[\d-]",
        r"a{b|.{2,40}",
    ],
)
def test_a_regex_matches_the_whole_reply(driver, regex):
    driver(kind=REGEX, value=regex)
    for seed in range(20):
        assert re.fullmatch(regex, driver(seed=seed, audit=seed < 3)["text"], re.ASCII)
    for length in range(5):
        for text in map("".join, itertools.product("abcé", repeat=length)):
            assert driver(text=text)["accepted"] == bool(re.fullmatch(regex, text, re.ASCII)), text


def test_a_unicode_category(driver):
    driver(kind=REGEX, value=r"\p{Lu}\P{L}")
    assert [text for text in ["É1", "é1", "Éa", "Ж🦩"] if driver(text=text)["accepted"]] == ["É1", "Ж🦩"]


def test_a_choice(driver):
    choices = ["yes", "yes!", "nö 🦩"]
    driver(kind=CHOICE, value=choices)
    assert {driver(seed=seed, audit=True)["text"] for seed in range(40)} == set(choices)


@pytest.mark.parametrize(
    ("prompt", "accepted"),
    [
        ("<|assistant|>", ["yes", "<think>a < b</think>\n\nyes"]),
        ("<|assistant|><think>\n", ["<think>a < b</think>\n\nyes", "hm</thi</think>yes"]),
        ("<|assistant|><think></think>", ["yes"]),
    ],
)
def test_the_grammar_starts_after_the_reasoning(driver, prompt, accepted):
    driver(kind=CHOICE, value=["yes"], reasoning="think", prompt=prompt)
    texts = ["yes", "<think>a < b</think>\n\nyes", "hm</thi</think>yes", "<think></think>no</think>yes"]
    assert [text for text in texts if driver(text=text)["accepted"]] == accepted


@pytest.mark.parametrize("name", CALL_FORMATS.split())
def test_forced_calls_are_read_back_as_valid_calls(driver, name):
    formats = {"calls": name, "reasoning": "gpt_oss" if name == "gpt_oss" else "think", "prompt": "hi"}
    seen = set()
    with open_driver("parse_reply") as parser:
        for tool_name, parallel in [(None, True), ("weather", False)]:
            driver(kind=TOOL_CALL, value=TOOLS, tool_name=tool_name, parallel=parallel, **formats)
            for seed in range(20):
                text = driver(seed=seed, audit=seed == 0)["text"]
                _, content, calls = parse_reply(parser, [text], tools=TOOLS, **formats)
                assert not content and calls, text
                assert parallel or [call[0] for call in calls] == ["weather"]
                for called, arguments in calls:
                    schema = PARAMETERS if called == "weather" else {"const": {}}
                    Draft202012Validator(schema).validate(json.loads(arguments))
                    seen.add(called)
    assert seen == {"weather", "now"}


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (JSON_SCHEMA, {"type": "array", "uniqueItems": True}, "uniqueItems"),
        (JSON_SCHEMA, {"contains": {}}, "contains"),
        (JSON_SCHEMA, {"unevaluatedProperties": False}, "unevaluatedProperties"),
        (JSON_SCHEMA, {"multipleOf": 0.3}, "multipleOf"),
        (JSON_SCHEMA, {"not": {"multipleOf": 2}}, "multipleOf"),
        (JSON_SCHEMA, {"minProperties": 3}, "minProperties"),
        (JSON_SCHEMA, {"$ref": "other.json"}, r"\$ref"),
        (JSON_SCHEMA, {"$ref": "#/nowhere"}, "points to nothing"),
        (JSON_SCHEMA, {"type": "text"}, '"text"'),
        (JSON_SCHEMA, {"required": "a"}, '"required" must be an array'),
        (JSON_SCHEMA, {"items": 3}, "object or a boolean"),
        (JSON_SCHEMA, {"pattern": "(?=a)"}, "look-around.*pattern"),
        (JSON_SCHEMA, INTEGER | {"minimum": 2, "maximum": 1}, "nothing can be written"),
        (JSON_SCHEMA, {"type": "array", "items": {"$ref": "#"}, "minItems": 1}, "nothing can be written"),
        (
            JSON_SCHEMA,
            {"allOf": [{"anyOf": [{"title": "a"}, {"title": "b"}]} for _ in range(40)]},
            "anyOf.*too large",
        ),
        (REGEX, r"(a)\1", "back-reference"),
        (REGEX, "(a", "missing"),
        (REGEX, "[b-a]", "out of order"),
        (REGEX, "((a{999}){999}){999}", "too large"),
        (CHOICE, [], "one or more"),
        (TOOL_CALL, TOOLS, "no known format"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(driver, kind, value, message):
    with pytest.raises(DriverError, match=message):
        driver(kind=kind, value=value)


@pytest.mark.skipif(not CORPUS.is_dir(), reason=NO_CORPUS)
def test_published_schemas(driver):
    folder = CORPUS / "json_schemas"
    instances = [json.loads(line) for line in (folder / "instances.jsonl").read_text().split("\n")[:-1]]
    wrong = []
    for path in sorted(folder.glob("*.json")):
        schema = json.loads(path.read_text())
        driver(kind=JSON_SCHEMA, value=schema)
        check_generated(driver, schema, 4)
        for instance in [each for each in instances if each["schema"] in (path.stem, path.name)]:
            instances.remove(instance)
            if accepts(driver, instance["data"]) != instance["valid"]:
                wrong.append((path.stem, instance))
    assert not instances
    assert not wrong, [name for name, _ in wrong]
