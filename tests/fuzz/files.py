"""Seeds for the targets that include files.h."""

import sys
from pathlib import Path

import gguf


def write_seed(name: str, *files: bytes) -> None:
    (Path(sys.argv[1]) / name).write_bytes(b"\n--next file--\n".join(files))


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
