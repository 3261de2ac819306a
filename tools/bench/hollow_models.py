"""GGUFs with the headers of published models in Q4_K_M, and a hole where the weights would be.

They take no room on disk, and are enough for `tandem plan` and `tandem simulate`.
"""

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format

Tensor = tuple[str, tuple[int, ...], Format]

DELTA_KEY_HEADS, DELTA_DIM, DELTA_TAPS, ATTENTION_PERIOD = 16, 128, 4, 4
PICKS = 8


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    ffn: int  # of one expert, if there are any
    heads: int
    kv_heads: int
    vocab: int
    experts: int = 0
    delta_heads: int = 0  # with any, three layers in four are Gated DeltaNets

    @property
    def head_dim(self) -> int:
        return 256 if self.delta_heads else 128


SHAPES = {
    "Llama-3.1-8B": Shape("llama", 32, 4096, 14336, 32, 8, 128256),
    "Qwen3-14B": Shape("qwen3", 40, 5120, 17408, 40, 8, 151936),
    "Qwen3-30B-A3B": Shape("qwen3moe", 48, 2048, 768, 32, 4, 151936, experts=128),
    "Qwen3.5-27B": Shape("qwen35", 64, 5120, 17408, 24, 4, 248320, delta_heads=48),
    "Qwen3.5-35B-A3B": Shape("qwen35moe", 40, 2048, 512, 16, 2, 248320, 256, delta_heads=32),
}


def attention(s: Shape, finer: Format) -> Iterator[Tensor]:
    queries, keys = s.heads * s.head_dim, s.kv_heads * s.head_dim
    yield "attn_q.weight", (2 * queries if s.delta_heads else queries, s.width), Format.Q4_K
    yield "attn_k.weight", (keys, s.width), Format.Q4_K
    yield "attn_v.weight", (keys, s.width), finer
    yield "attn_output.weight", (s.width, queries), Format.Q4_K
    if s.architecture != "llama":
        yield "attn_q_norm.weight", (s.head_dim,), Format.F32
        yield "attn_k_norm.weight", (s.head_dim,), Format.F32


def delta_net(s: Shape, finer: Format) -> Iterator[Tensor]:
    values = s.delta_heads * DELTA_DIM
    channels = 2 * DELTA_KEY_HEADS * DELTA_DIM + values
    yield "attn_qkv.weight", (channels, s.width), finer
    yield "attn_gate.weight", (values, s.width), Format.Q4_K
    yield "ssm_beta.weight", (s.delta_heads, s.width), Format.Q4_K
    yield "ssm_alpha.weight", (s.delta_heads, s.width), Format.Q4_K
    yield "ssm_conv1d.weight", (channels, DELTA_TAPS), Format.F32
    yield "ssm_a", (s.delta_heads,), Format.F32
    yield "ssm_dt.bias", (s.delta_heads,), Format.F32
    yield "ssm_norm.weight", (DELTA_DIM,), Format.F32
    yield "ssm_out.weight", (s.width, values), Format.Q4_K


def ffn(s: Shape, finer: Format) -> Iterator[Tensor]:
    kinds: dict[str, tuple[int, ...]] = {"_exps": (s.experts,)} if s.experts else {"": ()}
    if s.experts:
        yield "ffn_gate_inp.weight", (s.experts, s.width), Format.F32
    if s.experts and s.delta_heads:
        kinds["_shexp"] = ()
        yield "ffn_gate_inp_shexp.weight", (s.width,), Format.F32
    for kind, count in kinds.items():
        yield f"ffn_gate{kind}.weight", (*count, s.ffn, s.width), Format.Q4_K
        yield f"ffn_up{kind}.weight", (*count, s.ffn, s.width), Format.Q4_K
        yield f"ffn_down{kind}.weight", (*count, s.width, s.ffn), finer


def tensors(s: Shape) -> Iterator[Tensor]:
    """Q4_K_M keeps V and the down projection in Q6_K in half of the layers."""
    yield "token_embd.weight", (s.vocab, s.width), Format.Q4_K
    yield "output_norm.weight", (s.width,), Format.F32
    yield "output.weight", (s.vocab, s.width), Format.Q6_K
    for layer in range(s.layers):
        finer = Format.Q6_K if layer % 2 else Format.Q4_K
        mixer = delta_net if s.delta_heads and (layer + 1) % ATTENTION_PERIOD else attention
        norms = ("attn_norm", "post_attention_norm" if s.delta_heads else "ffn_norm")
        for norm in norms:
            yield f"blk.{layer}.{norm}.weight", (s.width,), Format.F32
        for name, shape, form in (*mixer(s, finer), *ffn(s, finer)):
            yield f"blk.{layer}.{name}", shape, form


def add_settings(writer: gguf.GGUFWriter, s: Shape) -> None:
    writer.add_block_count(s.layers)
    writer.add_context_length(131072)
    writer.add_embedding_length(s.width)
    writer.add_feed_forward_length(s.ffn)
    writer.add_head_count(s.heads)
    writer.add_head_count_kv(s.kv_heads)
    writer.add_key_length(s.head_dim)
    writer.add_value_length(s.head_dim)
    writer.add_layer_norm_rms_eps(1e-6)
    if s.experts:
        writer.add_expert_count(s.experts)
        writer.add_expert_used_count(PICKS)
        writer.add_expert_feed_forward_length(s.ffn)
    if s.experts and s.delta_heads:
        writer.add_expert_shared_feed_forward_length(s.ffn)
    if s.delta_heads:
        writer.add_rope_dimension_count(s.head_dim // 4)
        writer.add_ssm_conv_kernel(DELTA_TAPS)
        writer.add_ssm_state_size(DELTA_DIM)
        writer.add_ssm_group_count(DELTA_KEY_HEADS)
        writer.add_ssm_time_step_rank(s.delta_heads)
        writer.add_ssm_inner_size(s.delta_heads * DELTA_DIM)


def add_tokenizer(writer: gguf.GGUFWriter, size: int = 256) -> None:
    """Bytes, and then numbers: nothing is ever tokenised."""
    writer.add_tokenizer_model("llama")
    writer.add_token_list([f"<0x{i:02X}>" if i < 256 else f"#{i}" for i in range(size)])
    writer.add_token_scores([0.0] * size)
    writer.add_token_types([gguf.TokenType.BYTE] * 256 + [gguf.TokenType.NORMAL] * (size - 256))


def write_model(name: str, folder: Path, layers: int | None = None) -> Path:
    """With fewer layers, the vocabulary shrinks in proportion."""
    shape, path = SHAPES[name], folder / f"{name}.gguf"
    if layers:
        shape = replace(shape, layers=layers, vocab=shape.vocab * layers // shape.layers)
    writer = gguf.GGUFWriter(path, shape.architecture)
    add_settings(writer, shape)
    add_tokenizer(writer)
    hole = 0
    for tensor, sizes, form in tensors(shape):
        block, block_bytes = gguf.GGML_QUANT_SIZES[form]
        size = math.prod(sizes) // block * block_bytes
        writer.add_tensor_info(tensor, sizes, np.dtype(np.float32), size, raw_dtype=form)
        hole += writer.ggml_pad(size, gguf.GGUF_DEFAULT_ALIGNMENT)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(writer.ggml_pad(path.stat().st_size, gguf.GGUF_DEFAULT_ALIGNMENT) + hole)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name in SHAPES:
        print(write_model(name, folder))


if __name__ == "__main__":
    main()
