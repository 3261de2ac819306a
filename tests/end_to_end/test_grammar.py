"""Grammars, against `jsonschema`, Python's `re` and exact arithmetic."""

import datetime
import ipaddress
import itertools
import json
import random
import re
import urllib.parse
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from grammar_probe import probe
from harness import data
from schemas import EXPLOSIVE, INT, SCHEMAS, TEXT


@pytest.fixture
def ask(babbler):
    return lambda questions, vocabulary=babbler: probe(vocabulary, questions)


@pytest.fixture
def allows(ask):
    return lambda grammar, texts: ask([{"grammar": grammar, "texts": texts}])[0]


PARSERS = {
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "date-time": datetime.datetime.fromisoformat,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "uuid": uuid.UUID,
    "uri": lambda text: urllib.parse.urlsplit(text).port,
    "regex": re.compile,
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_random_replies_satisfy_the_schema(ask, name):
    schema = SCHEMAS[name][0]
    (texts,) = ask([{"grammar": {"schema": schema}, "walks": 150}])
    texts = [text for text in texts if text is not None]
    assert len(texts) > 30
    for text in texts:
        value = json.loads(text)
        jsonschema.validate(value, INT if name == "self" else schema)
        json.dumps(value, ensure_ascii=False).encode()  # no lone surrogate
        PARSERS.get(name, str)(value)
        outside_strings = re.sub(r'"(\\.|[^"\\])*"', '""', text)
        assert not re.search(r"^ | $|  |[\t\r\n]", outside_strings), text


@pytest.mark.parametrize("vocabulary", ["gpt-2", "llama-spm"])
def test_tokens_that_cross_the_parts_of_a_text(ask, vocabulary):
    schema = {"properties": {name: SCHEMAS[name][0] for name in ("lengths", "date", "array")}}
    question = {"grammar": {"schema": {**schema, "required": ["lengths", "array"]}}, "walks": 6}
    (texts,) = ask([question], data(f"vocab/ggml-vocab-{vocabulary}.gguf"))
    for text in texts:
        jsonschema.validate(json.loads(text), schema)


@pytest.mark.parametrize("name", SCHEMAS)
def test_usual_spellings_are_allowed(allows, name):
    schema, values = SCHEMAS[name]
    texts = [json.dumps(value, ensure_ascii=False) for value in values]
    assert allows({"schema": schema}, texts) == [True] * len(texts)


def test_what_is_not_json_or_has_loose_space_is_not(allows):
    good = ['{"a":[1,2]}', '{ "a": [ 1, 2 ] }', r'"\ud83d\uDE00\/"', "-0.5E+10", "[ ]"]
    bad = ["", " 1", "1 ", "[1,]", "[1,  2]", "[\n1]", "01", "1.", "+1", "{a:1}", '"\n"', "nul"]
    bad += [r'"\ud83d"', r'"\ude00"', r'"\x"', "[1]]", '{"a":1', "[  ]", "1e999"]
    assert allows({"schema": {}}, good + bad) == [True] * len(good) + [False] * len(bad)


def test_nullable_beside_a_reference_and_surrogates_in_a_pattern(allows):
    chain = {"properties": {"n": {"$ref": "#", "nullable": True}}, "required": ["n"]}
    assert allows({"schema": chain}, ['{"n": {"n": null}}', "null"]) == [True, False]
    assert allows({"pattern": r"[^\ud83d\ude00]"}, ["😀", "😁"]) == [False, True]


def test_fallbacks_outlast_schemas_that_are_too_large(allows):
    part = {"schema": {"minLength": 10**6}, "else": {"schema": {"type": "object"}}}
    assert allows([part] * 12, ["{}" * 12]) == [True]


def test_days_of_the_calendar(allows):
    days = list(itertools.product([1900, 2000, 2023, 2024], range(14), range(33)))
    real = {
        datetime.date(year, 1, 1) + datetime.timedelta(n) for year, _, _ in days for n in range(366)
    }
    texts = [f'"{year}-{month:02}-{day:02}"' for year, month, day in days]
    assert allows({"schema": SCHEMAS["date"][0]}, texts) == [
        text in {f'"{day}"' for day in real} for text in texts
    ]


@pytest.mark.parametrize("kind", ["integer", "number"])
def test_bounds_are_exact(ask, kind):
    rng = random.Random(5)
    points = ["0", "1", "9", "10", "11", "99", "100", "109", "250", "1000", "4294967295"]
    points += ["0.001", "0.05", "0.5", "0.99", "1.25", "9.9", "10.01", "99.999"]
    points += [f"-{point}" for point in points[1:]]
    steps = ["0", "1", "-1"] + (["0.0", "0.0001", "-0.0001"] if kind == "number" else [])
    near = {Decimal(point) + Decimal(step) for point in points for step in steps}
    texts = sorted({str(x) for x in near if kind == "number"} | {str(int(x)) for x in near})
    questions, wanted = [], []
    for _ in range(400):
        low, high = sorted(rng.choices(points, k=2), key=Decimal)
        bounds = {rng.choice(["minimum", "exclusiveMinimum", "x"]): low}
        bounds[rng.choice(["maximum", "exclusiveMaximum", "y"])] = high
        exact = jsonschema.Draft202012Validator({key: Decimal(at) for key, at in bounds.items()})
        schema = {"type": kind} | {key: json.loads(at) for key, at in bounds.items()}
        questions.append({"grammar": {"schema": schema}, "texts": texts})
        wanted.append([exact.is_valid(Decimal(text)) for text in texts])
    for question, got, want in zip(questions, ask(questions), wanted, strict=True):
        assert got == want or ("allows no value" in got and not any(want)), question["grammar"]


PATTERNS = [
    *["a", "a|b|", "(ab)*", "(a*)*b", "a?b+?", "a{2}", "a{1,3}b{2,}", "(?:a|ab)(?<n>b|)", "a{0}"],
    *["[^a]+", "[a-b1]*", r"[\d-]{2}", r"[a\-]", r"\w\W", r"\D\S", r"[^\W1]", r"\s", ".+", "[]a"],
    *["é+|😀", "[à-😀]{2}", "[^é]", r"\x61\u00e9", r"\n", r"\-", "a{", "^a|b$", "^(a|b)1$", "()"],
]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns(allows, pattern):
    texts = ["".join(t) for n in range(5) for t in itertools.product('ab1-é😀\n"', repeat=n)]
    texts.append("a{")
    theirs = pattern.replace("(?<", "(?P<").replace("$", r"\Z").replace("[]", "(?!)")
    theirs = re.compile(theirs, re.ASCII)
    quoted = [json.dumps(text, ensure_ascii=False) for text in texts]
    found = [bool(theirs.search(text)) for text in texts]
    of_length = [it and 2 <= len(text) <= 3 for it, text in zip(found, texts, strict=True)]
    for grammar, given, want in [
        ({"pattern": pattern}, texts, [bool(theirs.fullmatch(text)) for text in texts]),
        ({"schema": {"pattern": pattern}}, quoted, found),
        ({"schema": {**TEXT, "not": {"pattern": pattern}}}, quoted, [not it for it in found]),
        ({"schema": {"pattern": pattern, "minLength": 2, "maxLength": 3}}, quoted, of_length),
    ]:
        got = allows(grammar, given)
        assert got == want or ("allows no" in got and not any(want))


def test_every_edge_of_utf8(ask):
    edges = [0x7F, 0x7FF, 0xFFF, 0xD7FF, 0xFFFF, 0x3FFFF, 0x10FFFE, 0x1234, 0x12345]
    codes = sorted({edge + step for edge in edges for step in (-1, 0, 1)} - {0xD800} | {0xE000})
    ranges = list(itertools.combinations(codes, 2))
    texts = list(map(chr, codes))
    got = ask({"grammar": {"pattern": f"[{chr(a)}-{chr(b)}]"}, "texts": texts} for a, b in ranges)
    assert got == [[a <= code <= b for code in codes] for a, b in ranges]


@pytest.mark.parametrize(
    ("grammar", "rule"),
    [
        ({"without": "aab"}, lambda text: "aab" not in text),
        ({"without": "abab"}, lambda text: "abab" not in text),
        ({"without": ["abca", "bc", "aab", "aa"]}, lambda text: not re.search("bc|aa", text)),
        ({"without": ["abab", "bac", "cc"]}, lambda text: not re.search("abab|bac|cc", text)),
        (
            {"not_starting": ["ab", "aab", "c"]},
            lambda text: not text.startswith(("ab", "aab", "c")),
        ),
        (["a", {"optional": "b"}, {"repeat": "c"}], re.compile("ab?c*").fullmatch),
        (
            {"repeat": {"any_of": ["a", "bb"]}, "between": "c"},
            re.compile("(a|bb)(c(a|bb))*").fullmatch,
        ),
        (
            {"rules": {"x": "ab", "y": {"repeat": {"rule": "x"}}}, "in": [{"rule": "y"}, "c"]},
            re.compile("(ab)*c").fullmatch,
        ),
        ({"schema": {"$dynamicRef": "#"}, "else": "abc"}, "abc".__eq__),
    ],
)
def test_parts_beside_schemas(allows, grammar, rule):
    texts = ["".join(t) for n in range(7) for t in itertools.product("abc", repeat=n)]
    assert allows(grammar, texts) == [bool(rule(text)) for text in texts]


def test_a_rule_cannot_use_itself(allows):
    assert 'uses the rule "x" before' in allows({"rules": {"x": {"rule": "x"}}, "in": "a"}, [])


def test_anchors_and_lookaheads(ask):
    patterns = ["(^a|b$)", "^(a|b$)b?", "(^|b)a($|1)", "^(?!ab)(?=.*1$).b", "^(?!$)a*$", "a^"]
    texts = ["".join(t) for n in range(5) for t in itertools.product("ab1", repeat=n)]
    quoted = list(map(json.dumps, texts))
    got = ask(
        {"grammar": {"schema": {"pattern": p, "type": ["string", "null"]}}, "texts": quoted}
        for p in patterns
    )
    assert got == [[bool(re.search(p, text)) for text in texts] for p in patterns]


@pytest.mark.parametrize("step", ["1", "7", "0.01", "2.5", "0.125", "1024", "86400", "1000000"])
def test_multiples_are_exact(ask, step):
    near = {Decimal(step) * n + Decimal(d) for n in range(-40, 41) for d in ("0", "1", "0.005")}
    texts = sorted({f"{x:f}" for x in near} | {f"{x.normalize():f}" for x in near} - {"-0"})
    schema = {"multipleOf": json.loads(step)}
    got = ask({"grammar": {"schema": s}, "texts": texts} for s in (schema, {"not": schema}))
    want = [Decimal(text) % Decimal(step) == 0 for text in texts]
    assert got == [want, [not it for it in want]]


def test_long_limits_are_exact(allows):
    for schema, unit in [(TEXT, "é"), ({"pattern": "^é+$"}, "é"), ({"items": INT}, [1])]:
        limited = {**schema, "maxLength": 65400, "maxItems": 65400}
        texts = [json.dumps(unit * n, ensure_ascii=False) for n in (65400, 65401)]
        assert allows({"schema": limited}, texts) == [True, False]


def test_masks_are_right_as_a_long_limit_runs_out(ask):
    """The probe checks each mask token by token. Far from the limit, one serves many states."""
    schema = {"pattern": "^[a-z]+-end$", "minLength": 58, "maxLength": 60}
    (texts,) = ask([{"grammar": {"schema": schema}, "walks": 10}])
    for text in texts:
        jsonschema.validate(json.loads(text), schema)


def test_long_sets_stay_within_the_work_allowed(ask):
    words = [f"label {i * 7919 % 1000}" for i in range(300)]
    for items in (TEXT, {"enum": words}):
        grammar = {"schema": {"items": items, "uniqueItems": True}}
        texts = [json.dumps(words), json.dumps([*words[:50], words[7]])]
        ((whole, repeated),) = ask(
            [{"grammar": grammar, "timed": texts}], data("vocab/ggml-vocab-gpt-2.gguf")
        )
        assert (type(whole), repeated) == (list, "a mask lacks a token")


class Download(pydantic.BaseModel):
    folder: Path
    code: str = pydantic.Field(pattern="^[a-z]+$", max_length=8)
    tags: set[Annotated[str, pydantic.Field(max_length=2)]] = pydantic.Field(max_length=3)
    size: int = pydantic.Field(multiple_of=5, gt=0)
    price: Decimal | None
    pair: tuple[bool, datetime.date]
    counts: dict[Literal["a", "b"], int] = pydantic.Field(min_length=1, max_length=2)


def test_a_schema_as_pydantic_writes_it(ask):
    schema = Download.model_json_schema()
    (texts,) = ask([{"grammar": {"schema": schema}, "walks": 30}])
    texts = [text for text in texts if text is not None]
    assert len(texts) > 10
    for text in texts:
        jsonschema.validate(json.loads(text), schema)


def doubling(levels):
    """Each level is referred to twice in the one above, with a keyword beside the reference."""
    below = [{"$ref": f"#/$defs/d{i + 1}", "type": "object"} for i in range(levels)]
    defs = {f"d{i}": {"properties": {"a": ref, "b": ref}} for i, ref in enumerate(below)}
    return {"$ref": "#/$defs/d0", "$defs": defs | {f"d{levels}": {}}}


def test_references_do_not_multiply(allows):
    texts = ['{"b": {"a": {}}}', '{"b": {"a": 1}}']
    assert allows({"schema": doubling(40)}, texts) == [True, False]


@pytest.mark.parametrize(
    ("schema", "says"),
    [
        ({"properties": {"a": {"$dynamicRef": "#"}}}, "schema.properties.a.$dynamicRef cannot"),
        ({"items": {"anyOf": [{"multipleOf": 65537}]}}, "schema.items.anyOf[0].multipleOf cannot"),
        ({"uniqueItems": True}, "schema.uniqueItems cannot"),
        ({"contains": INT, "maxContains": 2}, "schema.contains cannot"),
        ({"minProperties": 2}, "minProperties asks"),
        ({"allOf": [{}], "unevaluatedProperties": False}, "schema.unevaluatedProperties cannot"),
        (
            {"additionalProperties": False, "patternProperties": {"(": INT}},
            "schema.patternProperties cannot",
        ),
        *(
            ({"pattern": bad}, "schema.pattern cannot")
            for bad in [r"(a)\1", "a(?=a)", "(", "a)", "[a", "*", "\\", "[b-a]", "(" * 99]
        ),
        ({"pattern": "^(?=a)a|b"}, "schema.pattern cannot"),
        ({"pattern": "a.{20}$", "maxLength": 99}, "schema.pattern "),
        ({"$ref": "https://example.org/a.json"}, "schema.$ref is"),
        ({"$ref": "#/$defs/missing"}, "schema.$ref is"),
        ({"type": "text"}, "schema.type must"),
        ({"type": ["null"] * 8}, "schema.type must"),
        ({"maxLength": -1}, "schema.maxLength has a value"),
        ({"multipleOf": 0}, "schema.multipleOf must"),
        ({"required": [1]}, "schema.required[0] must"),
        ({"properties": {"a": 1}}, "schema.properties.a must be a schema"),
        ({"$ref": "#"}, "lead back to themselves"),
        ({"$ref": "#", "minLength": 1}, "allows no value"),
        ({"enum": []}, "allows no value"),
        ({"minItems": 2, "maxItems": 1}, "allows no value"),
        ({"items": {"type": "boolean"}, "minItems": 3, "uniqueItems": True}, "allows no value"),
        ({"minLength": 10**9}, "schema is too large"),
        (EXPLOSIVE, "schema is too large"),
    ],
)
def test_what_cannot_be_enforced_is_named(allows, schema, says):
    assert says in allows({"schema": schema}, [])
