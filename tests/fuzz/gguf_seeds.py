"""A small file in each weight format, with every type of value, and a split one."""

import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from files import finish, write_seed
from gguf import GGMLQuantizationType as Format
from gguf import GGUFValueType as Type


def write(path: Path, form: Format, **options: Any) -> None:
    writer = gguf.GGUFWriter(path, "llama", **options)
    for kind in set(Type) - {Type.STRING, Type.ARRAY}:
        writer.add_key_value(f"k{int(kind)}", 1, kind)
    writer.add_array("strings", ["a", "", "bc"])
    writer.add_array("words", [1, 2])
    writer.add_uint32("general.alignment", 32)
    block = np.arange(1, 1 + gguf.GGML_QUANT_SIZES[form][1]).astype(np.uint8)
    writer.add_tensor("a", np.stack([block, block]), raw_dtype=form)
    writer.add_tensor("b", np.ones(3, np.float32))
    finish(writer)


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    for form in Format:
        write(folder / "m.gguf", form)
        write_seed(form.name, (folder / "m.gguf").read_bytes())
    write(folder / "s.gguf", Format.Q4_K, split_max_tensors=1)
    write_seed("split", b"", *(path.read_bytes() for path in sorted(folder.glob("s-*"))))
