"""The template language against Jinja2, set up as transformers does it."""

import itertools
import json

import pytest
from drivers import CORPUS, NO_CORPUS, DriverError, open_driver
from transformers.utils.chat_template_utils import _compile_jinja_template

VARIABLES = {
    "s": "  Héllo, wörld-wide ß\tΟΔΟΣ 'q' \"d\" <b>&\n\nlast line ",
    "words": ["pear", "Apple", "fig", "apple", "Fig"],
    "numbers": [3, 1, 2.5, -4, 1],
    "people": [
        {"name": "Bo", "age": 30, "home": {"city": "Oslo"}},
        {"name": "al", "age": 30, "home": {"city": "oslo"}, "pet": None},
        {"name": "Cy", "age": 7, "home": {"city": "Bern"}, "pet": "cat"},
    ],
    "d": {"zone": 0.1, "area": "depth < 5 & it's café 🦩\x7f\x01", "items": [], "Keys": {}, "n": None},
    "tree": [{"v": 1, "kids": [{"v": 2, "kids": [{"v": 3}]}]}, {"v": 4}],
}
OPERANDS = ["0", "7", "-3", "2.5", "true", "none", "missing", "''", "'ab'", "[1, 2]", "(1,)", "{'ab': 1}"]
OPERATORS = [*"+-*/%~<>", "//", "**", "==", "!=", "<=", ">=", "in", "not in", "and", "or"]
UNARY_FILTERS = """
abs capitalize center count default('x') default('x',true) dictsort e first float
forceescape indent int items|list join last length list lower max min reverse|list round safe select|list
map('string')|list sort string striptags sum title tojson trim truncate unique|list upper urlencode
wordcount"""
TESTS = """
boolean callable defined escaped false float integer iterable lower mapping none number sequence
string true undefined upper odd even divisibleby(7) sameas(none) in([7]) eq(7) ne(7) lt(3) ge(3)"""
EXPRESSIONS = r"""
1 + 2 * 3 ** 2 ~ 4 ;; -2 ** 2 ;; 2 ** 3 ** 2 ;; 1 < 2 < 3 > 4 ;; not 1 == 2 ;; -numbers[0]|abs ;; - - 3
1, 2 ;; 1_000 + 0x1f + 0o7 + 0b11 ;; 1e3 ;; 1.5e-7 ;; 1e16 ;; 123456789012345678.0 ;; 0.1 + 0.2 ;; 1 / 3
-0.0 ;; 1e999 ;; 'a' "b" 'c\n\t\\\'\x41\u00e9\101\q' ;; '}}' ;; {'a': {'b': 1}} ;; [1, (), (2,), [none],]
1 if 0 ;; (1 if 0).x ;; 1 if 0 else 2 if 0 else 3 ;; people.0.name ;; people[-1]['home'].city ;; people[9]
people[9].x ;; d['items'] ;; d.items()|list ;; d.keys() ;; d.values() ;; d.get('q') ;; d.get('q', 1)
d.n.x ;; d ;; [s] ;; ['\u200b\xa0'] ;; s[2] ;; s[-3:] ;; s[3:9] ;; s[::-1] ;; s[9:2:-2] ;; s[5:2]
words[1:] ;; words[::2] ;; words[-9:9] ;; s[::0] ;; range(3) ;; range(9, 0, -4)|list ;; range(1, 9, 2)[1]
range(0, 0)|list ;; range(1000000) ;; range(1, 2, 0) ;; dict(a=1) ;; dict([('a', 1)], b=2)
dict(**{'z': 1}) ;; range(*[1, 3])|list ;; namespace(a=1) ;; {[]: 1} ;; words.append(1) ;; d.update({})
words.index('fig') ;; numbers.count(1) ;; words.index(0) ;; 1() ;; nothing() ;; s.strip() ;; s.lstrip(' Hé')
s.rstrip('en ') ;; s.split() ;; s.split(None, 2) ;; s.rsplit(None, 2) ;; ''.split(',') ;; s.split('l')
s.split('l', 1) ;; s.rsplit('l', maxsplit=2) ;; s.split('') ;; s.splitlines() ;; 'a\r\nb'.splitlines(1)
s.partition('l') ;; s.rpartition('l') ;; s.partition('#') ;; s.rpartition('#') ;; '-'.join(words)
''.join([1]) ;; s.find('l') ;; s.rfind('l') ;; s.find('l', 9) ;; s.find('#') ;; s.index('#') ;; s.count('l')
s.count('') ;; s.startswith(('x', ' ')) ;; s.endswith('e ') ;; s.startswith('H', 2) ;; s.removeprefix('  ')
s.removesuffix('x') ;; s.replace('l', 'LL', 2) ;; 'aé'.replace('', '-') ;; s.upper() ;; s.lower()
s.title() ;; s.swapcase() ;; s.casefold() ;; 'éA b'.capitalize() ;; 'İﬁ'.lower() ;; 'ﬁ'.upper()
'é'.center(4, '*') ;; 'ab'.center(5) ;; 'é'.ljust(3) ~ 'é'.rjust(3) ;; '-7'.zfill(4) ;; s.expandtabs(5)
'é'.isalpha() ;; '1a'.isalnum() ;; '12'.isdigit() ;; ''.isdigit() ;; ' \n'.isspace() ;; 'a1'.islower()
'1'.isupper() ;; 'Ab Cd'.istitle() ;; 'é'.isascii() ;; '½'.isnumeric() ;; '\n'.isprintable()
'{} {!r} {{x}}'.format(1, 'a') ;; '{1}{0}{k}'.format('a', 'b', k=none) ;; '{0[0].name}'.format(people)
'{}'.format() ;; '{:>6}|{:*^7}|{:<4}|{:.2}'.format('é', 'ab', 1, 'xyz')
'{:08.3f} {:+d} {:,} {:#x} {:b}'.format(-3.14159, 5, 1234567, 255, 5)
'{:.1%} {:e} {:g} {:.3} {:5}'.format(0.256, 1234.5, 0.00001, 2.0, 1.5) ;; '{:d}'.format('a') ;; '{'.format()
'}'.format() ;; '%s %r %5d|%-5d|%05d %.2f %x %e %% %c' % ('a', 'b', 1, 2, -3, 2.675, 255, 10, 65)
'%(zone)s' % d ;; '%s %s' % 1 ;; '%s-%s'|format(1, 2) ;; '%(a)+.1f'|format(a=2) ;; '%d' % 'a' ;; '%d' % 2.9
'%5s|%.1s' % ('é', 'éa') ;; '%y' % 1 ;; d|tojson ;; d|tojson(indent=2) ;; d|tojson(true)
d|tojson(sort_keys=true, separators=(',', ':')) ;; d|tojson(indent=0) ;; {1: 2, none: 1.0, 2.5: ()}|tojson
people|tojson(indent='\t') ;; words|select|tojson ;; d|tojson(color=1) ;; words|sort
words|sort(true, true) ;; people|sort(attribute='age,name')
people|sort(attribute='home.city', reverse=true) ;; d|dictsort ;; d|dictsort(true)
{'a': 2, 'b': 1}|dictsort(by='value') ;; words|unique|list ;; words|unique(true)|list ;; words|min
words|max(true) ;; people|min(attribute='age') ;; people|sum('age', 1) ;; people|join(', ', 'name')
people|groupby('home.city') ;; people|groupby('age')|map(attribute='grouper')|list ;; words|batch(2)|list
words|batch(3, 0)|list ;; words|slice(3)|list ;; words|slice(3, '-')|list
words|map('replace', 'p', 'b')|join ;; people|map(attribute='pet', default='no')|list
people|selectattr('pet')|list ;; people|rejectattr('pet', 'defined')|list
people|selectattr('age', '>', 9)|map(attribute='name')|first ;; numbers|reject('in', [1, 3])|list
words|select|length ;; words|select('nope')|list ;; words|nope ;; 1 is nope ;; words|select|last
([]|select) and 'a generator is true' ;; ['x']|random ;; s|indent(2) ;; s|indent('> ', true, true)
s|truncate(15) ;; s|truncate(15, true, '…', 0) ;; s|wordwrap(9) ;; s|title
s|wordwrap(4, false, '|', false) ;; s|replace('l', 1, 2) ;; s|trim(' e') ;; s|e ;; s|e|e ;; '<' + s|safe
s|safe ~ '<' ;; '<p>a  <!-- c --> &lt;b&amp;</p>'|striptags ;; s|urlencode ;; {'a b': 'c/d'}|urlencode
{'a': '<', 'b': none}|xmlattr ;; '12'|int ;; ' 3.9 '|int ;; 'x'|int(7) ;; 'ff'|int(base=16)
'0b11'|int(0, 2) ;; '1e2'|float ;; 'x'|float ;; d|attr('zone') ;; 2.675|round(2) ;; 2.5|round
1250|round(-2) ;; 2.1|round(0, 'ceil') ;; 2.19|round(1, 'floor') ;; 1|filesizeformat
123456789|filesizeformat ;; 2048|filesizeformat(true) ;; 9 is divisibleby 3 ;; 1 is not none
'trim' is filter ;; 'x' is test ;; raise_exception('no') ;; strftime_now('%%') ;; 1 + ;; (1 ;; [1 2] ;; a.1b
'open ;; 1 ? 2
"""
STATEMENTS = [
    "a\n  {% if 1 %}\n  b\n  {% endif %}\n  {{ 1 }}\nc  {% if 1 %} d {% endif %}\n\n",
    "a \n {%- if 1 -%} \n b \n {{- 1 -}} \n {%+ endif +%}\n  {# c #}\n x {#- d -#} y\r\nz\r",
    "  {% raw %}\n {{ x }} {% if %}\n  {% endraw %}\n {%- raw -%} a {%- endraw -%} b { {",
    "{% for w in words %}{{ loop.index }}{{ loop.index0 }}{{ loop.revindex }}{{ loop.revindex0 }}"
    "{{ loop.first }}{{ loop.last }}{{ loop.length }}{{ loop.previtem }}{{ loop.nextitem }}"
    "{{ loop.cycle('a', 'b') }}{{ loop.changed(w|length) }}{% endfor %}{{ w }}",
    "{% for n in numbers if n > 1 %}{{ n }}/{{ loop.length }}{% endfor %}{% for n in [] %}"
    "{% else %}e{% endfor %}",
    "{% for n in numbers %}{% if n == 1 %}{% continue %}{% elif n < 0 %}{% break %}"
    "{% endif %}{{ n }}{% endfor %}",
    "{% for n in numbers %}{% break %}{% else %}else{% endfor %}",
    "{% for k, (a, b) in [(1, 'xy')] %}{{ k }}{{ a }}{{ b }}{% endfor %}"
    "{% for c in 'é🦩' %}{{ c }},{% endfor %}",
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% for t in tree recursive %}{{ loop.depth }}:{{ t.v }}[{{ loop(t.kids) }}]{% endfor %}",
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}",
    "{% for i in [1, 2] %}{{ y }}{% if i == 1 %}{% set y = 5 %}{% endif %}{{ y }}{% endfor %}",
    "{% set n = namespace(t='') %}{% for w in words %}{% set n.t = n.t + w %}{% endfor %}{{ n.t }}",
    "{% set a = s ~ 'x' %}{% set b = a ~ 'y' %}{% set c = a ~ 'z' %}{{ a }}{{ b }}{{ c }}{{ b ~ b }}",
    "{% set d.x = 1 %}",
    "{% set a, b = 1, 2 %}{% set c | upper | trim %} x{{ a }}{% set b = 9 %} {% endset %}{{ c }}{{ b }}",
    "{% set g = words|select %}{{ g|first }}{{ 'fig' in g }}{{ g|list }}{{ g|list }}",
    "{% with a = 1, s = s|length %}{{ a }}{{ s }}{% endwith %}{{ a }}{% filter upper|center(9) %}x"
    "{% endfilter %}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a }}{{ b }}{{ c }}{{ late }}{% endmacro %}{% set late = 4 %}"
    "{{ m(1) }}{{ m(1, c=3) }}{{ m(b=1)|length }}",
    "{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, x=3) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
    "{% macro m() %}{{ w }}{% endmacro %}{% for w in words %}{{ m() }}{% endfor %}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(60) }}",
    "{% macro m(l) %}{% for x in l %}<{{ caller(x) }}>{% endfor %}{% endmacro %}"
    "{% for i in [7] %}{% call(w) m(words) %}{{ w }}{{ i }}{% endcall %}{% endfor %}",
    "{% set c = cycler(1, 2) %}{% set j = joiner('|') %}"
    "{% for w in words %}{{ j() }}{{ c.next() }}{% endfor %}"
    "{{ c.current }}{{ c.reset() }}{{ c.current }}",
    "{% generation %}a{% endgeneration %}{% block b %}c{% endblock b %}{% print 1 %}",
    "{% if 0 %}{{ 1|nope }}{% endif %}fine",
    *[
        "{% if 1 %}",
        "{% endif %}",
        "{% for x in y %}{% endif %}",
        "{% break %}",
        "{# open",
        "{% raw %}x",
        "{%",
    ],
    *["{% include 'x' %}", "{% do 1 %}", "{{ }}", "{% set 1 = 2 %}", "{% %}", ""],
]


