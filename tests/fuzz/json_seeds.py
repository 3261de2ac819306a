"""Each kind of JSON token, under each flag."""

import sys
from pathlib import Path

TEXTS = [
    r'{"a": [1, -0, 0.5, -1E+3, true, false, null], "": {}, "a": []}',
    r' "é😀\"\\\/\b\f\n\r\t\u00e9\ud83d\uDE00\u0000" ',
    "[9223372036854775807, -9223372036854775808, 1e308, 1e-999]",
    "[" * 2048 + "]" * 2048,
]
for flags in range(4):
    for number, text in enumerate(TEXTS):
        (Path(sys.argv[1]) / f"{flags}-{number}").write_bytes(bytes([flags]) + text.encode())
