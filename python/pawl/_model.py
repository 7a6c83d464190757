"""A model that is loaded for use."""

import ctypes
import itertools
import json
import operator
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from ctypes import byref, c_size_t, c_void_p
from typing import Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from . import _ffi
from ._calls import Call, json_of
from ._data import Data, Written, as_file, is_frame, json_line, rows_of, with_answers, write_table
from ._ffi import InputError, Kind, encoded, lib, strings, taken
from ._settings import Path, Settings, flattened, from_options, path_of, words
from ._wording import Wording

Floats: TypeAlias = NDArray[np.float32]
Row = Mapping[str, Any]
Prompt = str | Row  # a row fills the model's template, or holds "messages"
Messages = str | Sequence[Row]
Tokens = str | Sequence[int]

TEXTS_EMBEDDED_AT_ONCE = 256


class Handle:
    """A pawl_model, or the pawl_trainer that owns one. It lets one thread in at a time, and closes itself."""

    def __init__(self, pointer: c_void_p, close: Callable[[c_void_p], None]) -> None:
        self._pointer = pointer
        self._lock = threading.RLock()
        self._process = process = os.getpid()
        self._close = weakref.finalize(self, lambda: close(pointer) if os.getpid() == process else None)
        self._close.atexit = False  # a daemon thread may still be using it

    @contextmanager
    def held(self) -> Iterator[c_void_p]:
        if os.getpid() != self._process:
            raise InputError("a forked process lacks the model's threads; load the model again in this one")
        with self._lock:
            if not self._close.alive:
                raise InputError("the model is closed")
            yield self._pointer

    def close(self) -> None:
        if os.getpid() == self._process:
            with self._lock:
                self._close()


