"""Small templates that between them use the whole language. Jinja2 gives the expected results."""

STATEMENTS = [
    # Literals
    r"""{{ 'a' "b" 'c' }}{{ '\n\t\\\'\"\x41\101\0\u00e9\U0001F600\q\a\b\f\v\r' }}""",
    "{{ 'a\\\nb' }}{{ 'a\r\nb' }}{{ '}}' }}{{ '{%' }}{{ {'a': {'b': 1}} }}{{ {'a':{'b':1}}}}",
    "{{ 1_000 }} {{ 0x1F }} {{ 0b11 }} {{ 0o17 }} {{ 00 }} {{ 1e3 }} {{ 1_0.5E-2 }} {{ 2.50 }}",
    "{{ [0.1, 1e15, 1e16, 1e-4, 1e-5, 1/3, 5e-324, 1.7976931348623157e308, -0.0, 123456.789] }}",
    "{{ [true, True, false, False, none, None] }}{{ () }}{{ (1,) }}{{ 1, 2 }}{{ [1,] }}{{ 1, }}",
    "{{ {1: 'a', 1.0: 'b', true: 'c', (1, 2): 'd', none: 1,} }}{{ [[1, [2]]].0.1.0 }}",
    "{% set é = 1 %}{% set if = 2 %}{{ é + if }}",
    "{{ 9223372036854775807 }} {{ -9223372036854775807 - 1 }} {{ 2 ** 62 }}",
    # Precedence
    "{{ 1 + 2 * 3 ** 2 }} {{ 2 ** 3 ** 2 }} {{ -2 ** 2 }} {{ 7 - 2 - 1 }} {{ 2 * 3 ~ 4 }}",
    "{{ -3 | abs }} {{ 1 + -2 | abs }} {{ - - + 1 }} {{ 'a' + 'b' | upper + 'c' }}",
    "{{ not 1 == 2 }} {{ not 1 in [1] }} {{ 1 not in [1] }} {{ not x is defined }} {{ not not 0 }}",
    "{{ 1 < 2 < 3 }} {{ 3 > 2 > 2 }} {{ 1 == 1 in [1] }} {{ 0 or 1 and 2 }} {{ '' and x.y }}",
    "{{ 1 if 0 }}|{{ 1 if 0 else 2 if 0 else 3 }}|{{ 1 if 1 if 0 }}|{{ (1 if 0) is defined }}",
    "{{ 6 is divisibleby 3 }} {{ 1 is in [1] and 2 is not eq(2) }} {{ 1 is odd | string | upper }}",
    "{{ 'a' if x is defined else 'b' }} {{ [1] | length is eq 1 }} {{ 2 is gt [1, 3].0 }}",
    # Conditions and loops
    "{% if 0 %}a{% elif '' %}b{% elif 1 %}c{% else %}d{% endif %}",
    "{% if 0: %}{% else: %}e{% endif %}",
    "{% if 0 %}{% else %}{% if 0 %}a{% else %}b{% endif %}c{% endif %}",
    "{% for x in 'ab' %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first] }}"
    "{{ [loop.last, loop.length, loop.previtem, loop.nextitem, loop.depth, loop.depth0] }}"
    "{% endfor %}",
    "{% for x in [1, 1, 2, 2] %}{{ loop.cycle('a', 'b', 'c') }}{{ loop.changed(x) }}{% endfor %}",
    "{% for x in range(9) if x is odd %}{{ loop.last }}{{ loop.length }}{{ x }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy'), [2, [3, 4]]] %}{{ a }}{{ b }}{{ c }}{% endfor %}",
    "{% for x in 1, 2 %}{{ x }}{% endfor %}{% for x in nothing %}{% else %}empty{% endfor %}",
    "{% for x in [1] if x > 1 %}a{% else %}b{{ x }}{% endfor %}",
    "{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x == 4 %}{% break %}{% endif %}"
    "{% for y in 'ab' %}{{ y }}{% break %}{% endfor %}{{ x }}{{ loop.index }}{% endfor %}",
    "{% for x in [1] %}{% break %}{% else %}a{% endfor %}",
    "{% for x in 'ab' %}{% for y in [] %}{% else %}{{ x }}{% break %}{% endfor %}{% endfor %}",
    "{% for x in 'ab' %}{% with y = x %}{{ y }}{% break %}{% endwith %}{% endfor %}",
    "{% set n = namespace(on=true) %}{% for x in range(5) if n.on %}{{ x }}"
    "{% set n.on = x < 2 %}{% endfor %}",
    "{% for x in [1, [2, [3], []], 4] recursive %}{% if x is iterable %}({{ loop(x) }})"
    "{% else %}{{ x }}@{{ loop.depth }}{% endif %}{% else %}-{% endfor %}",
    "{% for x in 'ab' %}{% set outer = loop %}{% for y in 'c' if loop.first %}"
    "{{ outer.index }}{% endfor %}{{ loop['index'] }}{% endfor %}{{ loop }}",
    "{% set g = [1, 2, 3] | select %}{{ g | first }}{{ g | list }}{{ g | list }}{{ g and 'a' }}",
    "{{ [{'a': {'b': 1}}, {}] | map(attribute='a.b') | first }}",
    # Variables
    "{% set x = 1 %}{% for i in 'ab' %}{{ x }}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% for i in [1, 2] %}{{ y }}{% if i == 1 %}{% set y = 5 %}{% endif %}{{ y }}{% endfor %}",
    "{% if 1 %}{% set x = 1 %}{% endif %}{{ x }}{% set a, b = 1, 2 %}{% set a, b = b, a %}{{ a }}",
    "{% set messages = messages[1:] + ['a'] %}{{ messages }}{% set range = 1 %}{{ range }}",
    "{% set x %}a{% set y = 1 %}{{ y }}{% endset %}{{ x }}{{ y }}",
    "{% set x | upper | replace('A', 'b') %} a {% endset %}{{ x }}",
    "{% set n = namespace({'a': 1}, b=2) %}{% set n.a, n.c = 3, 4 %}{{ n }}{{ n['b'] }}{{ n.d }}",
    "{% set n = namespace() %}{% set n.a %}x{% endset %}{% set m = n %}{% set m.b = 1 %}{{ n }}",
    "{% set a = 1 %}{% with a = 2, b = a %}{{ a }}{{ b }}{% set c = 1 %}{% endwith %}"
    "{{ a }}{{ c }}",
    "{% set a = 'x' ~ 1 %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ [a, b, c, b + b] }}",
    "{% set a = [1] %}{% set b = a + [2] %}{% set c = a + [3] %}{{ a }}{{ b }}{{ c }}{{ b + b }}",
    "{% set a = [1, 2, 3] %}{{ a[:1] + [9] }}{{ (a | list) + [8] }}{{ a + [7] }}{{ a }}",
    # Macros
    "{% macro f(a, b=a ~ 'x', c=3) %}{{ [a, b, c] }}{% endmacro %}"
    "{{ f(1) }}{{ f(1, c=2) }}{{ f() }}{{ f(*[4, 5], **{'c': 6}) }}{{ f(1, nothing) }}",
    "{% macro f(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1, 2, 3, 4, 5, b=4) }}{{ f() }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(50) | length }}",
    "{% macro f() %}{{ x }}{{ g() }}{% set x = 9 %}{% endmacro %}{% macro g() %}g{% endmacro %}"
    "{% set x = 1 %}{{ f() }}{% set x = 2 %}{% for x in [3] %}{{ f() }}{% endfor %}{{ x }}",
    "{% macro f(a) %}{% macro g(b) %}{{ a }}{{ b }}{% endmacro %}{{ g(2) }}{% endmacro %}"
    "{{ f(1) }}{{ f(3) }}{{ g is defined }}",
    "{% macro f(t) %}<{{ t }}{{ caller(1) }}{{ caller(2, 3) }}>{% endmacro %}"
    "{% for x in 'ab' %}{% call(a, b=0) f(x) %}{{ x }}{{ a }}{{ b }}{% endcall %}{% endfor %}",
    "{% macro f() %}{{ caller() if caller else 'alone' }}{% endmacro %}{{ f() }}",
    # Other tags and functions
    "{% filter upper | replace('B', '-') %}a{{ 'b' }}{% set x = 1 %}{% endfilter %}{{ x }}",
    "{% generation %}a{% set x = 1 %}{{ x }}{% endgeneration %}{{ x }}{% print 1 %}",
    "{% set y = 1 %}{% for x in 'a' %}{% block b %}{{ x }}{{ y }}{% endblock b %}"
    "{% block c scoped %}{{ x }}{% endblock %}{% endfor %}",
    "{% raw %}{{ a }}{% if %}{# b #}{% endraw %}{# {{ #}{ { } %} #} }}",
    "{% set c = cycler(1, 2) %}{{ c.next() }}{{ c.current }}{{ c.next() }}{{ c.next() }}"
    "{{ c.reset() }}{{ c.current }}{% set j = joiner() %}{{ j() }}a{{ j() }}b{{ j() }}",
    "{{ range(3) }}{{ range(9, 0, -4) }}{{ range(9, 0, -4) | list }}{{ range(5)[-2] }}",
    "{{ dict([('a', 1), 'bc'], d=2) }}{{ dict.fromkeys('ab', 0) }}{{ range(100000) | sum }}",
    "{% set d = {'items': 1, 'pop': 2} %}{{ d['items'] }}{{ d.items() }}{{ d.pop is defined }}"
    "{{ {}['keys'] is defined }}{{ ''.title is defined }}{{ ''.__class__ }}{{ {'_a': 1}._a }}",
    "{% for g in [{'a': 'x'}, {'a': 'X'}, {}] | groupby('a', 'w') %}{{ g.grouper }}{{ g.list }}"
    "{% endfor %}",
    "{{ strftime_now('%Y %C%%%z%Z é') }}{{ strftime_now('%d %b %F %f') | length }}"
    "{{ strftime_now('%-d') | int > 0 }}",
    "{% if false %}{{ 1 | unheard_of }}{% endif %}a",
]

