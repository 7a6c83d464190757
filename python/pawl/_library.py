"""Finds the shared library."""

import os
import sys
from pathlib import Path

NAME = "libpawl.dylib" if sys.platform == "darwin" else "libpawl.so"


def library_path() -> Path:
    """The one that PAWL_LIBRARY names, or else the one that was built in this checkout."""
    return Path(os.environ.get("PAWL_LIBRARY") or Path(__file__).resolve().parents[2] / "build" / NAME)