def _array(pointer: c_void_p, shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    """Takes over memory of the library's, without a copy."""
    memory = (ctypes.c_char * (int(np.prod(shape)) * np.dtype(dtype).itemsize)).from_address(pointer.value or 0)
    weakref.finalize(memory, lib.pawl_free, pointer).atexit = False
    return np.frombuffer(memory, dtype).reshape(shape)


def _ids(values: Iterable[int]) -> NDArray[np.int32]:
    ids = [operator.index(value) for value in values]
    if ids and not -(2**31) <= min(ids) <= max(ids) < 2**31:
        raise InputError(f"{max(ids, key=abs)} is not a token id")
    return np.array(ids, np.int32)


def _listed(items: Any, name: str) -> list[Any]:
    """Iterating over a text, a dict or a frame would give its letters or its columns."""
    if isinstance(items, str | bytes | Mapping):
        raise TypeError(f"{name} must be a list, not one {type(items).__name__}")
    return list(rows_of(items) if is_frame(items) else items)


def _examples(items: Any, name: str) -> list[Tokens]:
    """Texts or lists of ids. A frame may hold them as its only column."""
    if is_frame(items):
        if len(items.columns) != 1:
            raise InputError(f"the frame has the columns {list(items.columns)}; give one of them, as frame[name]")
        items = items.iloc[:, 0]
    listed = _listed(items, name)
    for number, item in enumerate(listed):
        if isinstance(item, Mapping | bytes) or not isinstance(item, Iterable):
            place = f"{name}.iloc[{number}]" if hasattr(items, "iloc") else f"{name}[{number}]"
            raise InputError(f"{place} is {item!r:.60}, and not a text or a list of token ids")
    return listed


def _pieces(call: Call[Any]) -> Generator[str, None, None]:
    with closing(call.events()) as events:
        yield from (event.text for event in events if event.kind == Kind.TEXT)
    call.result()


class Weights(Mapping[str, Floats]):
    """The state dict, under transformers' names. A weight is read when it is asked for, as a copy in fp32."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        with handle.held() as model:
            self.shapes = {name: tuple(shape) for name, shape in json_of(lib.pawl_weight_shapes, model).items()}

    def __getitem__(self, name: str) -> Floats:
        values = np.empty(self.shapes[name], np.float32)
        with self._handle.held() as model:
            lib.pawl_weight(model, encoded(name), values.ctypes.data, values.size)
        return values

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)


class Model:
    """What load() returns. Threads may share one, and their calls then take turns.

    The keyword options of its methods are the generate.* settings, such as `max_new_tokens`, with `seed` and `labels`.
    """

    def __init__(self, name: str, handle: Handle) -> None:
        self.name = name
        self._handle = handle
        with handle.held() as model:
            self.config: dict[str, Any] = json.loads(lib.pawl_model_config(model))
            folder: bytes | None = lib.pawl_model_folder(model)
            self.folder = os.fsdecode(folder) if folder else None
            self.width: int = lib.pawl_model_width(model)

    def __repr__(self) -> str:
        return f"<pawl.Model {self.name!r}>"

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees its memory now, and not only once nothing refers to it."""
        self._handle.close()

    def save(self, folder: Path) -> None:
        """Writes a new transformers folder, or for adapters a PEFT folder."""
        destination = encoded(path_of(folder))
        self._call(lambda model, _: lib.pawl_model_save(model, destination)).wait()

    # Text

    @overload
    def generate(self, prompts: Prompt, **options: Any) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompts: Iterable[Prompt], **options: Any) -> list[str]: ...
    def generate(self, prompts: Prompt | Iterable[Prompt], **options: Any) -> str | list[str]:
        """The answer to a prompt, or to each of a list. A prompt goes through the templates that the model learnt."""
        answers = self.complete(prompts, **options)
        return [answer["text"] for answer in answers] if isinstance(answers, list) else answers["text"]

    @overload
    def complete(self, prompts: Prompt, **options: Any) -> dict[str, Any]: ...  # type: ignore[overload-overlap]
    @overload
    def complete(self, prompts: Iterable[Prompt], **options: Any) -> list[dict[str, Any]]: ...
    def complete(self, prompts: Prompt | Iterable[Prompt], **options: Any) -> dict[str, Any] | list[dict[str, Any]]:
        """As generate(), with each answer's "text", "ids" and "finish_reason", and a classifier's "probabilities"."""
        is_one = isinstance(prompts, str | Mapping)
        answers: list[dict[str, Any]] = self._complete([prompts] if is_one else prompts, options).wait()
        return answers[0] if is_one else answers

    def chat(self, messages: Messages, tools: Sequence[Row] | None = None, **options: Any) -> str:
        """The assistant's next reply. The KV cache is kept, so a conversation's earlier turns are not read again."""
        return str(self._chat(messages, tools, options).wait()["text"])

    def stream(
        self, prompt: Prompt | Messages, tools: Sequence[Row] | None = None, **options: Any
    ) -> Generator[str, None, None]:
        """Yields the answer to a prompt, or the reply to a list of messages, piece by piece. Closing it cancels."""
        if isinstance(prompt, str | Mapping) and not tools:
            return _pieces(self._complete([prompt], options))
        return _pieces(self._chat(prompt, tools, options))

    def score(
        self, prompts: Prompt | Iterable[Prompt], choices: Sequence[str] | Sequence[Sequence[str]], **options: Any
    ) -> NDArray[np.float64]:
        """[prompts, choices]: the log-likelihood of each choice as the whole answer, with its end token.

        `choices` is one list for all prompts, or a list for each. A shorter list is filled up with -inf. One prompt
        gives [choices].
        """
        if isinstance(prompts, str | Mapping):
            return self.score([prompts], choices, **options).reshape(-1)
        prompts, listed = _listed(prompts, "prompts"), _listed(choices, "choices")
        if all(isinstance(choice, str) for choice in listed):
            listed = [listed] * len(prompts)
        if len(listed) != len(prompts):
            raise InputError(f"there are {len(prompts)} prompts, and {len(listed)} lists of choices")
        lists = [_listed(own, "a prompt's choices") for own in listed]
        scores = np.full((len(prompts), max(map(len, lists), default=0)), -np.inf)
        for labels, group in itertools.groupby(range(len(prompts)), lists.__getitem__):
            rows = list(group)
            answers = self.complete([prompts[row] for row in rows], **options, labels=labels)
            scores[rows, : len(labels)] = [list(answer["log_likelihoods"].values()) for answer in answers]
        return scores

    def predict(self, data: Data, settings: Settings | None = None, **options: Any) -> Any:
        """The rows of `data` in order, each with a "prediction", as `pawl predict` gives them.

        A frame or a series gives a new frame, with the same index. Anything else gives a list of dicts.
        """
        given = strings(words(settings, from_options(options)))

        def answered(source: Data) -> list[dict[str, Any]]:
            with as_file(source, "data") as (path, files):
                return list(self._json_call(lib.pawl_predict, encoded(path), given, files=files).wait())

        if isinstance(data, str | os.PathLike):
            path = path_of(data)
            if not os.path.exists(path) and "." not in os.path.basename(path).rstrip("."):
                raise InputError(f"there is no file {path!r:.200}; to predict for one text, put it in a list")
            return answered(path)
        rows = list(rows_of(data))
        # Messages cite a frame's rows by iloc.
        return with_answers(data, rows, answered(data if hasattr(data, "iloc") else rows) if rows else [])

    # Tables

    @overload
    def ask(self, table: Data, questions: str) -> dict[str, Any]: ...  # type: ignore[overload-overlap]
    @overload
    def ask(self, table: Data, questions: Iterable[str]) -> list[dict[str, Any]]: ...
    def ask(self, table: Data, questions: str | Iterable[str]) -> dict[str, Any] | list[dict[str, Any]]:
        """The "answer" to a question about a table, with the cells that it rests on. A list is one conversation."""
        asked = [questions] if isinstance(questions, str) else list(questions)
        if any(isinstance(question, str) and not question.strip() for question in asked):
            raise InputError("a question is empty")
        with as_file(table, "the table", write_table) as (path, files):
            results: list[dict[str, Any]] = self._json_call(
                lib.pawl_answer, encoded(path), strings(asked), len(asked), files=files
            ).wait()
        return results[0] if isinstance(questions, str) else results

    # Tokens and arrays

    def tokenize(self, text: str, add_special_tokens: bool | None = None) -> list[int]:
        """The ids that the model reads for a prompt, or with `add_special_tokens` those of transformers' encode()."""
        ids, count = c_void_p(), c_size_t()
        with self._handle.held() as model:
            if add_special_tokens is None:
                lib.pawl_tokenize(model, encoded(text), byref(ids), byref(count))
            else:
                lib.pawl_encode(model, encoded(text), bool(add_special_tokens), byref(ids), byref(count))
        return list(_array(ids, (count.value,), np.int32).tolist())

    def detokenize(self, ids: Iterable[int]) -> str:
        """The text that ids spell, without special tokens but for T5's sentinels."""
        array, text = _ids(ids), c_void_p()
        with self._handle.held() as model:
            lib.pawl_detokenize(model, array.ctypes.data, len(array), byref(text))
        return taken(text.value)

    def embed(self, texts: str | Iterable[Tokens], pooling: Literal["mean", "last"] = "mean") -> Floats:
        """[texts, width]: the mean of each text's hidden_states(), or the last of them. One text gives [width]."""
        if isinstance(texts, str):
            return self.embed([texts], pooling).reshape(-1)
        if pooling not in ("mean", "last"):
            raise InputError(f'pooling is "mean" or "last", not {pooling!r}')
        listed = _examples(texts, "texts")
        pooled: Floats = np.empty((len(listed), self.width), np.float32)
        for first in range(0, len(listed), TEXTS_EMBEDDED_AT_ONCE):
            for row, states in enumerate(self.hidden_states(listed[first : first + TEXTS_EMBEDDED_AT_ONCE]), first):
                pooled[row] = states.mean(axis=0) if pooling == "mean" else states[-1]
        return pooled

    def hidden_states(self, prompts: Iterable[Tokens], targets: Iterable[Tokens] | None = None) -> list[Floats]:
        """[tokens, width] for each prompt: the last_hidden_state of the encoder, or of a decoder-only model.

        Here and in logits() and log_likelihoods(), an example is a text or its ids, and goes through no template. With
        `targets`, there is a row for each of their tokens instead, from the position that predicts it.
        """
        return self._infer(_ffi.STATES, prompts, targets)

    def logits(self, prompts: Iterable[Tokens], targets: Iterable[Tokens] | None = None) -> list[Floats]:
        """[tokens, vocabulary] for each example. An encoder-decoder needs `targets`, which are its labels."""
        return self._infer(_ffi.LOGITS, prompts, targets)

    def log_likelihoods(
        self, prompts: Iterable[Tokens], targets: Iterable[Tokens]
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The log-likelihood of each target after its prompt, and whether greedy decoding would write it."""
        scores = self._infer(_ffi.SCORES, prompts, targets)
        sums = np.array([rows[:, 0].sum(dtype=np.float64) for rows in scores], np.float64)
        return sums, np.array([rows[:, 1].all() for rows in scores], np.bool_)

    @property
    def weights(self) -> Weights:
        return Weights(self._handle)

    def _call(self, work: Callable[[c_void_p, Any], Any], files: Sequence[Written] = ()) -> Call[Any]:
        def with_model(listener: Any) -> Any:
            with self._handle.held() as model:
                return work(model, listener)

        return Call(with_model, Wording(files, takes_options=True))

    def _json_call(self, function: Any, *arguments: object, files: Sequence[Written] = ()) -> Call[Any]:
        return self._call(lambda model, listener: json_of(function, model, *arguments, listener, None), files)

    def _complete(self, prompts: Any, options: Mapping[str, Any]) -> Call[Any]:
        listed = _listed(prompts, "prompts")
        if listed and all(isinstance(prompt, Mapping) and prompt.keys() == {"role", "content"} for prompt in listed):
            raise InputError('these are the messages of one conversation; give them to chat(), or as {"messages": ...}')
        lines = [json_line(prompt) for prompt in listed]
        settings = words(from_options(options), {"generate.input": "jsonl"})
        return self._json_call(lib.pawl_complete, strings(lines), len(lines), strings(settings))

    def _chat(self, messages: Any, tools: Sequence[Row] | None, options: Mapping[str, Any]) -> Call[Any]:
        turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else _listed(messages, "messages")
        conversation = json_line({"messages": turns} | ({"tools": tools} if tools else {}))
        return self._json_call(lib.pawl_chat, encoded(conversation), strings(words(from_options(options))))

    def _sequences(self, examples: list[Tokens], add_special_tokens: bool | None) -> Any:
        each = [_ids(self.tokenize(one, add_special_tokens) if isinstance(one, str) else one) for one in examples]
        lengths, ids = _ids(map(len, each)), np.concatenate(each)
        sequences = _ffi.Sequences(lengths.ctypes.data, ids.ctypes.data)
        sequences.arrays = lengths, ids
        return sequences

    def _infer(self, output: int, prompts: Iterable[Tokens], targets: Iterable[Tokens] | None) -> list[Floats]:
        prompts = _examples(prompts, "prompts")
        targets = None if targets is None else _examples(targets, "targets")
        if targets is not None and len(targets) != len(prompts):
            raise InputError(f"there are {len(prompts)} prompts, and {len(targets)} targets")
        if not prompts:
            return []
        sources = self._sequences(prompts, None)
        # An encoder-decoder's labels end with the end token, while a decoder-only model's just continue the prompt.
        labels = self._sequences(targets, bool(self.config.get("is_encoder_decoder"))) if targets else None
        ends = (labels or sources).arrays[0].cumsum()

        def work(model: c_void_p, listener: Any) -> Floats:
            values, width = c_void_p(), c_size_t()
            examples = byref(sources), labels and byref(labels), len(ends)
            lib.pawl_infer(model, *examples, output, listener, None, byref(values), byref(width))
            return _array(values, (int(ends[-1]), width.value), np.float32)

        return list(np.split(self._call(work).wait(), ends[:-1]))


def load(name: Path, settings: Settings | None = None, **overrides: Any) -> Model:
    """Opens a run, a model folder or a hub id. It takes device, precision, threads, dtype, model.* and lora.base."""
    path = path_of(name)
    arguments = encoded(path), strings(words(flattened(settings, overrides)))

    def work(listener: Any) -> Handle:
        pointer = c_void_p()
        lib.pawl_model_load(*arguments, listener, None, byref(pointer))
        return Handle(pointer, lib.pawl_model_close)

    return Model(path, Call(work).wait())