FAILURES = [
    *["{{", "{{ }}", "{{ 1 2 }}", "{{ (1 }}", "{{ [1) }}", "{{ 'a }}", "{# a", "{{ 1 ? 2 }}"],
    *["{{ 01 }}", "{{ 0x }}", r"{{ '\x4' }}", "{{ 1 %}", "{% if 1 }}", "{{ a. }}", "{{ 1 + }}"],
    *["{% if 1 %}", "{% endif %}", "{% else %}", "{% if 1 %}{% endfor %}", "{% raw %}a", "{% %}"],
    *["{% break %}", "{% do 1 %}", "{% include 'a' %}", "{% set 1 = 2 %}", "{% set none = 1 %}"],
    *["{{ 1 | unheard_of }}", "{{ 1 is unheard_of }}", "{{ x.y }}", "{{ x() }}", "{{ 1() }}"],
    *["{{ [].extend([1]) }}", "{{ {}.update({}) }}", "{{ range(100001) }}", "{{ range(1, 2, 0) }}"],
    *["{{ 1 | abs(2) }}", "{{ 1 | round(x=2) }}", "{{ 'a' | replace('a') }}", "{{ 1 ~ 2 + 3 }}"],
    *["{% set a, b = [1] %}", "{% set a, b = 1, 2, 3 %}", "{% set d = {} %}{% set d.a = 1 %}"],
    "{% for x in [1] %}{% macro f() %}{% break %}{% endmacro %}{% endfor %}",
    "{% for x in [1] %}{{ loop([]) }}{% endfor %}",
    "{% macro f(a=1, b) %}{% endmacro %}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, a=2) }}",
    "{% macro f() %}{% endmacro %}{% call f() %}{% endcall %}",
    "{{ raise_exception('No ' ~ 1) }}",
]

