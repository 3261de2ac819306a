"""The template language against Jinja2; and its messages and limits."""

import itertools
import random
import re
import struct

import pytest
from jinja_cases import FAILURES, OF_ONE, OF_TWO, STATEMENTS, VALUES
from rendering import HELLO, SANDBOX, Json, agrees, by_jinja2, by_tandem, with_variables

ALWAYS_FAILS = re.compile(r"::0|split\(''\)|select \| (count|length|last|dictsort|items)")


def differences(cases: list[tuple[str, Json]]) -> list[str]:
    results = by_tandem((source, with_variables(variables)) for source, variables in cases)
    wanted = [by_jinja2(source, **variables) for source, variables in cases]
    return [
        f"{source[-200:]!r} with {variables}: {got} in place of {want!r}"
        for (source, variables), got, want in zip(cases, results, wanted, strict=True)
        if not agrees(got, want)
    ]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_statements() -> None:
    assert [s for s in STATEMENTS if isinstance(by_jinja2(s), Exception)] == []
    assert differences([(source, {}) for source in STATEMENTS]) == []


def test_failures() -> None:
    assert [s for s in FAILURES if isinstance(by_jinja2(s), str)] == []
    assert differences([(source, {}) for source in FAILURES]) == []


def grid_differences(expressions: list[str], pairs: list[tuple[int, int]]) -> list[str]:
    """Jinja2 gets the values as variables, so that it compiles one template an expression."""
    makers = [SANDBOX.compile_expression(value, undefined_to_none=False) for value in VALUES]
    starts = [f"{{% set x, y = {VALUES[i]}, {VALUES[j]} %}}" for i, j in pairs]
    found = []
    for expression in expressions:
        source = f"{{{{ [{expression}] }}}}"
        results = by_tandem((start + source, {"messages": HELLO}) for start in starts)
        xs, ys = ([make() for make in makers] for _ in "xy")  # anew: its `indent` changes a list
        wanted = [by_jinja2(source, x=xs[i], y=ys[j]) for i, j in pairs]
        assert str in map(type, wanted) or ALWAYS_FAILS.search(expression), expression
        found += [
            f"{expression} for {VALUES[i]} and {VALUES[j]}: {got} in place of {want!r}"
            for (i, j), got, want in zip(pairs, results, wanted, strict=True)
            if not agrees(got, want)
            and not is_left_out(got, want, expression, VALUES[i] + VALUES[j])
        ]
    return found


def is_left_out(got: Json, want: str | Exception, expression: str, operands: str) -> bool:
    """Refused: integers beyond 64 bits, complex numbers, and a dict's views as sets."""
    error = got.get("error", "")
    return bool(
        ("limit of 64 bits" in error and re.search(r"\d{19}|e\+20", str(want)))
        or ("finite real number" in error and "j)" in str(want))
        or (error and re.fullmatch("x (-|<|<=|>|>=) y", expression) and "}." in operands)
    )


def test_filters_tests_and_methods() -> None:
    assert grid_differences(OF_ONE, [(i, 0) for i in range(len(VALUES))]) == []


def test_operators() -> None:
    pairs = list(itertools.product(range(len(VALUES)), repeat=2))
    assert grid_differences(OF_TWO, pairs) == []


def test_white_space_control() -> None:
    rng = random.Random(1)

    def text() -> str:
        pieces = [" ", " ", "\t", "\n", "\n", "\r\n", "\r", "a", "\u00a0"]
        return "".join(rng.choices(pieces, k=rng.randrange(4)))

    def tag(opener: str, body: str, closer: str, signs: str = "  -+") -> str:
        return opener + rng.choice("  -+") + f" {body} " + rng.choice(signs) + closer + text()

    def part() -> str:
        return rng.choice(
            [
                tag("{{", "1", "}}", " -"),
                tag("{#", "c", "#}"),
                tag("{%", "if 1", "%}") + tag("{%", "endif", "%}"),
                tag("{%", "raw", "%}", " -") + tag("{%", "endraw", "%}"),
            ]
        )

    assert differences([(text() + part() + part() + part(), {}) for _ in range(1000)]) == []


