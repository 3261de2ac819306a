"""Awkward fragments, for each tokenizer."""

from files import write_seed
from vocabularies import PIECES, random_texts

for index, text in enumerate(random_texts(1, 64, [*PIECES, "<a>", "aab", "baab"] + ["a", "b"] * 9)):
    write_seed(str(index), bytes([index * 5 % 256]) + text.encode())
