"""GGUFs in Q4_K_M with a few layers of a published model's shape, and random weights.

They are of the families that `tandem random-model` does not write, and llama.cpp loads them too.
The vocabulary shrinks with the layers, so that the output keeps its share of the work.
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import gguf
import hollow_models
import numpy as np
from gguf import GGMLQuantizationType as Format
from hollow_models import Shape, Tensor

# Where a block keeps its f16 scales, and values that give weights of about 0.02 around zero.
SCALES = {Format.Q4_K: {0: 1e-4, 2: 7.5e-4}, Format.Q6_K: {208: 1.5e-5}}


def qwen35(writer: gguf.GGUFWriter) -> Iterator[Tensor]:
    """Four layers of Qwen3.5-9B: three Gated DeltaNets, and one of attention."""
    shape = Shape("qwen35", 4, 4096, 12288, 16, 4, 248320 // 8, delta_heads=32)
    hollow_models.add_settings(writer, shape)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    return hollow_models.tensors(shape)


def gemma4(writer: gguf.GGUFWriter) -> Iterator[Tensor]:
    """Two layers of Gemma 4 31B: one with a window, and a global one whose keys are its values."""
    width, ffn, heads, kv_heads, head_dims = 5376, 21504, 32, [16, 4], [256, 512]
    writer.add_block_count(2)
    writer.add_context_length(131072)
    writer.add_embedding_length(width)
    writer.add_embedding_length_per_layer_input(0)
    writer.add_feed_forward_length(ffn)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_sliding_window(1024)
    writer.add_sliding_window_pattern([True, False])
    writer.add_final_logit_softcapping(30.0)
    for suffix, dim, base in zip(("_swa", ""), head_dims, (1e4, 1e6), strict=True):
        for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
            writer.add_uint32(f"gemma4.{key}{suffix}", dim)
        writer.add_float32(f"gemma4.rope.freq_base{suffix}", base)

    yield "token_embd.weight", (8736, width), Format.Q6_K
    yield "output_norm.weight", (width,), Format.F32
    yield "rope_freqs.weight", (head_dims[1] // 2,), Format.F32
    for layer, (kv_count, dim) in enumerate(zip(kv_heads, head_dims, strict=True)):
        vectors = {"attn_q_norm": dim, "attn_k_norm": dim, "layer_output_scale": 1}
        vectors |= dict.fromkeys(
            ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"), width
        )
        matrices = {
            "attn_q": (heads * dim, width),
            "attn_k": (kv_count * dim, width),
            **({} if layer else {"attn_v": (kv_count * dim, width)}),
            "attn_output": (width, heads * dim),
            "ffn_gate": (ffn, width),
            "ffn_up": (ffn, width),
            "ffn_down": (width, ffn),
        }
        for name, size in vectors.items():
            yield f"blk.{layer}.{name}.weight", (size,), Format.F32
        for name, sizes in matrices.items():
            is_finer = layer == 0 and name in ("attn_v", "ffn_down")
            yield f"blk.{layer}.{name}.weight", sizes, Format.Q6_K if is_finer else Format.Q4_K


FAMILIES: dict[str, Callable[[gguf.GGUFWriter], Iterator[Tensor]]] = {
    "qwen35": qwen35,
    "gemma4": gemma4,
}


def random_values(tensor: Tensor, rng: np.random.Generator) -> np.ndarray:
    name, sizes, form = tensor
    if form == Format.F32:
        values = rng.uniform(0.5, 1, sizes).astype(np.float32)
        return -values / 10 if name.endswith("ssm_a") else values
    block, block_bytes = gguf.GGML_QUANT_SIZES[form]
    blocks = rng.integers(0, 256, (math.prod(sizes) // block, block_bytes), np.uint8)
    for at, scale in SCALES[form].items():
        blocks[:, at : at + 2] = np.array([scale], np.float16).view(np.uint8)
    return blocks.reshape(*sizes[:-1], -1)


def write_model(family: str, path: Path) -> None:
    writer, rng = gguf.GGUFWriter(path, family), np.random.default_rng(1)
    tensors = list(FAMILIES[family](writer))
    hollow_models.add_tokenizer(writer, size=tensors[0][1][0])
    for tensor in tensors:
        writer.add_tensor(tensor[0], random_values(tensor, rng), raw_dtype=tensor[2])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
