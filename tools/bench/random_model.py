#!/usr/bin/env python3
"""Writes a GGUF with random weights in the shape of a real model.

It is for benchmarks, which depend on shapes and formats alone. Needs `numpy` and `gguf`.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format

HEAD_DIM = 64


class Shape(NamedTuple):
    layers: int
    width: int
    ffn_width: int
    vocab: int
    kv_heads: int

    def with_layers(self, layers: int) -> "Shape":
        """The vocabulary shrinks too, so that the output keeps its share of the work."""
        return self._replace(layers=layers, vocab=self.vocab // self.layers * layers)


SHAPES = {
    "llama-3.2-1b": Shape(16, 2048, 8192, 128256, 8),
    "smollm2-135m": Shape(30, 576, 1536, 49152, 3),
}

# Where a block keeps its f16 scales, and values that keep the activations in a usual range.
SCALES = {
    Format.Q4_K: {0: 1e-4, 2: 7.5e-4},
    Format.Q6_K: {208: 2e-5},
    Format.Q4_0: {0: 4e-3},
    Format.Q8_0: {0: 3e-4},
}
MIXTURES = ["Q4_K_M", "Q4_0", "Q6_K", "Q8_0", "BF16"]


def add_matrix(writer: gguf.GGUFWriter, name: str, rows: int, cols: int, form: Format) -> None:
    block, block_bytes = gguf.GGML_QUANT_SIZES[form]
    rng = np.random.default_rng(list(name.encode()))
    data = rng.integers(0, 256, (rows * cols // block, block_bytes), dtype=np.uint8)
    if form == Format.BF16:
        data[:, 1] = data[:, 1] & 0x80 | 0x3C  # a sign, and an exponent of -7 or -6
    for offset, scale in SCALES.get(form, {}).items():
        data[:, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
    writer.add_tensor(f"{name}.weight", data.reshape(rows, -1), raw_dtype=form)


def add_layer(writer: gguf.GGUFWriter, s: Shape, layer: int, usual: Format, finer: Format) -> None:
    # Q4_K_M spends six bits on V and the down projection in half of the layers.
    edge = s.layers // 8
    is_finer = layer < edge or layer >= s.layers - edge or (layer - edge) % 3 == 2
    varying = finer if is_finer else usual
    for name in ("attn_norm", "ffn_norm"):
        writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(s.width, np.float32))
    for name, rows, cols, form in (
        ("attn_q", s.width, s.width, usual),
        ("attn_k", s.kv_heads * HEAD_DIM, s.width, usual),
        ("attn_v", s.kv_heads * HEAD_DIM, s.width, varying),
        ("attn_output", s.width, s.width, usual),
        ("ffn_gate", s.ffn_width, s.width, usual),
        ("ffn_up", s.ffn_width, s.width, usual),
        ("ffn_down", s.width, s.ffn_width, varying),
    ):
        add_matrix(writer, f"blk.{layer}.{name}", rows, cols, form)


def add_settings(writer: gguf.GGUFWriter, s: Shape) -> None:
    writer.add_block_count(s.layers)
    writer.add_context_length(131072)
    writer.add_embedding_length(s.width)
    writer.add_feed_forward_length(s.ffn_width)
    writer.add_head_count(s.width // HEAD_DIM)
    writer.add_head_count_kv(s.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500000.0)

    kind = gguf.TokenType
    tokens = [("<unk>", kind.UNKNOWN), ("<s>", kind.CONTROL), ("</s>", kind.CONTROL)]
    tokens += [(f"<0x{byte:02X}>", kind.BYTE) for byte in range(256)]
    tokens += [(f"\u2581w{index}", kind.NORMAL) for index in range(len(tokens), s.vocab)]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([int(token_kind) for _, token_kind in tokens])
    writer.add_token_scores([0.0] * s.vocab)


def write_model(path: Path, shape: Shape, mixture: str) -> None:
    usual, finer = (Format.Q4_K, Format.Q6_K) if mixture == "Q4_K_M" else (Format[mixture],) * 2
    if shape.width % gguf.GGML_QUANT_SIZES[usual][0]:
        raise SystemExit(f"a width of {shape.width} does not fill the blocks of {mixture}")
    unfinished = path.with_name(path.name + ".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    add_settings(writer, shape)
    add_matrix(writer, "token_embd", shape.vocab, shape.width, finer)
    writer.add_tensor("output_norm.weight", np.ones(shape.width, np.float32))
    for layer in range(shape.layers):
        add_layer(writer, shape, layer, usual, finer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the file to write; by default about 800 MB")
    parser.add_argument("--shape", choices=SHAPES, default="llama-3.2-1b")
    parser.add_argument("--format", choices=MIXTURES, default="Q4_K_M")
    args = parser.parse_args()
    write_model(args.output, SHAPES[args.shape], args.format)


if __name__ == "__main__":
    main()
