"""The library words its messages for the command. This words them for Python: with the user's own objects in the place
of the files that they were written to, and with calls and dicts in the place of subcommands and key=value."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ._data import Written
from ._ffi import Error
from ._settings import option_name

GROUPS = "checkpoint|data|eval|generate|logging|lora|mesh|model|optim|plan|stop|vocab"
KEY = rf"(?:(?:{GROUPS})\.[\w.]*\w|device|dtype|out|precision|resume_from|seed|task|threads)"
PHRASES = {
    "the same command": "the same call",
    "on the command line": "in the call",
    "this command; its --help lists the keys that do": "this call",
    "a JSON string, or an object": "text, or a dict",
    "pawl train": "pawl.train()",
    "pawl eval": "pawl.evaluate()",
    "pawl convert": "pawl.convert()",
    "pawl inspect": "pawl.inspect()",
    "pawl plan": "pawl.plan()",
    "pawl report": "pawl.report()",
    "pawl ask": "ask()",
    "pawl_train()": "pawl.train()",
    "pawl_update()": "update()",
    "pawl_backward()": "backward()",
    "pawl_model_save()": "model.save()",
}
# The first alternative that matches decides, so nothing within quotes, which is the user's text, is changed.
PARTS = re.compile(
    rf"""(?P<quoted>"(?:[^"\\\n]|\\.)*")
    |(?<=:\ )pawl\ (?P<subcommand>train|convert)\ (?P<words>.*)
    |(?P<phrase>\b(?:{"|".join(map(re.escape, PHRASES))})(?!\w))
    |(?P<function>\bpawl_\w+\(\))
    |(?P<help>--help\ lists\ the\ keys)
    |'(?P<template>{KEY}=[^'\n]*)'
    |(?<![\w./-])(?P<setting>(?:data|generate)\.\w*template=[^;\n]*\}}|{KEY}=(?:\S*[^\s,;:.)])?)
    |(?<![\w./-])(?P<key>{KEY})(?![\w/])""",
    re.VERBOSE,
)


def _literal(text: str) -> str:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), int | float):
            return text if type(value) is not bool else str(value)
    return json.dumps(text, ensure_ascii=False) if text else "..."


def _as_dict(settings: Sequence[str]) -> str:
    members = (setting.partition("=") for setting in settings)
    return "{" + ", ".join(f'"{key}": {_literal(value)}' for key, _, value in members) + "}"


def _as_call(function: str, words: str) -> str:
    operands, *settings = re.split(rf"(?:^| )(?={KEY}=)", words)
    arguments = [_literal(operand) for operand in operands.rsplit(" ", 1) if operand]
    return f"pawl.{function}({', '.join([*arguments, _as_dict(settings)] if settings else arguments)})"


@dataclass(frozen=True)
class Wording:
    files: Sequence[Written] = ()
    takes_options: bool = False  # as a model's methods do, for which generate.top_k is top_k

    def __call__(self, message: str) -> str:
        for file in self.files:
            message = self._with_object(file, message)
        return PARTS.sub(self._reworded, message)

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            error.args = (self(str(error)),)
            raise

    def result(self, value: Any) -> Any:
        """A command's JSON, whose keys and values may be the files' paths."""
        if isinstance(value, dict):
            return {self.result(key): self.result(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.result(item) for item in value]
        for file in self.files:
            if isinstance(value, str) and file.path.name in value:
                value = self._with_object(file, value)
        return value

    def _with_object(self, file: Written, message: str) -> str:
        spellings = "|".join(re.escape(path) for path in (os.path.abspath(file.path), str(file.path), file.path.name))
        lone_line = r"|(?<=reads )line (\d+)" if len(self.files) == 1 else ""

        def cited(match: re.Match[str]) -> str:
            line = match[match.lastindex] if match.lastindex else None
            return file.row.format(int(line) - 1) if line else file.name

        reworded = re.sub(rf"(?:{spellings})(?:, line (\d+))?{lone_line}", cited, message)
        return message if reworded == message else reworded.replace("repair the file", "repair it")

    def _name(self, key: str) -> str:
        return option_name(key) if self.takes_options else key

    def _reworded(self, match: re.Match[str]) -> str:
        if match["subcommand"]:
            return _as_call(match["subcommand"], match["words"])
        if match["help"]:
            nearest = re.search(rf"the nearest is ({KEY})\)", match.string)
            if nearest and "." in self._name(nearest[1]):
                return f"a key with a dot goes in a dict, as in {_as_dict([nearest[1]])}"
            return "the manual's page of settings lists the keys"
        if setting := match["template"] or match["setting"]:
            key, _, value = setting.partition("=")
            return _as_dict([setting]) if "." in self._name(key) else f"{self._name(key)}={_literal(value)}"
        if match["function"]:
            return "this call"
        return self._name(match["key"]) if match["key"] else PHRASES.get(match[0], match[0])
