"""Where pawl's messages and progress go: the logger "pawl", and a bar in a terminal or a notebook."""

import html
import logging
import shutil
import sys
import threading
import time
from typing import Any

from ._ffi import Kind

FIRST_DRAWN_SECONDS, REDRAWN_SECONDS = 0.5, 0.1
CELLS = 20
ERASE_LINE = "\r\033[K"

_terminal_has_bar = threading.Event()


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _erase_bar() -> None:
    if _terminal_has_bar.is_set():
        _terminal_has_bar.clear()
        print(ERASE_LINE, end="", file=sys.stderr, flush=True)


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        stream = sys.stdout if in_notebook() and not is_warning else sys.stderr  # a notebook shows stderr in red
        try:
            _erase_bar()
            print(f"pawl: {'warning: ' if is_warning else ''}{self.format(record)}", file=stream, flush=True)
        except (OSError, ValueError):  # a closed pipe must not end a run
            self.handleError(record)


logger = logging.getLogger("pawl")
logger.addHandler(_Printer())
logger.setLevel(logger.level or logging.INFO)
logger.propagate = False


def log(kind: int, text: str) -> None:
    """Passes over the events that are not messages."""
    if kind in (Kind.NOTE, Kind.WARNING, Kind.LOG):
        logger.log(logging.WARNING if kind == Kind.WARNING else logging.INFO, "%s", text)


class ProgressBar:
    """One for a call, whose stages take turns in it. A quick call shows none."""

    def __init__(self) -> None:
        self._due = time.monotonic() + FIRST_DRAWN_SECONDS
        self._display: Any = None

    def update(self, text: str, done: int, total: int) -> None:
        if time.monotonic() < self._due or 0 < total <= done or not logger.isEnabledFor(logging.INFO):
            return
        self._due = time.monotonic() + REDRAWN_SECONDS
        if in_notebook():
            amount = f' value="{done}" max="{total}"' if total else ""
            self._show_html(f"<progress{amount}></progress> {html.escape(text)}")
        elif sys.stderr and sys.stderr.isatty():
            line = f"[{'#' * (CELLS * done // total):{CELLS}}] {100 * done // total:3}%  {text}" if total else text
            _terminal_has_bar.set()
            print(ERASE_LINE + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        _erase_bar()
        if self._display:
            self._show_html("")

    def _show_html(self, markup: str) -> None:
        from IPython.display import HTML, display

        if self._display:
            self._display.update(HTML(markup))
        else:
            self._display = display(HTML(markup), display_id=True)
