"""A model that answers every prompt with the same pieces, one token each."""

import json
import re

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WIDTH = 128
CONTROLS = ["<|im_end|>", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "<|python_tag|>"]


def pieces_of(script, more_controls=()):
    """As short as they can be while all differ, so that markers are cut. A control token is one
    only where it first stands, since what follows it is always the same."""
    controls, pieces = [*CONTROLS, *more_controls], []
    least = max(2, len(script) // (WIDTH - 32))
    piece = ""
    for part in re.split(f"({'|'.join(map(re.escape, controls))})", script):
        if part in controls and part not in pieces:
            if piece:
                assert pieces[-1] not in controls
                pieces[-1] += piece
            pieces, piece = [*pieces, part], ""
            continue
        for char in part:
            piece += char
            if len(piece) >= least and piece not in pieces:
                pieces, piece = [*pieces, piece], ""
    pieces[-1] += piece
    return pieces


def write_scripted(folder, pieces, more_controls=(), **generation):
    """The pieces differ, and have two bytes or more. No text is split into any but a control."""
    controls = [*CONTROLS, *more_controls]
    split = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    plain = [split.pre_tokenize_str(piece)[0][0] for piece in pieces if piece not in controls]
    vocab = {text: id for id, text in enumerate([*sorted(split.alphabet()), *plain, *controls])}
    assert len(vocab) == 256 + len(plain) + len(controls)
    tokenizer = Tokenizer(models.BPE(vocab, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = split, decoders.ByteLevel()
    tokenizer.add_special_tokens(controls)
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))

    # A token's embedding is its place in the script, the layer adds nothing, and the head maps
    # each place to the next token.
    ids = [vocab[piece if piece in controls else plain.pop(0)] for piece in pieces]
    places = [ids.index(id) + 1 if id in ids else 0 for id in range(len(vocab))]
    head = np.zeros((len(vocab), WIDTH), np.float32)
    head[[*ids, vocab[CONTROLS[0]]], range(len(ids) + 1)] = 4
    zeros, ones = np.zeros((WIDTH, WIDTH), np.float32), np.ones(WIDTH, np.float32)
    layer = {f"self_attn.{name}_proj": zeros for name in "qkvo"}
    layer |= {f"mlp.{name}_proj": zeros for name in ("gate", "up", "down")}
    layer |= {"input_layernorm": ones, "post_attention_layernorm": ones}
    tensors = {f"model.layers.0.{name}": values for name, values in layer.items()}
    tensors |= {
        "model.embed_tokens": np.eye(WIDTH, dtype=np.float32)[places],
        "model.norm": ones,
        "lm_head": head,
    }
    save_file(
        {f"{name}.weight": values for name, values in tensors.items()}, folder / "model.safetensors"
    )
    config = {
        "model_type": "llama",
        "vocab_size": len(vocab),
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 8192,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps(generation))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": CONTROLS[0]}))
    return folder
