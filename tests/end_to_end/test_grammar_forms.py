"""Schemas that are loose, in any order, or in the notations of tool calls."""

import ast
import itertools
import json
import re

import jsonschema
import pytest
from grammar_probe import probe
from schemas import EXPLOSIVE, INT, TEXT

QUOTE = '<|"|>'
TAGS = {
    "before": "<p=",
    "text": [">\n", "\n</p>"],
    "value": [">\n", "\n</p>"],
    "without": "</p>",
    "between": "\n",
}
TOOL = {
    "type": "object",
    "properties": {
        "path": {**TEXT, "minLength": 1, "maxLength": 12},
        "mode": {"$ref": "#/$defs/Mode"},
        "lines": {"anyOf": [{"items": INT, "type": "array", "maxItems": 2}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"enum": ["a", "it's", True]}, "uniqueItems": True},
    },
    "required": ["path", "mode"],
    "$defs": {"Mode": {"enum": ["r", 'w"']}},
}


@pytest.fixture
def check(babbler):
    def check(grammar, good, bad):
        (got,) = probe(babbler, [{"grammar": grammar, "texts": good + bad}])
        assert not isinstance(got, str), got
        assert list(itertools.compress(good + bad, got)) == good

    return check


def tagged(**members):
    return "\n".join(f"<p={name}>\n{text}\n</p>" for name, text in members.items())


def test_members_between_tags(check):
    good = [
        tagged(path='a "b"\n<\\é', mode='w"'),
        tagged(path="x" * 12, mode="r", lines="[1, 2]", tags='["a"]'),
        tagged(path="1", mode="r", lines="null"),
    ]
    bad = [
        "",
        tagged(path="a"),
        tagged(path="", mode="r"),
        tagged(path="x" * 13, mode="r"),
        tagged(path="a</p>b", mode="r"),
        tagged(path="a", mode='"r"'),
        tagged(path="a", mode="r", lines="[1, 2, 3]"),
        tagged(path="a", mode="r", other="1"),
        tagged(mode="r", path="a"),
    ]
    check({"schema": TOOL, "members": TAGS}, good, bad)


def test_unlisted_members_between_tags(check):
    good = ["", tagged(**{"a-1": "text", "b.c": '{"d": 1}'})]
    check({"schema": {}, "members": TAGS}, good, [tagged(**{"a b": "1"}), tagged(**{"": "1"})])


def test_inner_values_between_tags(check):
    schema = {"properties": {"to": {"items": {"properties": {"n": INT}, "required": ["n"]}}}}
    rows = "\n".join(tagged(item=tagged(n=n)) for n in (1, 2))
    bad = [tagged(to='[{"n": 1}]'), tagged(to=tagged(item="")), tagged(to=tagged(n=1))]
    grammar = {"schema": schema, "members": {**TAGS, "item": "item"}}
    check(grammar, [tagged(to=rows), tagged(to="")], bad)


def test_strings_between_a_models_own_quotes(check):
    good = ['{path:~a"\\\n~,mode:~w"~}', "{path:~,~,mode:~r~,lines:[1],tags:[~a~,true]}"]
    bad = ['{"path":"a","mode":"r"}', "{path:~a~b~,mode:~r~}", "{path:~a~,mode:~r~,tags:[~a~,~a~]}"]
    good, bad = ([text.replace("~", QUOTE) for text in texts] for texts in (good, bad))
    check({"schema": TOOL, "notation": {"quote": QUOTE}}, good, bad)


def test_a_string_does_not_run_into_its_closing_quote(check):
    for schema in (TEXT, {"enum": ["a~b", "a~", "a~~b"]}):
        check({"schema": schema, "notation": {"quote": "~~"}}, ["~~a~b~~"], ["~~a~~~", "~~a~~b~~"])


def test_python_calls(babbler, check):
    members = {"value": ["=", ""], "between": ", "}
    grammar = {"schema": TOOL, "notation": "python", "members": members, "any_order": True}
    good = [r"""path='it\'s', mode='w"', lines=None""", """tags=[True, 'a'], mode="r", path="'" """]
    bad = ["path='it's', mode='r'", """path='a', mode='r', tags=['a', "a"]""", "path=a, mode=r"]
    check(grammar, [text.strip() for text in good], bad)

    words = {"null": None, "true": True, "false": False}
    (texts,) = probe(babbler, [{"grammar": grammar, "walks": 60}])
    for text in texts:
        call = ast.parse(f"f({text})".replace("\n", "\\n"), mode="eval")
        arguments = eval(compile(call, "", "eval"), {"f": dict, **words})
        jsonschema.validate(arguments, TOOL)