def test_floats_print_as_in_python() -> None:
    rng = random.Random(1)
    numbers = [struct.unpack("d", struct.pack("Q", rng.getrandbits(62)))[0] for _ in range(2000)]
    numbers += [round(rng.uniform(-1, 1) * 10 ** rng.randrange(18), 3) for _ in range(2000)]
    numbers += [2.0**power for power in range(-1074, 1024)]
    source = "{{ x }} {{ x | tojson }} {{ x | round(2) }} {{ x // 0.3 }} {{ x % -0.3 }}"
    assert differences([(source, {"x": x}) for x in numbers]) == []


def test_letters_change_case_as_in_python() -> None:
    """Latin, Greek, Cyrillic and Armenian, with their ligatures."""
    codes = [*range(0x2B0), *range(0x386, 0x590), *range(0x1E00, 0x1F80), *range(0xFB00, 0xFB07)]
    source = "{{ [x, x.upper(), x.lower(), x.casefold(), x.isalpha(), x.isdigit(), x.split()] }}"
    assert differences([(source, {"x": f"a{chr(code)}"}) for code in codes]) == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a\r\né {{ 1 + }}", 'line 2, column 10: expected an expression, but found "}}"'),
        (
            "{% for m in messages %}\n",
            'line 1, column 24: expected "endfor", but the template ends',
        ),
        ("\n {% include 'a' %}", 'line 2, column 5: the tag "include" is not supported'),
        ("{{ 'a' | wordwrap }}", 'line 1, column 10: the filter "wordwrap" is not supported'),
        ("{{ 'a' + messages[0].name }}", 'line 1, column 8: a dict has no "name"'),
        ("{{ 'a' + 1 }}", 'line 1, column 8: "+" does not apply to a string and an integer'),
        ("{{ [].sort() }}", 'line 1, column 11: a template may not use "sort" of a list'),
        ("{{ raise_exception('Né') }}", 'line 1, column 19: the template raised "Né"'),
    ],
)
def test_messages_have_the_position(source: str, message: str) -> None:
    assert by_tandem([(source, {"messages": HELLO})]) == [{"error": f"given: {message}"}]


def growing(start: str, step: str, end: str = "") -> str:
    loop = f"{{% for i in range(99999) %}}{{% set n.a = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(a={start}) %}}{loop}{end}"


LIMITS = {
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "1000 levels"),
    "brackets": ("{{ " + "(" * 9999, "1000 levels"),
    "blocks": ("{% if 1 %}" * 9999, "1000 levels"),
    "chain": ("{{ 1" + " + 1" * 9999 + " }}", "1000 levels"),
    "nested value": (growing("1", "[n.a]", "{{ n.a }}"), "1000 levels"),
    "nested generator": (growing("[1]", "n.a | select", "{{ n.a | list }}"), "1000 levels"),
    "cycle": ("{% set n = namespace() %}{% set n.a = n %}{{ n }}", "1000 levels"),
    "text": (growing("'a'", "n.a + n.a"), "limit of 64.0 MiB"),
    "memory": (growing("[1]", "n.a + n.a"), "limit of 512.0 MiB"),
    "steps": ("{% set s = 'a' * 9999999 %}" + growing("1", "'b' in s"), "100000000 steps"),
    "integer": (growing("2", "n.a * n.a"), "64 bits"),
    "source": ("a" * (2**20 + 1), "may have 1.0 MiB"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits(name: str) -> None:
    source, cause = LIMITS[name]
    assert cause in by_tandem([(source, {"messages": HELLO})])[0]["error"]


def test_what_grows_in_a_loop_stays_within_the_limits() -> None:
    sources = [growing(a, f"n.a + {a}", "{{ n.a | length }}") for a in ("'0123456789'", "[1]")]
    results = by_tandem((source, {"messages": HELLO}) for source in sources)
    assert [result["text"] for result in results] == ["1000000", "100000"]
