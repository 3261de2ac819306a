"""A small random model that writes ASCII without end, for tests that need no trained text."""

import string

from tiny import TOKENS, Tiny

# Tokens of several characters, some of which cross the parts of a JSON text.
WORDS = [
    *(char for char in string.printable[:94] if char not in TOKENS),
    *(f"▁{letter}" for letter in string.ascii_letters),
    *(first + second for first in "tnsrhlcdmp" for second in "aeiou"),
    *(first + second for first in "012" for second in string.digits),
    *['{"', '"}', '":', '",', '"]', '["', '":"', '","', "},", "],", "[]", "{}", '▁"', "\\n", "e-"],
]


def write_babbler(path):
    """It has the shape of stories260K."""
    model = Tiny(
        hidden_size=64,
        intermediate_size=172,
        num_hidden_layers=5,
        num_attention_heads=8,
        num_key_value_heads=4,
        head_dim=8,
        vocab_size=512,
        max_position_embeddings=128,
    )
    model.words = WORDS
    head = model.weights["lm_head.weight"]
    head *= 4
    # Control tokens, bytes and the unused ids then all but never come.
    head[: TOKENS.index("▁")] = head[len(TOKENS) + len(WORDS) :] = 0
    return model.write_gguf(path)