# Each expression below is tried with each of these as x, and again as y.
VALUES = [
    *["nothing", "none", "true", "false", "0", "1", "-3", "7", "2.5", "-0.125", "1e20"],
    *["''", "'a'", "'b%s'", "' 12 '", "'-1.5e1'", "'0x1f'", "'a,b,,a'", "'<a>' | safe"],
    *[r"' Hé\tllo  wo-rld\u00a0\n'", r"""'it\'s "<ß>" \\ \x01😀'""", r"'l1\n\n l2\r\nL3\n'"],
    *[
        "[]",
        "[3, 1, 2, 1]",
        "['b', 'A', 'a', 'B']",
        "[1, 'a', none, [2.0]]",
        "(1, 2)",
        "('a', 'b')",
    ],
    *["{}", "{'b': 1, 'A': 3, 'a': 2}", "{'a': [1, {'é': none}], 'b': {}, 2: []}", "range(3)"],
    "[{'a': 2, 'b': 'x'}, {'a': 1, 'b': 'Y'}, {'a': 2, 'b': 'W', 'c': [5]}]",
    *["{'a': 1, 'b': 2}.items()", "{'a': 1}.keys()", "namespace(a=1)"],
]

FILTERS = """
    abs; attr('a'); capitalize; center(8); center(9); center; d; default(5); default(5, true); e
    escape; forceescape; float; float(9); format; format(1); indent; indent(2, true)
    indent('> ', blank=true); int; int(9); int(base=16); int(base=0); lower; replace('a', 1)
    replace('', '-', 2); round; round(2); round(-1); round(1, 'ceil'); round(method='floor'); safe
    string; title; trim; trim('a,'); truncate(9, leeway=0); truncate(5, true, '~', 1); upper
    wordcount
"""

