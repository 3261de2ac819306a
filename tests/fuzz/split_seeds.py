"""A reply with reasoning, content and calls, under each rule."""

import sys
from pathlib import Path

CALL = '<tool_call>\n{"name": "f", "arguments": {"a": "}\\"", "b": {}}}\n</tool_call>\n'
for rules in range(6):
    for number, text in enumerate([f" <think>\na \n</think>\n\nb \n{CALL * 2}", CALL[12:]]):
        (Path(sys.argv[1]) / f"{rules}-{number}").write_bytes(bytes([rules, 0]) + text.encode())
