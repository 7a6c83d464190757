"""The subcommands that need no loaded model."""

import html
import json
import os
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from ._calls import Call, json_of
from ._data import DATA_KEYS, Data, Written, as_file, is_in_memory, write_rows
from ._ffi import InputError, Kind, encoded, lib, strings
from ._settings import Path, Settings, flattened, path_of, words
from ._wording import Wording

Callback = Callable[[dict[str, Any]], object]


def _command(name: str, operands: Iterable[Path], settings: list[str], files: list[Written]) -> Call[dict[str, Any]]:
    arguments = encoded(name), strings(map(path_of, operands)), strings(settings)
    return Call(lambda listener: json_of(lib.pawl_run, *arguments, listener, None), Wording(files))


def _file_and_keys(
    first: Settings | Path | None, data: Data | None, more: Settings
) -> tuple[list[str], dict[str, Any]]:
    """Of train() and plan(), whose first argument is the settings, their file, or with data a model."""
    given = None if data is None else {"data": data}
    if isinstance(first, Mapping | None):
        return [], flattened(first, given, more)
    keys = flattened(given, more)
    if isinstance(first, str | os.PathLike):
        path = path_of(first)
        if os.path.isfile(path) or path.lower().endswith((".yaml", ".yml", ".json")):
            return [path], keys
        if "data.train" in keys and "model.name" not in keys:
            return [], {"model.name": path} | keys
    raise InputError(
        f"{first if isinstance(first, str) else 'a ' + type(first).__name__} is not a dict or a file of settings; "
        "write pawl.train(model=..., data=...) to start a run, or pawl.train(out=...) to continue one"
    )


def _run_once(
    name: str, operands: list[Path], keys: dict[str, Any], file: Iterable[str] = (), written: Iterable[Written] = ()
) -> dict[str, Any]:
    files = list(written)
    with ExitStack() as stack:
        for key in DATA_KEYS:
            if is_in_memory(keys.get(key)):
                keys[key], added = stack.enter_context(as_file(keys[key], key))
                files += added
        return dict(Wording(files).result(_command(name, operands, [*file, *words(keys)], files).wait()))


@contextmanager
def _data_kept_with_run(keys: dict[str, Any], has_begun: Callable[[], bool]) -> Iterator[list[Written]]:
    """Replaces data in memory with files in the run's folder. A run that is refused leaves none behind."""
    folder = pathlib.Path(path_of(keys.get("out", "runs")), "pawl-data")
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
    new_files: list[pathlib.Path] = []
    files = []
    try:
        for key in DATA_KEYS:
            if is_in_memory(keys.get(key)):
                folder.mkdir(parents=True, exist_ok=True)
                earlier = set(folder.iterdir())
                path = write_rows(keys[key], folder, key.removeprefix("data."))
                files.append(Written.of(keys[key], path, key))
                keys[key] = path
                new_files += {path} - earlier
        yield files
    except (InputError, TypeError):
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
    """A run's folder, which stands wherever a path does. `Run(folder)` reads any run, as it is at that moment."""

    out: Path
    status: str | None = None  # "complete", or else "stopped", whether or not it is training now
    step: int | None = None
    model_step: int | None = None  # the step that became the finished model
    metric: str | None = None
    score: float | None = None
    baseline: float | None = None  # the score before training

    def __post_init__(self) -> None:
        if self.status is None:
            with suppress(InputError):  # it may be yet to begin
                outcome = _run_once("status", [self], {})
                vars(self).update({name: outcome[name] for name in vars(self).keys() & outcome.keys() - {"out"}})

    def __fspath__(self) -> str:
        return os.path.expanduser(self.out)

    def metrics(self, split: str | None = None) -> list[dict[str, Any]]:
        """A row for each step and evaluation, or only for the split "train" or "eval". The run may be live."""
        if split not in (None, "train", "eval"):
            raise InputError(f'the split is "train" or "eval", not {split!r}')
        log = pathlib.Path(self, "metrics.jsonl")
        if not log.is_file():
            raise InputError(f"{self.out} is not a run that has begun, since it has no {log.name}")
        whole_lines = log.read_bytes().split(b"\n")[:-1]
        return [row for row in map(json.loads, whole_lines) if split in (None, row["split"])]

    def report(self, out: Path | None = None) -> Report:
        return report(self, out=out)


def train(
    settings: Settings | Path | None = None,
    /,
    data: Data | None = None,
    *,
    callback: Callback | None = None,
    **overrides: Any,
) -> Run:
    """Starts the run in `out`, or continues it, as `pawl train` does.

        pawl.train(model="google/flan-t5-small", data=frame, out="runs/mine", optim={"epochs": 3})

    `settings` is a dict or a file, and keyword arguments override it. `data`, which is "data.train", and "data.valid"
    may be paths, lists of dicts or texts, pandas frames or datasets.

    `callback` gets the row of each step and evaluation. If it returns False, the run saves and stops. It also saves
    before an exception of the callback's, or KeyboardInterrupt, is raised.
    """
    file, keys = _file_and_keys(settings, data, overrides)
    if keys.get("eval_only") or keys.get("predict_only"):
        raise InputError("eval_only and predict_only make no run; pawl.evaluate() scores a model")
    row = None
    with _data_kept_with_run(keys, has_begun=lambda: row is not None) as files:
        call = _command("train", [], [*file, *words(keys)], files)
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
    keys = flattened(settings, overrides)
    if data is None or not is_in_memory(data):
        return _run_once("eval", [model], keys | flattened({"data.valid": data}))
    with as_file(data, "data") as (path, files):
        return _run_once("eval", [model], keys | {"data.valid": path}, written=files)


def convert(source: Path, destination: Path, settings: Settings | None = None, **overrides: Any) -> dict[str, Any]:
    """Writes any checkpoint as a transformers folder or a GGUF file, as `pawl convert` does."""
    return _run_once("convert", [source, destination], flattened(settings, overrides))


def inspect(subject: Data, settings: Settings | None = None, **overrides: Any) -> dict[str, Any]:
    """Describes a run, a checkpoint, a model or data, as `pawl inspect` does. It raises InputError at any damage."""
    with as_file(subject, "data") as (path, files):
        return _run_once("inspect", [path], flattened(settings, overrides), written=files)


def plan(settings: Settings | Path | None = None, /, data: Data | None = None, **overrides: Any) -> dict[str, Any]:
    """Estimates a run's memory and time without starting it, as `pawl plan` does. "fits" says whether it would fit."""
    file, keys = _file_and_keys(settings, data, overrides)
    return _run_once("plan", [], keys, file)


def report(*runs: Path, out: Path | None = None) -> Report:
    """The page of `pawl report`, which compares the runs' curves, settings, predictions and timing. `out` saves it."""
    if out is None:
        return Report(_run_once("report", list(runs), {})["html"])
    page = _run_once("report", list(runs), {"out": path_of(out)})["page"]
    return Report(pathlib.Path(page).read_text(encoding="utf-8"))
