"""The subcommands that need no loaded model."""

import html
import json
import os
import pathlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from ._calls import Call, json_of
from ._data import DATA_KEYS, Data, as_file, is_in_memory, write_rows
from ._ffi import InputError, Kind, encoded, lib, strings
from ._settings import Path, Settings, flattened, words

Callback = Callable[[dict[str, Any]], object]


def _command(name: str, operands: Iterable[Path], settings: Iterable[Path]) -> Call[dict[str, Any]]:
    arguments = encoded(name), strings(map(os.path.expanduser, operands)), strings(settings)
    return Call(lambda listener: json_of(lib.pawl_run, *arguments, listener, None))


def _file_and_keys(settings: Settings | Path | None, overrides: Settings) -> tuple[list[str], dict[str, Any]]:
    if isinstance(settings, str | os.PathLike):
        return [os.path.expanduser(settings)], flattened(overrides)
    return [], flattened(settings, overrides)


def _run_once(name: str, operands: list[Path], settings: Settings | Path | None, overrides: Settings) -> dict[str, Any]:
    file, keys = _file_and_keys(settings, overrides)
    with ExitStack() as files:
        for key in DATA_KEYS:
            if is_in_memory(keys.get(key)):
                keys[key] = files.enter_context(as_file(keys[key]))
        return _command(name, operands, [*file, *words(keys)]).wait()


@contextmanager
def _data_kept_with_run(keys: dict[str, Any], has_begun: Callable[[], bool]) -> Iterator[None]:
    """Replaces data in memory with files in the run's folder. A run that is refused leaves none behind."""
    folder = pathlib.Path(keys.get("out", "runs")).expanduser() / "pawl-data"
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
    new_files: list[pathlib.Path] = []
    try:
        for key in DATA_KEYS:
            if is_in_memory(keys.get(key)):
                folder.mkdir(parents=True, exist_ok=True)
                earlier = set(folder.iterdir())
                keys[key] = write_rows(keys[key], folder, key.removeprefix("data."))
                new_files += {keys[key]} - earlier
        yield
    except InputError:
        for path in [] if has_begun() else new_files:
            path.unlink(missing_ok=True)
        for path in new_folders:
            with suppress(OSError):
                path.rmdir()
        raise


@dataclass(frozen=True)
class Report:
    """One page that needs no network. A notebook shows it inline."""

    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        page, style = html.escape(self.html), "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


@dataclass(frozen=True)
class Run:
    """A run's folder, which stands wherever a path does. `Run(folder)` reads any run, and train() fills in the rest."""

    out: Path
    status: str | None = None  # "complete" or "stopped"
    step: int | None = None
    model_step: int | None = None  # the step that became the finished model
    metric: str | None = None
    score: float | None = None
    baseline: float | None = None  # the score before training

    def __fspath__(self) -> str:
        return os.path.expanduser(self.out)

    def metrics(self, split: str | None = None) -> list[dict[str, Any]]:
        """A row for each step and evaluation, or only for the split "train" or "eval". The run may be live."""
        if split not in (None, "train", "eval"):
            raise InputError(f'the split is "train" or "eval", not {split!r}')
        whole_lines = pathlib.Path(self, "metrics.jsonl").read_bytes().split(b"\n")[:-1]
        return [row for row in map(json.loads, whole_lines) if split in (None, row["split"])]

    def report(self) -> Report:
        return report(self)


def train(settings: Settings | Path | None = None, /, *, callback: Callback | None = None, **overrides: Any) -> Run:
    """Starts the run in `out`, or continues it, as `pawl train` does.

    `settings` is a dict or a file, and keyword arguments override it, as in `optim={"epochs": 3}`. "data.train" and
    "data.valid" may be lists of dicts, pandas frames or datasets.

    `callback` gets the row of each step and evaluation. If it returns False, the run saves and stops. It also saves
    before an exception of the callback's, or KeyboardInterrupt, is raised.
    """
    file, keys = _file_and_keys(settings, overrides)
    if keys.get("eval_only") or keys.get("predict_only"):
        raise InputError("eval_only and predict_only make no run; pawl.evaluate() scores a model")
    row = None
    with _data_kept_with_run(keys, has_begun=lambda: row is not None):
        call = _command("train", [], [*file, *words(keys)])
        with closing(call.events()) as events:
            for event in events:
                if event.kind in (Kind.STEP, Kind.EVALUATION):
                    row = json.loads(event.text)
                    if callback and callback(row) is False:
                        call.stop()
        outcome = call.result()
    return Run(**{name: outcome[name] for name in Run.__dataclass_fields__ if name in outcome})


def evaluate(
    model: Path, data: Data | None = None, settings: Settings | None = None, **overrides: Any
) -> dict[str, Any]:
    """The loss and scores of a model on `data`, or of a run on its own validation data, as `pawl eval` gives them."""
    return _run_once("eval", [model], flattened(settings, overrides), {} if data is None else {"data.valid": data})


def convert(source: Path, destination: Path, settings: Settings | None = None, **overrides: Any) -> dict[str, Any]:
    """Writes any checkpoint as a transformers folder or a GGUF file, as `pawl convert` does."""
    return _run_once("convert", [source, destination], settings, overrides)


def inspect(subject: Data, settings: Settings | None = None, **overrides: Any) -> dict[str, Any]:
    """Describes a run, a checkpoint, a model or data, as `pawl inspect` does. It raises InputError at any damage."""
    with as_file(subject) as path:
        return _run_once("inspect", [path], settings, overrides)


def plan(settings: Settings | Path | None = None, /, **overrides: Any) -> dict[str, Any]:
    """Estimates a run's memory and time without starting it, as `pawl plan` does. "fits" says whether it would fit."""
    return _run_once("plan", [], settings, overrides)


def report(*runs: Path) -> Report:
    """The page that `pawl report` writes, which compares the runs' curves, settings, predictions and timing."""
    return Report(_run_once("report", list(runs), None, {})["html"])
