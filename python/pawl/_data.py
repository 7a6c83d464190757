"""Data that is in memory reaches the library as a file, and is then read like any other."""

import csv
import datetime
import decimal
import hashlib
import json
import math
import os
import re
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._ffi import InputError

# A path, a list of dicts or texts, a pandas frame or series, or a datasets.Dataset.
Data = str | os.PathLike[str] | Iterable[Any]

DATA_KEYS = ("data.train", "data.valid")
# Of one source in a mixture, as in {"path": "c4/en", "weight": 3}.
SOURCE_KEYS = {"path", "weight", "cap", "source_column", "template", "target_column", "target_template"}
# One ASCII word, a folder, a glob, or a name with a suffix.
PATH_LIKE = re.compile(r"[!-~]+|.*/\**|.*\S\.[a-z]\w{0,7}", re.IGNORECASE)


@dataclass(frozen=True)
class Written:
    """A file that stands for an object of the user's, and what messages call that object and its row number {}."""

    path: Path
    name: str
    row: str

    @classmethod
    def of(cls, data: object, path: Path, name: str) -> "Written":
        if path.suffix == ".csv":  # whose lines are not its rows
            return cls(path, name, name)
        return cls(path, name, f"{name}.iloc[{{}}]" if hasattr(data, "iloc") else f"{name}[{{}}]")


def is_frame(data: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame)


def is_series(data: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.Series)


def _names_a_source(item: object) -> bool:
    if isinstance(item, Mapping):
        return "path" in item and item.keys() <= SOURCE_KEYS
    if isinstance(item, str):
        return bool(PATH_LIKE.fullmatch(item)) or os.path.exists(item)
    return isinstance(item, os.PathLike)


def is_in_memory(data: object) -> bool:
    """A setting's other values are paths, lists or mixtures of paths, and amounts to hold out."""
    if isinstance(data, list | tuple):
        sample = data[:100]
        return 2 * sum(map(_names_a_source, sample)) < max(len(sample), 1)
    return isinstance(data, Iterable) and not isinstance(data, str | Mapping)


def plain(value: Any) -> Any:
    """As JSON can hold it. Whatever pandas counts as missing becomes None."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")  # the library says where text is not UTF-8
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, decimal.Decimal | datetime.timedelta | uuid.UUID) or type(value).__module__.startswith(
        "pandas"
    ):
        return str(value)
    raise InputError(f"a value of the type {type(value).__name__} is not text, a number or a list; drop its column")


def json_line(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False)


def rows_of(data: Any) -> Iterator[Mapping[str, Any]]:
    """A text by itself is the row {"text": ...}."""
    if is_frame(data):
        named = [level for level in data.index.names if level is not None and level not in data.columns]
        data = data.reset_index(level=named) if named else data
        names = [str(name) for name in data.columns]
        if len(set(names)) < len(names):
            raise InputError(f"the frame has several columns named {max(names, key=names.count)!r}")
        data = (dict(zip(names, row, strict=True)) for row in data.itertuples(index=False, name=None))
    elif isinstance(data, Mapping):
        raise InputError(f"a {type(data).__name__} is not a list of rows; give one of its splits, a frame or [row]")
    elif not isinstance(data, Iterable):
        raise TypeError(f"data is a path, a list, a frame or a dataset, not a {type(data).__name__}")
    for number, row in enumerate(data):
        if isinstance(row, str) or (not isinstance(row, Mapping | list | tuple) and plain(row) is None):
            row = {"text": row}
        if not isinstance(row, Mapping) or not row:
            raise InputError(f"row {number} is {row!r:.60}, and not a text or a dict such as {{'text': ...}}")
        yield row


def with_answers(data: Any, rows: list[Mapping[str, Any]], answered: list[dict[str, Any]]) -> Any:
    """Adds to the user's own `data`, whose `rows` they are, the columns that the library gave its copies of them."""
    is_pandas = is_frame(data) or is_series(data)
    if len(answered) != len(rows):  # some were skipped, or held several examples each
        if not is_pandas:
            return answered
        raise InputError(f"the {len(rows)} rows gave {len(answered)} predictions, which cannot share their index")
    added = []
    for row, answer in zip(rows, answered, strict=True):
        own = set(map(str, row))
        added.append({name: value for name, value in answer.items() if name not in own})
    if not is_pandas:
        return [{**row, **new} for row, new in zip(rows, added, strict=True)]
    names = {name: None for new in added for name in new}
    if is_series(data):
        data = data.to_frame("text" if data.name is None or data.name in names else data.name)
    if not rows and "prediction" not in data:
        names = {"prediction": None}
    return data.assign(**{name: [new.get(name) for new in added] for name in names})


def write_rows(data: Any, folder: Path, stem: str = "rows") -> Path:
    """As JSON Lines, in a file that is named by its contents, so that other rows never replace those of a run."""
    draft, digest = folder / f".{stem}-{uuid.uuid4().hex}", hashlib.sha256()
    try:
        with draft.open("xb") as file:
            for row in rows_of(data):
                line = f"{json_line(row)}\n".encode(errors="surrogatepass")
                digest.update(line)
                file.write(line)
            if file.tell() == 0:
                raise InputError("the data has no rows")
            file.flush()
            os.fsync(file.fileno())
        path = folder / f"{stem}-{digest.hexdigest()[:12]}.jsonl"
        return path if path.exists() else draft.rename(path)  # a new file would look changed to a run that reads it
    finally:
        draft.unlink(missing_ok=True)


def write_table(data: Any, folder: Path) -> Path:
    rows = [plain(row) for row in rows_of(data)]
    path = folder / "table.csv"
    with path.open("w", encoding="utf-8", errors="surrogatepass", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}), quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows)
    return path


@contextmanager
def as_file(
    data: Data, name: str, write: Callable[[Any, Path], Path] = write_rows
) -> Iterator[tuple[str, list[Written]]]:
    """A path as it is, and anything else as a file that lasts as long as the block."""
    if isinstance(data, str | os.PathLike):
        yield os.path.expanduser(data), []
        return
    with tempfile.TemporaryDirectory(prefix="pawl-") as folder:
        path = write(data, Path(folder))
        yield str(path), [Written.of(data, path, name)]
