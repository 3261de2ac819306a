"""Files damaged inside, or made to exhaust a reader. All are refused under a memory cap."""

import json
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import pytest
from gguf import GGMLQuantizationType as Format
from harness import IS_SANITIZED, refusal, tandem
from tiny import Tiny

CAP = () if IS_SANITIZED else ("prlimit", "--as=4000000000")  # a sanitizer reserves terabytes


def why(model: Path) -> str:
    return refusal("run", model, "-p", "a", "--device", "cpu", wrapper=CAP, timeout=60)


@pytest.fixture(params=["gguf", "safetensors"])
def files(request: pytest.FixtureRequest, tmp_path: Path) -> tuple[Path, Path]:
    """A model, and the file with its weights."""
    if request.param == "gguf":
        return (Tiny().write_gguf(tmp_path / "m.gguf"),) * 2
    return Tiny().write_folder(tmp_path / "m"), tmp_path / "m" / "model.safetensors"


def test_a_download_that_resumed_from_the_start(files: tuple[Path, Path]) -> None:
    model, path = files
    whole = path.read_bytes()
    path.write_bytes(whole[:20000] + whole)
    message = why(model)
    assert f"{path}: too long" in message
    assert f"expected {len(whole)} bytes, found {len(whole) + 20000}" in message


def test_an_unfinished_download_of_the_whole_size(files: tuple[Path, Path]) -> None:
    model, path = files
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    assert f"{path}: its last tensors are all zeros" in why(model)


def test_a_merged_model_may_end_in_a_blank_matrix(tmp_path: Path) -> None:
    model = Tiny()
    model.weights["model.layers.1.mlp.down_proj.weight"][:] = 0
    tandem("run", model.write_gguf(tmp_path / "m.gguf"), "-p", "a", "--max-tokens", 1)


@pytest.mark.parametrize(
    ("at", "layout", "value", "cause"),
    [
        (0, "<I", 5, "over four dimensions"),
        (4, "<Q", 1 << 62, "tensor output.weight has an impossible shape"),
        (12, "<Q", 269, "but tensor output.weight ends at"),
        (20, "<I", Format.F16, "but tensor output.weight ends at"),
        (20, "<I", Format.Q8_0, "tensor output.weight has an impossible shape"),
        (20, "<I", 77, "output.weight is of type 77, which is a fork's own or newer"),
        (20, "<I", 31, "output.weight is of type Q4_0_4_4, which is not supported"),
        (24, "<Q", 64, "tensor output.weight starts at byte"),
        (24, "<Q", 1 << 63, "tensor output.weight has an impossible shape or offset"),
    ],
    ids=["rank", "huge", "rows", "type", "blocks", "newer", "withdrawn", "overlap", "offset"],
)
def test_a_gguf_tensor_record(tmp_path: Path, at: int, layout: str, value: int, cause: str) -> None:
    path = Tiny().write_gguf(tmp_path / "m.gguf")
    data = bytearray(path.read_bytes())
    name = text(b"output.weight")
    struct.pack_into(layout, data, data.index(name) + len(name) + at, value)
    path.write_bytes(data)
    message = why(path)
    assert str(path) in message
    assert cause in message


def text(value: bytes) -> bytes:
    return struct.pack("<Q", len(value)) + value


def head(tensors: int, keys: int, version: bytes = b"\3\0\0\0") -> bytes:
    return b"GGUF" + version + struct.pack("<QQ", tensors, keys)


def array(kind: gguf.GGUFValueType, count: int) -> bytes:
    return head(0, 1) + text(b"k") + struct.pack("<IIQ", gguf.GGUFValueType.ARRAY, kind, count)


