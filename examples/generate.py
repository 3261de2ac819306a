#!/usr/bin/env python3
"""generate.py MODEL PROMPT: continues a text, through ctypes.

A struct that starts with `size` may be declared only as far as it is used, and so may an event.
"""

import contextlib
import ctypes as c
import os
import sys
from collections.abc import Iterator


class Error(c.Structure):
    _fields_ = [("status", c.c_int), ("message", c.c_char * 1020)]


class Tokens(c.Structure):
    _fields_ = [("ids", c.c_void_p), ("count", c.c_size_t)]


class Request(c.Structure):
    _fields_ = [
        ("size", c.c_size_t),
        ("prompt", c.c_void_p),
        ("prompt_len", c.c_size_t),
        ("max_tokens", c.c_uint32),
    ]


class Event(c.Structure):
    _fields_ = [
        ("request", c.c_uint64),
        ("user", c.c_void_p),
        ("token", c.c_int32),
        ("text", c.c_void_p),
        ("text_len", c.c_size_t),
        ("logprobs", c.c_void_p),
        ("logprob_count", c.c_uint32),
        ("finish", c.c_int),
        ("error", c.POINTER(Error)),
    ]


library = c.CDLL("libtandem.so.0")


def call(name: str, *args: object) -> None:
    error = Error()
    if library[f"tandem_{name}"](*args, c.byref(error)):
        raise RuntimeError(error.message.decode(errors="replace"))


def generate(path: str, prompt: bytes) -> Iterator[str]:
    model, engine, tokens, pointer = c.c_void_p(), c.c_void_p(), Tokens(), c.POINTER(Event)()
    with contextlib.ExitStack() as undo:
        call("model_open", os.fsencode(path), c.byref(model))
        undo.callback(library.tandem_model_close, model)
        call("model_tokenize", model, prompt, c.c_size_t(len(prompt)), 0, c.byref(tokens))
        undo.callback(library.tandem_tokens_free, c.byref(tokens))
        call("engine_create", model, None, c.byref(engine))
        undo.callback(library.tandem_engine_destroy, engine)

        request = Request(c.sizeof(Request), tokens.ids, tokens.count, 100)
        call("engine_submit", engine, c.byref(request), c.byref(c.c_uint64()))
        while not (pointer and pointer.contents.finish):
            call("engine_poll", engine, -1, c.byref(pointer))
            event = pointer.contents
            if event.error:
                raise RuntimeError(event.error.contents.message.decode(errors="replace"))
            yield c.string_at(event.text, event.text_len).decode()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: generate.py MODEL PROMPT")
    try:
        for piece in generate(sys.argv[1], sys.argv[2].encode()):
            print(piece, end="", flush=True)
    except RuntimeError as error:
        sys.exit(str(error))
    print()