@pytest.fixture(scope="module")
def driver():
    with open_driver("render") as running:
        yield running


def render(driver, source, **variables):
    return driver(template=source, raw=True, messages=variables.pop("messages", []), kwargs=variables)


def differences(driver, sources):
    """Each template must give the same text, or fail, in both."""
    found = []
    for source in sources:
        try:
            expected = _compile_jinja_template(source).render(**VARIABLES)
        except Exception:
            expected = None
        try:
            actual = render(driver, source, **VARIABLES)["text"]
        except DriverError:
            actual = None
        if actual != expected:
            found.append(f"{source} gives {actual!r}, not {expected!r}")
    return "\n".join(found)


def printed(expressions):
    return ["{{ " + expression + " }}" for expression in expressions]


CASES = {
    "operators": printed(
        f"({left}) {operator} ({right})"
        for left, operator, right in itertools.product(OPERANDS, OPERATORS, OPERANDS)
        if (left, operator, right) != ("-3", "**", "2.5")  # a complex number
    ),
    "filters": printed(f"({item})|{name}" for item in OPERANDS for name in UNARY_FILTERS.split()),
    "tests": printed(f"({item}) is {name}" for item in OPERANDS for name in TESTS.split()),
    "expressions": printed(text for line in EXPRESSIONS.strip().splitlines() for text in line.split(" ;; ")),
    "statements": STATEMENTS,
}


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("group", CASES)
def test_the_language_equals_jinja2(driver, group):
    found = differences(driver, CASES[group])
    assert not found, found


