"""pawl.h, through ctypes. A call releases the GIL, and one that fails raises."""

import ctypes
import enum
import os
from collections.abc import Iterable
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from ._library import library_path


class Error(Exception):
    """The machine let pawl down: a full disk, a lost connection or a lack of memory."""


class InputError(Error, ValueError):
    """The caller can mend it: a bad key, file or argument."""


class Cancelled(Error):
    """The listener ended the call."""


class Kind(enum.IntEnum):
    NOTE, WARNING, PROGRESS, STEP, EVALUATION, LOG, TEXT, TICK = range(8)


ERRORS = {2: InputError, 130: Cancelled}
STATES, LOGITS, SCORES = range(3)


class Event(ctypes.Structure):
    _fields_ = [("kind", c_int), ("text", c_char_p), ("done", c_int64), ("total", c_int64), ("loss", c_double)]


class Sequences(ctypes.Structure):
    _fields_ = [("lengths", c_void_p), ("ids", c_void_p)]


class Batch(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("examples", c_size_t),
        ("encoder_lengths", c_void_p),
        ("encoder_ids", c_void_p),
        ("encoder_embeddings", c_void_p),
        ("encoder_states", c_void_p),
        ("decoder_lengths", c_void_p),
        ("decoder_ids", c_void_p),
        ("decoder_embeddings", c_void_p),
        ("labels", c_void_p),
        ("freezes_weights", c_int64),
    ]


Listener = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(Event))

# A letter for each type: the result's, and then the arguments'. "e" is a pawl_error, and "p" any other pointer.
TYPES = {"v": None, "e": c_void_p, "p": c_void_p, "s": c_char_p, "i": c_int, "l": c_int64, "z": c_size_t, "d": c_double}
PROTOTYPES = {
    "version": "s",
    "free": "vp",
    "error_code": "ip",
    "error_message": "sp",
    "error_free": "vp",
    "train": "epppp",
    "run": "epppppp",
    "model_open": "eppppp",
    "model_close": "vp",
    "model_save": "epp",
    "model_config": "sp",
    "model_folder": "sp",
    "model_width": "lp",
    "tokenize": "epppp",
    "detokenize": "eppzp",
    "encode": "eppipp",
    "weight_shapes": "epp",
    "weight": "epppz",
    "generate": "eppzpp",
    "ask": "epppzpp",
    "model_load": "eppppp",
    "complete": "eppzpppp",
    "chat": "epppppp",
    "predict": "epppppp",
    "answer": "epppzppp",
    "infer": "epppzipppp",
    "trainer_load": "epppp",
    "trainer_open": "epppp",
    "trainer_close": "vp",
    "trainer_model": "pp",
    "trainer_step": "lp",
    "trainer_add_parameter": "eppllpp",
    "trainer_save": "ep",
    "forward": "eppdp",
    "evaluate": "eppp",
    "seek": "epl",
    "read": "epipz",
    "add_gradient": "epipz",
    "backward": "ep",
    "read_gradient": "epipz",
    "update": "epp",
}

lib = ctypes.CDLL(str(library_path()))


def _raise_if_failed(error: Any, *_: object) -> Any:
    if error:
        kind = ERRORS.get(lib.pawl_error_code(error), Error)
        message = decoded(lib.pawl_error_message(error))
        lib.pawl_error_free(error)
        raise kind(message)


def _declare() -> None:
    for name, (result, *arguments) in ((name, list(letters)) for name, letters in PROTOTYPES.items()):
        function = getattr(lib, f"pawl_{name}")
        function.restype = TYPES[result]
        function.argtypes = [TYPES[letter] for letter in arguments]
        if result == "e":
            function.errcheck = _raise_if_failed


_declare()


def encoded(text: str | os.PathLike[str]) -> bytes:
    """C would silently end the text at a NUL."""
    if not isinstance(text, str | os.PathLike):
        raise TypeError(f"expected text or a path, not {type(text).__name__}")
    data = os.fspath(text).encode(errors="surrogateescape")
    if b"\0" in data:
        raise InputError(f"{os.fspath(text)[:60]!r} holds a NUL character")
    return data


def decoded(data: bytes) -> str:
    return data.decode(errors="replace")


def strings(texts: Iterable[str | os.PathLike[str]]) -> ctypes.Array[c_char_p]:
    """A list that ends with NULL."""
    items = [encoded(text) for text in texts]
    return (c_char_p * (len(items) + 1))(*items)


def taken(address: int | None) -> str:
    """Text that the library has handed over, which is then freed."""
    try:
        return decoded(ctypes.string_at(address)) if address else ""
    finally:
        lib.pawl_free(address)