LIST_FILTERS = """
    count; dictsort; dictsort(true); dictsort(by='value', reverse=true); first; groupby('a')
    groupby('b', case_sensitive=true); join; join(', '); join('-', 'b'); last; length; list; max
    max(true); max(attribute='a'); min; min(attribute='b'); sort; sort(true)
    sort(case_sensitive=true); sort(attribute='a,b'); sort(attribute='a', reverse=true); sum
    sum('a', 10); tojson; tojson(true); tojson(indent=2); tojson(indent=0); urlencode
    tojson(indent='\t', sort_keys=true); tojson(separators=(',', ':')); batch(2) | list
    batch(3, 0) | list; slice(3) | list; slice(2, 0) | list; items | list; map('upper') | list
    map('default', 4, true) | list; map(attribute='a') | list
    map(attribute='c.0', default=0) | list; reject | list; reject('odd') | list; select | list
    select('in', 'ab') | list; select('>', 1) | list; selectattr('c') | list
    selectattr('a', 'equalto', 2) | list; rejectattr('c', 'defined') | list; reverse | list
    reverse is sequence; unique | list; unique(true) | list; unique(attribute='a') | list
"""

TESTS = """
    boolean; callable; defined; escaped; even; false; filter; float; integer; iterable; lower
    mapping; none; number; odd; sequence; string; test; true; undefined; upper; sameas none
    sameas false
"""

METHODS = """
    a; strip(); lstrip(); rstrip(); strip(' a\\n'); lstrip('ia'); rstrip('😀a'); split(); split(',')
    split(none, 1); split(',', maxsplit=1); split(''); rsplit(); rsplit(',', 1); rsplit(none, 1)
    splitlines(); splitlines(true); partition(','); rpartition(','); startswith(('x', 'a'))
    startswith('b', 2); endswith('a'); endswith(',', 0, -1); endswith('', 9); removeprefix('a')
    removesuffix('a'); replace('a', '<'); replace('', '.'); replace(',', '', 2); find('l')
    find('', 3); rfind('l'); rfind('a', 0, -1); rindex('a'); index('a'); index(1); count('a')
    count(''); count(1); lower(); upper(); casefold(); swapcase(); capitalize(); title()
    ljust(4, 'é'); rjust(4); center(4, '*'); zfill(8); expandtabs(); expandtabs(3); islower()
    isupper(); istitle(); isspace(); isalpha(); isalnum(); isdecimal(); isdigit(); isnumeric()
    isidentifier(); isascii(); isprintable(); get('a'); get('z'); get('z', 1); items(); keys()
    values()
"""

FORMATS = [
    *["'%s|%5s|%-5s|%.2s|%%' % (x, x, x, x)", "'%r' % (x,)", "'%s' % x", "'%(a)s' % x"],
    *["'%d|%+05d|% i|%-4d|%.3d' % (x, x, x, x, x)", "'%x|%#X|%o' % (x, x, x)"],
    *["'%f|%8.2f|%e|%G' % (x, x, x, x)", "'%(k)s' | format(k=x)", "('%s' | safe) % (x,)"],
    *["'{}|{!r}|{{}}'.format(x, x)", "'{1}{k}{0}'.format(x, 1, k=2)", "'{0[a]}{0.b}'.format(x)"],
    *["'{0:>6}|{0:*^7}|{0:<3}|{0:6}'.format(x)", "'{0:+08.2f}|{0:,.1f}|{0:.0%}'.format(x)"],
    *["'{0:03d}|{0:#x}|{0:b}'.format(x)", "'{:.2s}'.format(x)", "'{:,}'.format(1234567)"],
]

SLICES = ["[1:]", "[:-1]", "[::-1]", "[1:9:2]", "[-9:2]", "[3:1]", "[3:0:-2]", "[:]", "[::0]"]
OPERATORS = ["+", "-", "*", "/", "//", "**", "~", "==", "!=", "<", "<=", ">", ">=", "in", "or"]


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.strip().replace("\n", ";").split(";")]


OF_ONE = [
    *["x", "-x", "+x", "not x", "dict(x)", "range(x)", *FORMATS],
    *[f"x | {item}" for item in listed(FILTERS) + listed(LIST_FILTERS)],
    *[f"x | select | {item}" for item in listed(LIST_FILTERS) if "json" not in item],
    *["x | select is sequence", "x | select is iterable", "not x | select", "1 in x | select"],
    *[f"x is {item}" for item in listed(TESTS)],
    *[f"x.{item}" for item in listed(METHODS)],
    *[f"x{item} | list" for item in SLICES],
]
OF_TWO = [*[f"x {operator} y" for operator in OPERATORS], "x % y", "x[y]", "x.join(y)"]
