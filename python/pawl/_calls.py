"""Runs a long call of the library, so that Ctrl-C and generators work as they do in Python.

The call is made on another thread, whose listener only queues the events. The caller's thread takes them from the
queue, so messages, callbacks and KeyboardInterrupt all happen there, and no exception has to cross C.
"""

import atexit
import json
import queue
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from ctypes import byref, c_void_p
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from . import _console
from ._ffi import Cancelled, Kind, Listener, decoded, taken
from ._wording import Wording

Result = TypeVar("Result")

# Where a blocked wait cannot be interrupted, as under _thread.interrupt_main(), Ctrl-C is noticed this late.
POLL_SECONDS = 0.1
# A second Ctrl-C within this time counts as the first, since `timeout -s INT` sends two.
GRACE_SECONDS = 1.0


@dataclass
class Event:
    kind: int
    text: str
    done: int
    total: int
    handled: threading.Event = field(default_factory=threading.Event)


class Call(Generic[Result]):
    """`work` makes the call, with the listener that it is given."""

    def __init__(self, work: Callable[[Any], Result], wording: Wording | None = None) -> None:
        self._work = work
        self._wording = wording or Wording()
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._result: Result
        self._failures: list[BaseException] = []  # popped when raised, or its traceback would keep the model alive
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pawl", daemon=True)

    def stop(self) -> None:
        self._stop.set()

    def events(self) -> Generator[Event, None, None]:
        """Starts the call. Closing the generator, or any exception in it, stops the call and waits until it has."""
        with closing(_console.ProgressBar()) as bar:
            try:
                _running.add(self)
                self._thread.start()
                while event := self._next_event():
                    _console.log(event.kind, event.text)
                    if event.kind == Kind.PROGRESS:
                        bar.update(event.text, event.done, event.total)
                    yield event
                    event.handled.set()
            except BaseException:
                self.wind_up()
                raise
            _running.remove(self)
            self._thread.join()

    def wind_up(self) -> None:
        """Stops the call and waits for it. A second Ctrl-C ends the wait, and the call then ends by itself."""
        self.stop()
        if self not in _running:
            return
        _running.remove(self)
        patient_until = time.monotonic() + GRACE_SECONDS
        while self._thread.is_alive():
            try:
                time.sleep(POLL_SECONDS / 10)  # an interrupted join() would mark the thread as ended
            except KeyboardInterrupt:
                if time.monotonic() > patient_until:
                    raise
        while not self._events.empty() and (event := self._events.get()):
            _console.log(event.kind, event.text)
        if self._failures and not isinstance(error := self._failures.pop(), Cancelled):
            _console.log(Kind.WARNING, str(error))  # such as a save that failed

    def result(self) -> Result:
        """Once the events have ended."""
        if self._failures:
            raise self._failures.pop()
        return self._result

    def wait(self) -> Result:
        for _ in self.events():
            pass
        return self.result()

    def _run(self) -> None:
        try:
            with self._wording.errors():
                self._result = self._work(Listener(self._listen))
        except BaseException as error:
            self._failures.append(error)
        self._events.put(None)

    def _listen(self, _: int | None, pointer: Any) -> int:
        given = pointer.contents
        if given.kind != Kind.TICK:
            text = decoded(given.text)
            is_data = given.kind in (Kind.STEP, Kind.EVALUATION, Kind.TEXT)
            event = Event(given.kind, text if is_data else self._wording(text), given.done, given.total)
            self._events.put(event)
            if given.kind in (Kind.STEP, Kind.EVALUATION):  # so that a callback can stop the run at this very step
                while not self._stop.is_set() and not event.handled.wait(POLL_SECONDS):
                    pass
        return int(self._stop.is_set())

    def _next_event(self) -> Event | None:
        while True:
            try:
                return self._events.get(timeout=POLL_SECONDS)
            except queue.Empty:
                pass


_running: set[Call[Any]] = set()


@atexit.register
def _wind_up_all() -> None:
    """A stream that was left open must end while its thread can still call the listener."""
    for call in list(_running):
        call.wind_up()


def json_of(function: Any, *arguments: object) -> Any:
    """The result of a function whose last parameter is `char **json`."""
    text = c_void_p()
    function(*arguments, byref(text))
    return json.loads(taken(text.value))
