"""The schemas of the grammar's tests, and the other parts of a grammar."""

import json
import sys
from pathlib import Path

from schemas import SCHEMAS

grammars = [{"schema": schema} for schema, _ in SCHEMAS.values()]
grammars += [
    [{"without": "<a>"}, {"optional": ["<a>", {"pattern": r"(?:[^a-f\d]|\u00e9{2,3})+\.?"}]}],
    {"repeat": {"any_of": ["a", {"not_starting": ["ab", "c"]}]}, "between": ","},
    {"repeat": {"schema": {"not": {}}, "name": "n", "else": "x"}},
    {"without": ["ab", "bc"]},
    {"gbnf": 'root ::= ("a\\n" | more){1,3} # x\nmore ::= [^a-c]+ root? | .'},
    {"rules": {"x": {"schema": SCHEMAS["sets"][0], "indented": True}}, "in": {"rule": "x"}},
]
tags = {"before": "<", "text": [">", "</>"], "value": ["=", ";"], "without": "</>", "item": "i"}
for name in ("tree", "named by pattern", "conditional", "record"):
    loose = {"schema": SCHEMAS[name][0], "loose": True, "any_order": True}
    grammars += [
        loose | {"members": tags, "notation": "python"},
        loose | {"notation": {"quote": "~"}},
    ]
for number, grammar in enumerate(grammars):
    (Path(sys.argv[1]) / str(number)).write_text(json.dumps(grammar))