def test_indentation(babbler, check):
    grammar = {"schema": TOOL, "indented": True}
    value = {"path": "a", "mode": "r", "lines": [], "tags": ["a", True]}
    good = [json.dumps(value, indent=indent) for indent in (None, 0, 4, "\t")]
    repeated = [json.dumps(value | {"tags": ["a", "a"]}, indent=indent) for indent in (None, 4)]
    check(grammar, good, [*repeated, json.dumps(value, indent=13), good[1].replace("\n", "\n\n")])
    for text in probe(babbler, [{"grammar": grammar, "walks": 40}])[0]:
        jsonschema.validate(json.loads(text), TOOL)


def test_any_order(check):
    schema = {"properties": dict.fromkeys("abc", INT), "required": ["b", "c"]}
    names = [names for n in range(5) for names in itertools.product("abc", repeat=n)]
    texts = {"{" + ", ".join(f'"{name}": 1' for name in each) + "}": each for each in names}
    good = [text for text, each in texts.items() if "".join(sorted(each)) in ("bc", "abc")]
    check({"schema": schema, "any_order": True}, good, sorted(texts.keys() - good))


def test_any_order_needs_every_required_member_to_be_possible(babbler):
    schema = {"properties": {"a": INT, "b": {"$ref": "#"}}, "required": ["b"]}
    (got,) = probe(babbler, [{"grammar": {"schema": schema, "any_order": True}}])
    assert "allows no value" in got


@pytest.mark.parametrize(
    ("odd", "good", "bad"),
    [
        ({**TEXT, "pattern": r"(a)\1", "maxLength": 2}, ['"xy"'], ['"xyz"', "1"]),
        ({**TEXT, "allOf": [{"pattern": "a(?=b)"}, {"pattern": "^x"}]}, ['"x"'], ['"y"']),
        ({"type": "float", "minimum": 1}, ["1.5"], ["0"]),
        ({**INT, "multipleOf": 65537, "maximum": 5}, ["4"], ["6"]),
        ({**TEXT, "required": True}, ['""'], ["1"]),
        ({"$ref": "https://example.org/a.json"}, ["1", "[]"], []),
        ({"items": {"type": "object"}, "uniqueItems": True}, ["[{}]"], ["[1]"]),
        ({"patternProperties": {"(": INT}, "additionalProperties": False}, ['{"a": 1}'], []),
        ({**TEXT, "not": {"$dynamicRef": "#"}}, ['""'], ["1"]),
        ({"enum": []}, ["1"], []),
        ({**TEXT, "minLength": 10**6}, ['""'], ["1"]),
        ({"type": "object", **EXPLOSIVE}, ['{"a0": 1, "a1": 1}'], ['{"a0": ""}']),
        ("string", ["1"], []),
    ],
)
def test_a_loose_schema_loses_only_what_cannot_be_enforced(check, odd, good, bad):
    schema = {"properties": {"n": {"enum": [7]}, "odd": odd}, "required": ["n", "odd"]}
    good, bad = ([f'{{"n": 7, "odd": {text}}}' for text in texts] for texts in (good, bad))
    check({"schema": schema, "loose": True}, good, [*bad, '{"n": 7}', good[0].replace("7", "8")])


def test_many_large_loose_schemas_keep_their_tops(check):
    def tool(i):
        words = [f"word {i} {n}" for n in range(3000)]
        schema = {"properties": {f"a{i}": {**TEXT, "enum": words}}, "required": [f"a{i}"]}
        return [f"{i}:", {"schema": schema, "loose": True}]

    good = [f"{i}:" + json.dumps({f"a{i}": f"word {i} 1"}) for i in range(30)]
    bad = [re.sub('"word.*"', "1", text) for text in good] + [f"{i}:{{}}" for i in range(30)]
    check({"any_of": list(map(tool, range(30)))}, good, bad)


def test_hundreds_of_tools_share_their_rules(check):
    def tool(i):
        fields = {"text": {**TEXT, "maxLength": 65400}, "link": {**TEXT, "format": "uri"}}
        fields |= {"share": {"minimum": 0, "maximum": 1}, "rest": {}}
        return [f"{i}:", {"schema": {"properties": fields}, "members": TAGS, "any_order": True}]

    good, bad = ["7:" + tagged(share=0.5, text="a")], ["7:" + tagged(link="a")]
    check({"any_of": list(map(tool, range(300)))}, good, bad)
