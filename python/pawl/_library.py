"""Finds the shared library."""

import os
import sys
from pathlib import Path

NAME = "libpawl.dylib" if sys.platform == "darwin" else "libpawl.so"


def library_path() -> Path:
    """The one that PAWL_LIBRARY names, or else the one that pip installed, or else the one built in this checkout."""
    if named := os.environ.get("PAWL_LIBRARY"):
        return Path(named)
    installed = [Path(folder, "lib", NAME) for folder in sys.modules["pawl"].__path__]  # an editable install has two
    for path in [*installed, Path(__file__).resolve().parents[2] / "build" / NAME]:
        if path.is_file():
            return path
    raise ImportError(f"{NAME} is not in {installed[0].parent}; install pawl with pip, or set PAWL_LIBRARY")
