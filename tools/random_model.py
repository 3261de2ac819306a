#!/usr/bin/env python3
"""Writes a GGUF with random weights in the shape and Q4_K_M mixture of Llama-3.2-1B.

It is for benchmarks, which depend on shapes and formats alone. Needs `numpy` and `gguf`.
"""

import argparse

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format

LAYERS, WIDTH, FFN_WIDTH, VOCAB = 16, 2048, 8192, 128256
HEADS, KV_HEADS, HEAD_DIM = 32, 8, 64

# Where a block keeps its f16 scales, and values that keep the activations in a usual range.
SCALES = {Format.Q4_K: {0: 1e-4, 2: 7.5e-4}, Format.Q6_K: {208: 2e-5}}


def add_matrix(writer: gguf.GGUFWriter, name: str, rows: int, cols: int, form: Format) -> None:
    block, block_bytes = gguf.GGML_QUANT_SIZES[form]
    rng = np.random.default_rng(list(name.encode()))
    data = rng.integers(0, 256, (rows * cols // block, block_bytes), dtype=np.uint8)
    for offset, scale in SCALES[form].items():
        data[:, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
    writer.add_tensor(f"{name}.weight", data.reshape(rows, -1), raw_dtype=form)


def add_layer(writer: gguf.GGUFWriter, layer: int) -> None:
    # Q4_K_M spends six bits on V and the down projection in half of the layers.
    edge = LAYERS // 8
    is_finer = layer < edge or layer >= LAYERS - edge or (layer - edge) % 3 == 2
    varying = Format.Q6_K if is_finer else Format.Q4_K
    for name in ("attn_norm", "ffn_norm"):
        writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, np.float32))
    for name, rows, cols, form in (
        ("attn_q", HEADS * HEAD_DIM, WIDTH, Format.Q4_K),
        ("attn_k", KV_HEADS * HEAD_DIM, WIDTH, Format.Q4_K),
        ("attn_v", KV_HEADS * HEAD_DIM, WIDTH, varying),
        ("attn_output", WIDTH, HEADS * HEAD_DIM, Format.Q4_K),
        ("ffn_gate", FFN_WIDTH, WIDTH, Format.Q4_K),
        ("ffn_up", FFN_WIDTH, WIDTH, Format.Q4_K),
        ("ffn_down", WIDTH, FFN_WIDTH, varying),
    ):
        add_matrix(writer, f"blk.{layer}.{name}", rows, cols, form)


def add_settings(writer: gguf.GGUFWriter) -> None:
    writer.add_block_count(LAYERS)
    writer.add_context_length(131072)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FFN_WIDTH)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500000.0)

    kind = gguf.TokenType
    tokens = [("<unk>", kind.UNKNOWN), ("<s>", kind.CONTROL), ("</s>", kind.CONTROL)]
    tokens += [(f"<0x{byte:02X}>", kind.BYTE) for byte in range(256)]
    tokens += [(f"\u2581w{index}", kind.NORMAL) for index in range(len(tokens), VOCAB)]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([int(token_kind) for _, token_kind in tokens])
    writer.add_token_scores([0.0] * VOCAB)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the file to write; about 800 MB")
    writer = gguf.GGUFWriter(parser.parse_args().output, "llama")
    add_settings(writer)
    add_matrix(writer, "token_embd", VOCAB, WIDTH, Format.Q6_K)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        add_layer(writer, layer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
