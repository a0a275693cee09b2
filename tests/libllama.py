"""llama.cpp's own grammar sampler, called in process through the library beside llama-server."""

import ctypes
import math
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tests.llama import write_model

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_POINTER = ctypes.c_void_p
_QUIET = ctypes.CFUNCTYPE(None, ctypes.c_int, _POINTER, _POINTER)(lambda *_: None)


class _Parameters(ctypes.Structure):
    """Only passed from one call to the next, so its size just has to be large enough."""

    _fields_ = [("opaque", ctypes.c_uint64 * 64)]


class _Candidates(ctypes.Structure):
    _fields_ = [
        ("data", _POINTER),
        ("size", ctypes.c_size_t),
        ("selected", ctypes.c_int64),
        ("sorted", ctypes.c_bool),
    ]


@cache
def _load():
    program = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
    found = sorted(Path(program).resolve().parents[1].glob("lib/libllama.*")) if program else []
    if not found:
        pytest.skip("needs llama.cpp: put llama-server on PATH, or its path in LLAMA_SERVER")
    library = ctypes.CDLL(str(found[0]))
    library.llama_log_set(_QUIET, None)
    library.llama_model_default_params.restype = _Parameters
    for name in ("model_load_from_file", "model_get_vocab", "sampler_init_grammar"):
        getattr(library, f"llama_{name}").restype = _POINTER
    library.llama_backend_init()
    with tempfile.TemporaryDirectory() as folder:
        write_model(path := Path(folder, "tiny.gguf"))
        model = library.llama_model_load_from_file(
            bytes(path), library.llama_model_default_params()
        )
    return library, _POINTER(library.llama_model_get_vocab(_POINTER(model)))


class Cursor:
    """For the built-in vocabulary. Control tokens other than the markers are barred, as in
    `completion_body`."""

    def __init__(self, grammar, tokenizer):
        self.library, vocabulary = _load()
        text = grammar.emit("gbnf").encode()
        self.sampler = _POINTER(self.library.llama_sampler_init_grammar(vocabulary, text, b"root"))
        assert self.sampler, "llama.cpp can't read the grammar"
        self.tokens = [*range(256), *tokenizer.marker_ids()]
        self.size = tokenizer.vocab_size

    def _allowed(self, tokens):
        rows = np.zeros(len(tokens), _CANDIDATE)
        rows["id"] = tokens
        candidates = _Candidates(rows.ctypes.data, len(rows), -1, False)
        self.library.llama_sampler_apply(self.sampler, ctypes.byref(candidates))
        return rows["id"][rows["logit"] > -math.inf]

    def bitmask(self):
        bits = np.zeros(self.size, bool)
        bits[self._allowed(self.tokens)] = True
        return np.packbits(bits, bitorder="little").tobytes()

    def accept(self, token):
        is_allowed = token in self.tokens and len(self._allowed([token])) == 1
        if is_allowed:
            self.library.llama_sampler_accept(self.sampler, token)
        return is_allowed

    def __del__(self):
        if getattr(self, "sampler", None):
            self.library.llama_sampler_free(self.sampler)
