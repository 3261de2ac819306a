"""GGUFs that llama.cpp 1.0's own converter writes.

It needs its own `gguf` package and takes seconds to import, so it runs in a process of its own:
this file as a script, which takes a job from each line until the tests end.
"""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from llama_source import llama_source
from tiny import add_vocabulary


@functools.cache
def worker() -> Any:
    tree = llama_source()
    env = {**os.environ, "PYTHONPATH": f"{tree}:{tree / 'gguf-py'}"}
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, __file__], stdin=pipe, stdout=pipe, env=env, text=True)


def convert(folder: Path, **options: bool) -> Path:
    """Writes the GGUF beside the folder. The options are those of `convert_here`."""
    path = folder.with_name("-".join([folder.name, *options]) + ".gguf")
    print(json.dumps([str(folder), str(path), options]), file=worker().stdin, flush=True)
    fault = json.loads(worker().stdout.readline())
    assert fault is None, fault
    return path


class Converted:
    """A converted model, which can be written again with a change, as a `Member` can."""

    def __init__(self, folder: Path) -> None:
        reader = gguf.GGUFReader(convert(folder))
        self.architecture = reader.fields["general.architecture"].contents()
        self.tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
        self.keys = {
            key: (field.contents(), *field.types)
            for key, field in reader.fields.items()
            if key.startswith((f"{self.architecture}.", "tokenizer."))
        }

    def convert(
        self, path: Path, change: Callable[[gguf.GGUFWriter], object] = lambda writer: None
    ) -> Path:
        writer = gguf.GGUFWriter(path, self.architecture)
        for key, value in self.keys.items():
            writer.add_key_value(key, *value)
        for name, values in self.tensors.items():
            writer.add_tensor(name, values)
        change(writer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def stage(folder: Path, staged: Path) -> None:
    """Adds what published folders have and the tests' lack: the name of a class, and a token for
    each row of the embedding, since Gemma's conversion drops the other rows."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as classes

    config = json.loads((folder / "config.json").read_text())
    if "architectures" not in config:
        config["architectures"] = [classes[config["model_type"]]]
    tokens = [0] * config.get("text_config", config)["vocab_size"]
    (staged / "config.json").write_text(json.dumps(config))
    (staged / "tokenizer.json").write_text(
        json.dumps({"model": {"vocab": tokens}, "added_tokens": []})
    )
    for file in folder.glob("*.safetensors*"):
        (staged / file.name).symlink_to(file)


def write_with_holes(writer: Any, **_: Any) -> None:
    """Tensors that would be read from the folder are left out, but for a first byte."""
    writer.write_ti_data_to_file()
    (file,) = writer.fout
    for info in writer.tensors[0].values():
        data = info.tensor.tobytes() if type(info.tensor) is np.ndarray else b"\1"
        start = file.seek(writer.ggml_pad(file.tell(), writer.data_alignment))
        file.write(data)
        file.truncate(file.seek(start + info.nbytes))


def convert_here(
    folder: Path,
    path: Path,
    drafts: bool = False,  # the folder has MTP tensors
    head_only: bool = False,  # as in an mtp- file
    unmerged: bool = False,  # Qwen3.5's projections stay apart, as in earlier converters' files
    hollow: bool = False,  # a BF16 file with holes, instead of an F32 one
    wordpiece: bool = False,  # the folder's own vocabulary is kept
    **options: bool,  # the converter's own
) -> None:
    import conversion

    settings = conversion.ModelBase.load_hparams(folder, False)
    kind = conversion.get_model_class(
        conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
    )
    kind.no_mtp, kind.mtp_only = not drafts, head_only
    form = gguf.LlamaFileType.MOSTLY_BF16 if hollow else gguf.LlamaFileType.ALL_F32
    model = kind(folder, form, path, **options)
    model = getattr(model, "impl", model)  # Ministral's class only picks another
    writer = model.gguf_writer
    model.set_vocab = lambda: add_vocabulary(writer)  # it knows only published vocabularies
    if wordpiece:
        from conversion.bert import BertModel

        model.get_vocab_base_pre = lambda _: "bert-bge"
        model.set_vocab = lambda: BertModel.set_vocab(model)
    if unmerged:
        model._SHARED_INPUT_MERGES = ()
    if hollow:
        writer.write_tensors_to_file = functools.partial(write_with_holes, writer)
    model.write()


def serve() -> None:
    import torch

    torch.set_num_threads(1)
    for line in sys.stdin:
        folder, path, options = json.loads(line)
        fault = None
        with tempfile.TemporaryDirectory() as staged, contextlib.redirect_stdout(sys.stderr):
            try:
                if options.get("wordpiece"):  # such a folder lacks nothing
                    convert_here(Path(folder), Path(path), **options)
                else:
                    stage(Path(folder), Path(staged))
                    convert_here(Path(staged), Path(path), **options)
            except Exception:
                fault = traceback.format_exc()
        print(json.dumps(fault), flush=True)


if __name__ == "__main__":
    serve()
