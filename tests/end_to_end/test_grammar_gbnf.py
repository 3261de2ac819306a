"""Grammars in GBNF, against Python's own readers of the same languages."""

import itertools
import json
import re

import pytest
from replies import read

PLAIN = "{% for m in messages %}{{ m.content }}{% endfor %}"


def admitted(source, texts):
    return [got["admits"] for got in read(PLAIN, texts, {"tools": []}, answer={"gbnf": source})]


def texts_of(letters, longest):
    return ["".join(t) for n in range(longest + 1) for t in itertools.product(letters, repeat=n)]


@pytest.mark.parametrize(
    ("source", "pattern", "letters"),
    [
        ('root ::= "a"+? "b"{2} | "c"{ 1, 2 } [^ab]{1,}', "a*bb|c{1,2}[^ab]+", "abc"),
        (
            '# x\r\nroot ::=\n  ( # y\n "#" |\n\n later\n )* # z\nlater ::= "a" "" [#]',
            "(#|a#)*",
            "a#",
        ),
        ('root ::= "a" |\n "b"\n | x_1\nx_1 ::= | "ab"', "a|b||ab", "ab"),
        (r'root ::= ("(.\\" | "\"" | [\]\-])+', r'(\(\.\\|"|[]-])+', '(.\\"]-'),
        (r'root ::= "\xe9\U0001F600"? [é-\u00ea] .', "(?s)(é😀)?[éê].", "é😀\n"),
    ],
    ids=["repeats", "comments", "choices", "escapes", "Unicode"],
)
def test_a_regular_language(source, pattern, letters):
    texts = texts_of(letters, 4 if len(letters) < 4 else 3)
    assert admitted(source, texts) == [bool(re.fullmatch(pattern, text)) for text in texts]


def test_rules_that_recurse():
    def is_json(text):
        try:
            json.loads(text)
        except ValueError:
            return False
        return True

    source = 'root ::= list | "0"\nlist ::= "[" (root ("," root)*)? "]"'
    texts = [*texts_of("[],0", 4), "[[0],[[],0]]", "[[0],[[],0]"]
    assert admitted(source, texts) == list(map(is_json, texts))


def test_a_rule_that_ends_with_itself_is_a_loop():
    """With a call for each letter, every byte would cost more than the one before."""
    assert admitted("root ::= [ab] root?", ["ab" * 2000, "ab" * 2000 + "c"]) == [True, False]


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ('a ::= "a"', "no rule with the name root"),
        ('root ::= a\n\na ::= "a" b', "a name that no rule has in line 3"),
        ('root ::= "a"\nroot ::= "b"', "a second rule with one name in line 2"),
        ('root ::= "a" | (root "b")', "starts with itself"),
        ('root ::= "=" e\ne ::= " "? e "+" | "1"', "starts with itself, .* in e"),
        ('root ::= "=" e\ne ::= t\nt ::= e "+" | "1"', "starts with itself, .* in t"),
        ('root ::= "a" root', "allows no text"),
        ('root = "a"', "other than NAME ::="),
        ('root ::= "a")', "other than NAME ::="),
        ('root ::= "a\\', "without an end"),
        ('root ::= ("a"', "without a \\)"),
        ('root ::= "a"{', "malformed"),
        ('root ::= "a"{2,1}', "malformed"),
        ("root ::= <think>", "a token"),
        ('root ::= "\\U00110000"', "beyond Unicode"),
        ("root ::= " + "(" * 99, "nest too deeply"),
    ],
    ids=lambda value: value[:16],
)
def test_a_fault_is_named(source, says):
    with pytest.raises(AssertionError, match=says):
        admitted(source, [])
