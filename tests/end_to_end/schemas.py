"""JSON Schemas for the grammar's tests and its fuzzer, each with values that it must allow."""

from typing import Any

INT, TEXT = {"type": "integer"}, {"type": "string"}
TREE = {
    "type": "object",
    "properties": {"n": INT, "kids": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}},
    "required": ["n"],
}
EXPLOSIVE = {
    "properties": {f"{side}{i}": INT for i in range(40) for side in "ab"},
    "allOf": [{"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]} for i in range(40)],
}


def pet(kind: str, **more: Any) -> dict[str, Any]:
    properties = {"kind": {"const": kind, "type": "string"}, **more}
    return {"type": "object", "properties": properties, "required": list(properties)}


SCHEMAS: dict[str, tuple[Any, list[Any]]] = {
    "any": (True, [None, 1.5e-7, -3, "é\n😀", [[], {}], {"a": {"b": [True]}}]),
    "object": ({"type": "object"}, [{}, {"": 1, "b": [2]}]),
    "types": ({"type": ["integer", "null"]}, [0, -12, None]),
    "nullable": ({"type": "boolean", "nullable": False}, [True, False]),
    "lengths": ({**TEXT, "minLength": 2, "maxLength": 4}, ["ab", "😀😀", '"\\\n\0']),
    "long": ({**TEXT, "maxLength": 20000}, ["", "x" * 20000]),
    "enum": ({"enum": ["a", 'q"', 0.1, 1 / 3, None, {"x": [1]}]}, ['q"', 0.1, 1 / 3, {"x": [1]}]),
    "typed enum": ({"type": "integer", "enum": [1, "1", 2.5]}, [1]),
    "unanchored": ({**TEXT, "pattern": "[a-m]+[n-z]"}, ["an", "1 abz 2"]),
    "escapes": ({**TEXT, "pattern": '^["\\\\\\n]{2}$'}, ['"\n', "\\\\"]),
    "range": ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, [1, 0.5, 1.0, 0.001]),
    "array": ({"type": "array", "items": INT, "minItems": 2, "maxItems": 3}, [[1, 2], [1, 2, 3]]),
    "tuple": ({"prefixItems": [INT, TEXT], "items": False}, [[], [1], [1, "a"]]),
    "long tuple": ({"prefixItems": [INT], "items": TEXT, "minItems": 3}, [[1, "a", "b", "c"]]),
    "optional": (
        {"properties": {"a": INT, "b": TEXT, "c": INT, "no": False}, "required": ["b"]},
        [{"b": ""}, {"a": 1, "b": ""}, {"b": "", "c": 2}],
    ),
    "all optional": ({"properties": {"a": INT, 'é"': INT}}, [{}, {'é"': 1}, {"a": 1, 'é"': 1}]),
    "unlisted": ({"required": ["x"], "additionalProperties": INT}, [{"x": 1}, {"x": 1, "y": 2}]),
    "additional": (
        {"properties": {"a": TEXT, "ab": TEXT}, "additionalProperties": INT},
        [{"a": "", "abc": 1}, {"": 1, "b": 2}],
    ),
    "tree": (TREE, [{"n": 1, "kids": [{"n": 2, "kids": [{"n": 3}]}, {"n": 4}]}]),
    "self": ({"anyOf": [{"$ref": "#"}, INT]}, [7]),
    "endless branch": (
        {
            "properties": {"a": {"$ref": "#/$defs/a~1b"}},
            "$defs": {
                "a/b": {
                    "type": "object",
                    "properties": {"x": {"$ref": "#/$defs/a~1b"}},
                    "required": ["x"],
                }
            },
        },
        [{}],
    ),
    "union": (
        {
            "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}],
            "discriminator": {"propertyName": "kind"},
            "$defs": {"Cat": pet("cat", lives=INT), "Dog": pet("dog", name=TEXT)},
        },
        [{"kind": "cat", "lives": 9}, {"kind": "dog", "name": "Rex"}],
    ),
    "inherited": (
        {
            "allOf": [{"$ref": "#/$defs/A"}, {"properties": {"n": {"maximum": 9}, "m": INT}}],
            "$defs": {"A": pet("a", n={**INT, "minimum": 5})},
        },
        [{"kind": "a", "n": 7, "m": 0}],
    ),
    "either member": (
        {
            "type": "object",
            "properties": {"a": INT, "b": INT},
            "anyOf": [{"required": ["a"]}, {"required": ["b"]}],
        },
        [{"a": 1}, {"b": 1}, {"a": 1, "b": 2}],
    ),
    "typed link": (
        {"type": "object", "properties": {"n": {"$ref": "#", "type": "object"}}},
        [{"n": {"n": {}}}],
    ),
    "notes": ({**INT, "format": "int32", "title": "N", "default": 1, "x-unit": "m"}, [3]),
    "unknown format": ({**TEXT, "format": "path", "maxLength": 3}, ["/a", ""]),
    "huge lengths": (
        {"items": {**TEXT, "maxLength": 10**9}, "maxItems": 10**9},
        [["x" * 300] * 300],
    ),
    "pattern and lengths": (
        {"pattern": "^(é|ab)+-[0-9]{3}$", "minLength": 6, "maxLength": 12},
        ["ab-123", "éé-000", "ababéabé-999"],
    ),
    "link": ({**TEXT, "format": "uri", "minLength": 1, "maxLength": 2083}, ["https://a.org/b?c"]),
    "lookaheads": (
        {"pattern": r"^(?!\.)(?!.*\.\.)(?=.*1)([a1.]*)a@b(\.c$|d$)"},
        ["1.a@b.c", "a1a@bd"],
    ),
    "multiples": ({**INT, "multipleOf": 360, "minimum": -720}, [0, -720, 1080, 36 * 10**16]),
    "quarters": ({"multipleOf": 0.25, "maximum": 100, "minimum": 0}, [0.75, 3, 99.5, 2.0]),
    "fractions": ({"oneOf": [INT, {"minimum": -9, "maximum": 9}], "type": "number"}, [0.5, 10]),
    "narrowed enum": ({"enum": ["a", "bb", 3, 4], "minLength": 2, "multipleOf": 2}, ["bb", 4]),
    "named by pattern": (
        {
            "properties": {"x-a": {"maximum": 5}},
            "patternProperties": {"^x-": INT, "b$": {"minimum": 7}},
            "additionalProperties": False,
        },
        [{"x-a": 5, "x-é": 1, "x-b": 7, "ab": 7.5}],
    ),
    "record": (
        {"propertyNames": {"enum": ["a", "b"]}, "additionalProperties": INT, "minProperties": 1},
        [{"b": 1}, {"b": 1, "a": 2}],
    ),
    "counted": (
        {"properties": dict.fromkeys("abcd", INT), "minProperties": 2, "maxProperties": 3},
        [{"a": 1, "d": 1}, {"b": 1, "c": 1, "d": 1}],
    ),
    "set of choices": (
        {"items": {"enum": ["a", "ab", 1, 1.0, 12, None]}, "uniqueItems": True, "minItems": 2},
        [[12, 1], ["ab", None, "a", 1, 12]],
    ),
    "set of strings": (
        {"items": {"pattern": "^[ab]{0,2}$"}, "uniqueItems": True},
        [[], ["ab", "a", "", "b"]],
    ),
    "sets": (
        {"items": {"items": {**INT, "minimum": 9, "maximum": 11}, "uniqueItems": True}},
        [[[9, 10], [10, 9, 11]]],
    ),
    "one member": (
        {"properties": {"a": INT, "b": INT}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}],
    ),
    "conditional": (
        {
            "properties": {"kind": {"enum": ["a", "b"]}, "n": INT, "m": INT},
            "if": {"properties": {"kind": {"const": "a"}}},
            "then": {"required": ["n"]},
            "dependentRequired": {"m": ["n"]},
        },
        [{"kind": "b"}, {"kind": "a", "n": 1}, {"n": 1, "m": 1}],
    ),
    "containing": ({"items": {"enum": [1, 2]}, "contains": {"const": 2}}, [[2], [1, 1, 2, 1]]),
    "anchors": (
        {
            "$id": "https://example.org/s",
            "prefixItems": [{"$ref": "#n"}, {"$ref": "https://example.org/t"}],
            "items": False,
            "$defs": {
                "n": {"$anchor": "n", **INT},
                "t": {"$id": "https://example.org/t", "$ref": "#/$defs/n", "$defs": {"n": TEXT}},
            },
        },
        [[1, "a"]],
    ),
}

FORMATS = {
    "date": ["2024-02-29", "2000-02-29", "1999-12-31"],
    "time": ["23:59:59Z", "08:30:00.25+02:00"],
    "date-time": ["2026-01-31T00:00:00-05:00"],
    "duration": ["P1Y2M3DT4H5M6S", "PT5M", "P2W"],
    "email": ["a.b+c@mail.example.org"],
    "hostname": ["localhost", "a-b.example.org"],
    "ipv4": ["192.0.2.255", "0.0.0.0"],
    "ipv6": ["::1", "2001:db8::8a2e:370:7334"],
    "uuid": ["123e4567-e89b-12d3-a456-426614174000"],
    "uri": ["https://example.org:8443/a%20b?c=d#e", "file:///a", "urn:isbn:1"],
    "uri-reference": ["../a?b#c", "/a", "", "https://example.org"],
    "json-pointer": ["", "/a~1b/0"],
    "regex": [r"^(?:[a-z_]+|(\d{1,3}\.))*$"],
}
SCHEMAS |= {name: ({**TEXT, "format": name}, values) for name, values in FORMATS.items()}
