"""Prints runtime/quant/books.c: the code books of GGUF's IQ formats, from the `gguf` package."""

from typing import Any

import numpy as np
from gguf import quants

HEAD = """\
/* Made by tools/make-books.py from the tables of the `gguf` package (MIT licence, the ggml
 * authors), which define these formats. */
#include "quant/books.h"

/* clang-format off */"""


def entries(form: Any) -> list[int]:
    """Each weight is the place of its value among the format's levels, in the nibble that
    kernels/abi/layout.h gives it."""
    form.init_grid()
    places = np.searchsorted(form.grid_map, form.grid[0, 0])
    return [sum(int(q) << (i % 4 * 8 + i // 4 * 4) for i, q in enumerate(row)) for row in places]


def main() -> None:
    print(HEAD)
    for name in ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"):
        words = [f"0x{word:08x}," for word in entries(getattr(quants, name))]
        print(f"const uint32_t td_book_{name.lower()}[{len(words)}] = {{")
        for first in range(0, len(words), 8):
            print("   ", *words[first : first + 8])
        print("};\n")
    print("/* clang-format on */")


if __name__ == "__main__":
    main()
