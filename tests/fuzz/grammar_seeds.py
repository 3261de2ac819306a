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
]
for number, grammar in enumerate(grammars):
    (Path(sys.argv[1]) / str(number)).write_text(json.dumps(grammar))
