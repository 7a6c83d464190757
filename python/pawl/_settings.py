"""From a dict of settings to the command's key=value words."""

import json
import os
from collections.abc import Mapping
from typing import Any

Path = str | os.PathLike[str]
Settings = Mapping[str, Any]

# A group that is given one value, as in model="gpt2", stands for its main key.
MAIN_KEYS = {"model": "model.name", "data": "data.train"}
# What the hub's datasets call their validation split.
VALIDATION_SPLITS = ("validation", "valid", "dev")

# A keyword argument of a model's method is a key of the group generate, but for these and for whole keys.
OTHER_OPTIONS = {"labels": "data.labels", "source_column": "data.source_column"}
OTHER_OPTIONS |= {key: key for key in ("seed", "device", "dtype", "precision", "threads")}


def _splits(datasets: Mapping[str, Any]) -> dict[str, Any]:
    """Of a datasets.DatasetDict. Its test split is left alone."""
    if "train" not in datasets:
        raise TypeError(f"the data has the splits {list(datasets)}, and none is 'train'; give one of them")
    held_out = [datasets[name] for name in VALIDATION_SPLITS if name in datasets]
    return {"train": datasets["train"]} | ({"valid": held_out[0]} if held_out else {})


def flattened(*layers: Settings | None) -> dict[str, Any]:
    """{"optim": {"name": ...}} becomes {"optim.name": ...}. Later layers win, and None leaves a key at its default."""
    flat: dict[str, Any] = {}
    for layer in layers:
        if not isinstance(layer, Mapping | None):
            raise TypeError(f"settings are a dict, not {type(layer).__name__}")
        for key, value in (layer or {}).items():
            if key in ("data", "data.train") and type(value).__name__.endswith("DatasetDict"):
                key, value = "data", _splits(value)
            if isinstance(value, Mapping) and "." not in key:
                flat |= {f"{key}.{member}": item for member, item in value.items()}
            else:
                flat[MAIN_KEYS.get(key, key)] = value
    return {key: value for key, value in flat.items() if value is not None}


def words(*layers: Settings | None) -> list[str]:
    def word(key: str, value: Any) -> str:
        def plain(item: Any) -> Any:
            if isinstance(item, os.PathLike):
                return os.fspath(item)
            if hasattr(item, "tolist"):
                return item.tolist()
            raise TypeError(f"{key} takes text, a number, a path or a list of those, not a {type(item).__name__}")

        is_text = isinstance(value, str | os.PathLike)
        return f"{key}={os.fspath(value) if is_text else json.dumps(value, ensure_ascii=False, default=plain)}"

    return [word(key, value) for key, value in flattened(*layers).items()]


def path_of(value: Path) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"this takes a run, a folder or a hub id, not a {type(value).__name__}")
    return os.path.expanduser(value)


def from_options(options: Mapping[str, Any]) -> dict[str, Any]:
    def key(name: str) -> str:
        return name if "." in name else OTHER_OPTIONS.get(name, f"generate.{name}")

    return {key(name): value for name, value in options.items()}


def option_name(key: str) -> str:
    """The inverse of from_options()."""
    return next((name for name, other in OTHER_OPTIONS.items() if other == key), key.removeprefix("generate."))
