"""Every kind of escape, in pieces of each size."""

from files import write_seed

for step in range(16):
    write_seed(str(step), bytes([step]) + r"a\"\\\n é\u00e9 \ud83d\ude00😀\u0000\\u".encode())
