"""Chat templates rendered by Tandem, and by Jinja2 as `transformers` sets it up."""

import functools
import json
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox
from harness import jsonl, parse, probe

Json = dict[str, Any]
HELLO = [{"role": "user", "content": "Hello"}]


class Raised(Exception):
    """A template called raise_exception()."""


class Generation(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("unchanged"), [], [], body, lineno=line)

    def unchanged(self, caller: Any) -> Any:
        return caller()


def raise_exception(message: str) -> NoReturn:
    raise Raised(message)


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    options = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


SANDBOX = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
)
SANDBOX.filters["tojson"] = to_json
SANDBOX.globals["raise_exception"] = raise_exception
SANDBOX.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
compiled = functools.cache(SANDBOX.from_string)


def by_jinja2(source: str, **variables: Any) -> str | Exception:
    defaults = {"messages": HELLO, "tools": None, "documents": None, "add_generation_prompt": True}
    try:  # render() would spend most of its time on tracebacks
        template = compiled(source)
        context = template.new_context({"bos_token": "", "eos_token": "", **defaults, **variables})
        return "".join(template.root_render_func(context))
    except Exception as error:
        return error


def by_tandem(cases: Iterable[tuple[str | None, Any]], model: Path | None = None) -> list[Json]:
    """For each template (None: the model's) and request, its text and tokens, or its error."""
    lines = [[source, json.dumps(request)] for source, request in cases]
    results = parse(probe("chat", *([model] if model else []), stdin=jsonl(lines)).decode())
    assert len(results) == len(lines)
    return results


def with_variables(variables: Json) -> Json:
    return {"messages": HELLO, "chat_template_kwargs": variables}


def agrees(got: Json, want: str | Exception) -> bool:
    if isinstance(want, Raised):
        return f'raised "{str(want)[:200]}' in got.get("error", "")
    return "error" in got if isinstance(want, Exception) else got.get("text") == want
