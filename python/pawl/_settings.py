"""From a dict of settings to the command's key=value words."""

import json
import os
from collections.abc import Mapping
from typing import Any

Path = str | os.PathLike[str]
Settings = Mapping[str, Any]

# A keyword argument of a model's method is a key of the group generate, but for these and for whole keys.
OTHER_OPTIONS = {"seed": "seed", "labels": "data.labels", "source_column": "data.source_column"}


def flattened(*layers: Settings | None) -> dict[str, Any]:
    """{"optim": {"name": ...}} becomes {"optim.name": ...}. Later layers win, and None leaves a key at its default."""
    flat: dict[str, Any] = {}
    for layer in layers:
        if not isinstance(layer, Mapping | None):
            raise TypeError(f"settings are a dict, not {type(layer).__name__}")
        for key, value in (layer or {}).items():
            is_group = isinstance(value, Mapping) and "." not in key
            flat |= {f"{key}.{member}": item for member, item in value.items()} if is_group else {key: value}
    return {key: value for key, value in flat.items() if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a setting is text, a number, a path or a list of those, not {type(value).__name__}")


def words(*layers: Settings | None) -> list[str]:
    def spelt(value: Any) -> str:
        if isinstance(value, str | os.PathLike):
            return str(os.fspath(value))
        return json.dumps(value, ensure_ascii=False, default=_plain)

    return [f"{key}={spelt(value)}" for key, value in flattened(*layers).items()]


def from_options(options: Mapping[str, Any]) -> dict[str, Any]:
    def key(name: str) -> str:
        return name if "." in name else OTHER_OPTIONS.get(name, f"generate.{name}")

    return {key(name): value for name, value in options.items()}
