"""Random schemas that combine the keywords, against `jsonschema` in both directions."""

import json
import random

import jsonschema
import pytest
from grammar_probe import probe

NAMES = ["a", "b", "ab"]
SCALARS = [None, True, False, 0, 1, 2, 3, 6, -4, 0.5, 2.5, "", "a", "b", "ab", "bab", "é"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["^a", "b$", "^[ab]*$", "ab|é", "^(?!b)"]


def random_value(rng, depth=2):
    kind = rng.randrange(4 if depth else 2)
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 3:
        return {name: random_value(rng, depth - 1) for name in NAMES if rng.random() < 0.5}
    return rng.choice(SCALARS)


def random_schema(rng, depth=2):
    """Each names its types and all of NAMES, so that few valid values are ones never written."""

    def inner():
        return random_schema(rng, depth - 1)

    def some(make):
        return [make() for _ in range(rng.randint(1, 3))]

    plain = {
        "enum": lambda: some(lambda: random_value(rng, 1)),
        "const": lambda: rng.choice(SCALARS),
        "multipleOf": lambda: rng.choice([2, 3, 0.5]),
        "pattern": lambda: rng.choice(PATTERNS),
        "required": lambda: rng.sample(NAMES, rng.randint(1, 2)),
        "dependentRequired": lambda: {"a": ["b"]},
        "propertyNames": lambda: rng.choice([{"pattern": "^a"}, {"maxLength": 1}]),
    }
    for limit in ("imum", "Length", "Items", "Properties"):
        plain["min" + limit] = plain["max" + limit] = lambda: rng.randrange(3)
    plain["exclusiveMinimum"] = plain["exclusiveMaximum"] = plain["minimum"]
    nested = dict.fromkeys(["not", "if", "then", "else", "items", "contains"], inner)
    nested |= dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], lambda: some(inner))
    nested |= {
        "additionalProperties": inner,
        "properties": lambda: {name: inner() if rng.random() < 0.5 else {} for name in NAMES},
        "patternProperties": lambda: {rng.choice(PATTERNS): inner()},
        "dependentSchemas": lambda: {"b": inner()},
    }
    schema = {"type": rng.sample(TYPES, rng.randint(2, 7))}
    schema |= {"properties": {name: {} for name in NAMES}}
    for makers in [plain, nested][: 2 if depth else 1]:
        schema |= {key: makers[key]() for key in rng.sample(sorted(makers), rng.randint(1, 2))}
    if rng.random() < 0.1:
        schema |= {"uniqueItems": True, "items": {"type": rng.sample(TYPES[:5], 2)}}
    return schema


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(1, 20))]
)
def test_random_schemas(babbler, seed):
    rng = random.Random(seed)
    schemas = [random_schema(rng) for _ in range(200)]
    values = SCALARS + [random_value(rng) for _ in range(60)]
    texts = [json.dumps(value, ensure_ascii=False) for value in values]
    questions = [
        {"grammar": {"schema": schema, "any_order": i % 2 == 0}, "texts": texts, "walks": 3}
        for i, schema in enumerate(schemas)
    ]
    valid = lacked = 0
    for schema, got in zip(schemas, probe(babbler, questions), strict=True):
        validator = jsonschema.Draft202012Validator(schema)
        if isinstance(got, str):
            assert any(why in got for why in ("allows no", "too large", "cannot be")), got
            got = [False] * len(values)
        for text in filter(None, got[len(values) :]):
            # Python's floats would round what the grammar divides exactly.
            value = json.loads(text)
            assert validator.is_valid(value) or has_long_number(value), (schema, text)
        for value, is_allowed in zip(values, got, strict=False):
            is_valid = validator.is_valid(value)
            assert is_valid or not is_allowed, (schema, value)
            valid += is_valid
            lacked += is_valid and not is_allowed
            if is_valid and value in SCALARS and got != [False] * len(values):
                assert is_allowed, (schema, value)
    assert valid > 2000
    assert lacked < valid / 20


def has_long_number(value):
    if isinstance(value, list | dict):
        return any(map(has_long_number, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float) and abs(value) > 2**50
