"""The templates of the language's tests."""

import random
import sys
from pathlib import Path

from jinja_cases import FAILURES, OF_ONE, OF_TWO, STATEMENTS, VALUES

rng = random.Random(1)
uses = [
    f"{{% set x = {rng.choice([*VALUES, *['x', 'y', 'messages'] * 9])} %}}{{{{ {expression} }}}}"
    for expression in OF_ONE + OF_TWO * 4
]
for number, source in enumerate(STATEMENTS + FAILURES + uses):
    (Path(sys.argv[1]) / str(number)).write_bytes(source.encode())