GGUF_LIMITS = {
    "tensors": (head(1 << 40, 0), "limit of 65,536 tensors or keys"),
    "keys": (head(0, 1 << 40), "limit of 65,536 tensors or keys"),
    "name": (head(0, 1) + struct.pack("<Q", 1 << 33), "a name is too long"),
    "string": (head(0, 1) + text(b"k") + struct.pack("<IQ", 8, 1 << 32), "limit of 128 MiB"),
    "array": (array(gguf.GGUFValueType.UINT64, 1 << 61), "an array is over the header's limit"),
    "nesting": (array(gguf.GGUFValueType.ARRAY, 1), "nested arrays are not supported"),
    "strings": (array(gguf.GGUFValueType.STRING, 1 << 26), "limit of 128 MiB"),
    "twice": (head(0, 2) + 2 * (text(b"k") + bytes(5)), "a key appears twice"),
    "blank": (head(9, 9), "a name is empty"),
    "big-endian": (head(0, 0, b"\0\0\0\3"), "use a little-endian file"),
    "newer": (head(0, 0, b"\4\0\0\0"), "GGUF version 4 is newer than this version of Tandem"),
    "older": (head(0, 0, b"\1\0\0\0"), "GGUF version 1 is too old"),
    "no version": (head(0, 0, b"\3\0\7\0"), "damaged: its GGUF version"),
    "value": (head(0, 1) + text(b"k") + struct.pack("<I", 13), '"k" has the value type 13'),
    "ggjt": (b"tjgg", "a format that came before GGUF"),
}


@pytest.mark.parametrize("kind", GGUF_LIMITS)
def test_gguf_limits(tmp_path: Path, kind: str) -> None:
    start, cause = GGUF_LIMITS[kind]
    path = tmp_path / "m.gguf"
    with path.open("wb") as file:
        file.write(start)
        file.truncate(8 << 30)  # a hole, so that no size is refused for lying beyond the end
    message = why(path)
    assert str(path) in message
    assert cause in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dtype": "F16"}, "of tensor lm_head.weight do not agree"),
        ({"shape": [270, -48]}, "of tensor lm_head.weight do not agree"),
        ({"shape": [1 << 40, 1 << 40]}, "of tensor lm_head.weight do not agree"),
        ({"data_offsets": [9, 3]}, "of tensor lm_head.weight do not agree"),
        ({"data_offsets": [4, 51844]}, "lm_head.weight starts at byte"),
    ],
)
def test_a_safetensors_entry(tmp_path: Path, change: dict[str, Any], cause: str) -> None:
    path = Tiny().write_folder(tmp_path / "m") / "model.safetensors"
    whole = path.read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:end])
    header["lm_head.weight"].update(change)
    path.write_bytes(text(json.dumps(header).encode()) + whole[end:])
    message = why(path.parent)
    assert str(path) in message
    assert cause in message


JSON_FAULTS: dict[str, tuple[Callable[[], bytes], str]] = {
    "nesting": (lambda: b'{"a":' + b"[" * 100_000, "limit of 64 levels"),
    "values": (lambda: b'{"a":[' + b"[]," * 2_500_000 + b"0]}", "over the limit of"),
    "size": (lambda: b'{"a":"' + b"a" * (65 << 20) + b'"}', "over the limit of"),
    "short": (lambda: b'{"a":[1, 2', "cut short"),
    "long-short": (lambda: b'{"a":["' + b"a" * (2 << 20), "cut short"),
    "slip": (lambda: b'{\n"a": 1,}', "bad JSON at line 2"),
}


@pytest.mark.parametrize("kind", JSON_FAULTS)
@pytest.mark.parametrize(
    "name", ["config.json", "tokenizer.json", "model.safetensors", "model.safetensors.index.json"]
)
def test_json_limits(tmp_path: Path, name: str, kind: str) -> None:
    content, cause = JSON_FAULTS[kind]
    path = Tiny().write_folder(tmp_path / "m") / name
    path.write_bytes(content() if name.endswith("json") else text(content()))
    message = why(path.parent)
    path.unlink()
    assert str(path) in message
    assert cause in message