@pytest.mark.skipif(not CORPUS.is_dir(), reason=NO_CORPUS)
def test_published_templates_equal_transformers(driver):
    conversations = json.loads((CORPUS / "conversations.json").read_text())
    lines = (CORPUS / "chat_templates/expected.jsonl").read_text().split("\n")[:-1]
    assert len(lines) > 500
    for case in map(json.loads, lines):
        source = (CORPUS / "chat_templates" / f"{case['template']}.jinja").read_bytes().decode()
        request = conversations[case["conversation"]] | {"template": source, "raw": True}
        request["kwargs"] = {"bos_token": "<s>", "eos_token": "</s>"} | request.get("kwargs", {})
        if "text" in case:
            assert driver(**request)["text"] == case["text"], (case["template"], case["conversation"])
            continue
        with pytest.raises(DriverError) as failure:
            driver(**request)
        kind, message = case["error"].split(": ", 1)
        assert kind != "TemplateError" or message in str(failure.value)


@pytest.mark.parametrize(
    ("expression", "traced"),
    [
        ("'<' + m + '>' ~ m[1:3]", [" Ab c", "Ab"]),
        ("('x' + m)|trim|upper|replace('B', '-')", [" A", " C"]),
        ("m.split()|join('|')", ["Ab", "c"]),
        ("{'k': m + '\"'}|tojson", [" Ab c"]),
        ("messages[0]|tojson", ["role", "content", " Ab c", 'a\\"b']),
        ("'%s:%s' % (m|trim, '{}!'.format(m[-1]))", ["Ab c", "c"]),
        ("[m]", [" Ab c"]),
        ("'<|' + messages[0].role + '|>' + bos_token + note", ["n"]),
    ],
)
def test_text_from_messages_is_traced(driver, expression, traced):
    source = "{% macro f(m) %}{{ " + expression + " }}{% endmacro %}{{ f(messages[0].content) }}"
    messages = [{"role": "user", "content": " Ab c", 'a"b': 1}]
    assert render(driver, source, messages=messages, bos_token="<s>", note="n")["traced"] == traced


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deep"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "deep"),
        ("{{ 1" + "|abs" * 5000 + " }}", "deep"),
        ("{% if 1 %}" * 5000, "deep"),
        ("{% set n = namespace() %}{% set n.n = n %}{{ n }}", "deep"),
        ("{{ 'a' * 10**12 }}", "steps"),
        ("{{ ('a' * 10**4) * 10**6 }}", "memory"),
        ("{% set s = 'a' * 10**5 %}{% for i in range(10**5) %}{{ '' if s == s }}{% endfor %}", "steps"),
        ("{{ 2 ** 64 }}", "64 bits"),
        ("\n\n{{ missing.name }}", "line 3: 'missing' is undefined"),
    ],
    ids=range(10),
)
def test_a_runaway_template_is_stopped(driver, source, message):
    with pytest.raises(DriverError, match=message):
        render(driver, "{% if not messages %}{{ 1 }}" + source + "{% endif %}")
