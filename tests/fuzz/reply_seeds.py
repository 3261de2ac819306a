"""A small template for each kind of syntax, with a reply in it, under several rules."""

import sys
from pathlib import Path


def template(call: str, reasoning: str = "<r>%s</r>", text: str = "%s") -> str:
    thought, content = reasoning % "{{m.thinking}}", text % "{{m.content}}"
    call = call.replace("NAME", "{{c.function.name}}").replace("ARGS", "c.function.arguments")
    return (
        f"{{%for m in messages%}}<t>{{%if m.thinking%}}{thought}{{%endif%}}"
        f"{{%if m.content%}}{content}{{%endif%}}{{%for c in m.tool_calls%}}{call}{{%endfor%}}<e>"
        "{%endfor%}{{'<t>' if add_generation_prompt}}"
    )


EACH = "{%for k,v in ARGS.items()%}"
JSON = '{"name": "NAME", "arguments": {{ARGS|tojson}}}'
CALL = '{"name": "find", "arguments": {"title": "}\\"", "tags": [{}]}}'
NESTING = (
    "{%macro n(k,v)%}~<{{k}}>{%if v is sequence and v is not string and v is not mapping%}"
    "{%for i in v%}{{n('item',i)}}{%endfor%}{%else%}{{v}}{%endif%}~</{{k}}>{%endmacro%}"
)
SEEDS = [
    (
        NESTING + template(f"<c NAME>{EACH}{{{{n(k,v)}}}}{{%endfor%}}</c>"),
        "<c find>~<tags>~<item>~<limit>1~</limit>~</item>~<item>~</item>~</tags></c>",
    ),
    (template(f"<c>{JSON}</c>"), f" <r>a <c>{CALL}</c></r>\n\nb \n<c>{CALL}</c> c <c>{CALL}</c>"),
    (template(JSON), CALL),
    (
        template(f"<c>NAME{EACH}<k {{{{k}}}}>\n{{{{v}}}}\n</k>{{%endfor%}}</c>"),
        "<r>a<c>find<k limit>\n1\n</k><k title>\na\n</k><k tags>['a', None]</k></c><c>find_all</c>",
    ),
    (
        template(
            f"<c>NAME({EACH}{{{{k}}}}={{{{v|tojson}}}}{{{{',' if not loop.last}}}}{{%endfor%}})"
        ),
        "<c>find(title='a\\'\\x01', tags=[True])",
    ),
    (
        template(
            f"<c>NAME{{ {EACH}{{{{k}}}}:{{{{'<q>'~v~'<q>' if v is string else v}}}},{{%endfor%}} }}"
        ),
        '<c>find{title:<q>a"<q>,tags:[{a b:1}]}',
    ),
    (
        template(" to=NAME<m>{{ARGS|tojson}}<z>", "<s>r<m>%s<z>", "<s>t<m>%s<z>"),
        "<s>r<m>a<z><s>t<m>b<z> to=find<m>{}<z> to=find_all<m>{}",
    ),
]

for number, (source, reply) in enumerate(SEEDS):
    for rules in (0, 1, 3, 4, 12, 24):
        seed = source.encode() + bytes([0, rules, 0]) + reply.encode()
        (Path(sys.argv[1]) / f"{number}-{rules}").write_bytes(seed)
