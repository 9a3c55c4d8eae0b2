"""The C client, made safe for Python's threads, signal handlers, collector and forks.

Every use of the client or of a handle of its is inside `with connection.turn()`, followed by
`require_open()`. A long wait takes no turn while it sleeps, so other threads can submit or cancel.
"""

import contextlib
import os
import select
import threading
import time
import warnings
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterator
from ctypes import byref, c_void_p
from typing import Any

from tshard import _library as library
from tshard._errors import BY_STATUS, CancelledError, Error, InvalidError
from tshard._info import Info, JobInfo, describe

CACHED_PROGRAMS = 256
# Python runs a signal's handler only on the main thread, which the signal need not have woken.
NAP_SECONDS = 0.1


def _watch_signals(raised: list[BaseException]) -> Iterator[bool]:
    """The progress callback: running any Python runs the handlers of signals that have arrived.

    ctypes discards what a callback raises, and a function would run them before reaching its
    `try`. A generator resumes inside it.
    """
    while True:
        try:
            while True:
                yield not raised
        except GeneratorExit:
            return
        except BaseException as exception:
            raised.append(exception)


class Connection:
    def __init__(self, **options: Any) -> None:
        self.handle = c_void_p()
        self._lock: Any = threading.RLock()
        self._why_closed = "the client is closed"
        self._raised: list[BaseException] = []
        self._programs: OrderedDict[str, c_void_p] = OrderedDict()
        self._dropped: deque[tuple[c_void_p, bool]] = deque()
        self._sleepers: set[int] = set()
        watcher = _watch_signals(self._raised)
        next(watcher)
        self._progress = library.Progress(watcher.__next__)
        _connections.add(self)
        settings = library.ConnectOptions.pointer(progress=self._progress, **options)
        # No thread uses a connection that is collected, but at exit a daemon thread still may.
        weakref.finalize(self, library.close, self.handle).atexit = False
        self.check(library.connect(settings, byref(self.handle)))

    def turn(self) -> Any:
        if self._lock._is_owned():
            raise InvalidError("a signal handler cannot use the client whose call it interrupted")
        return self._lock

    def require_open(self) -> None:
        if not self.handle:
            raise InvalidError(self._why_closed)
        if self._dropped:
            self._sweep()

    def check(self, status: int) -> None:
        if self._raised:
            exception = self._raised[-1]
            self._raised.clear()
            raise exception
        if status:
            raise BY_STATUS.get(status, Error)(library.message().decode(errors="replace"))

    def ask(self, info: type[Info], call: Any, *arguments: Any) -> Info:
        """Makes a call whose last argument is the place for a description."""
        description = c_void_p()
        try:
            self.check(call(*arguments, byref(description)))
            return describe(info, description.value or 0)
        finally:
            library.free(description)

    def close(self) -> None:
        with self.turn():
            handle, self.handle.value = self.handle.value, None
            library.close(handle)

    def disown(self) -> None:
        """Forgets the client in a forked child, where closing it would use the parent's sockets."""
        self.handle.value = None
        self._lock = threading.RLock()
        self._why_closed = "a client cannot be used after a fork; connect again in the child"

    def program(self, text: str) -> c_void_p:
        """Finds or prepares a program. Its handle is valid only during this turn."""
        handle = self._programs.get(text)
        if handle is not None:
            self._programs.move_to_end(text)
            return handle
        handle = c_void_p()
        self.check(library.prepare(self.handle, library.text(text), byref(handle)))
        self._programs[text] = handle
        if len(self._programs) > CACHED_PROGRAMS:
            library.program_free(self._programs.popitem(last=False)[1])
        return handle

    def drop(self, job: c_void_p, reported: bool) -> None:
        """Takes over a collected job, and lets it run on. Any thread may call it, at any point."""
        self._dropped.append((job, reported))

    def _sweep(self) -> None:
        for _ in range(len(self._dropped)):
            job, reported = self._dropped.popleft()
            outcome = library.job_outcome(job)
            if not outcome:
                self._dropped.append((job, reported))
                continue
            info = None if reported else describe(JobInfo, outcome)
            library.job_free(job)
            if info and info.status and BY_STATUS.get(info.status) is not CancelledError:
                warning = f"a tshard job that nothing waited for failed: {info.message}"
                warnings.warn(warning, RuntimeWarning, stacklevel=1)

    def has_ended(self, job: c_void_p) -> bool:
        """Takes in all news. That quiets the descriptor, so it wakes the threads asleep on it."""
        with self.turn():
            self.require_open()
            while library.wait_any(self.handle, 0, byref(c_void_p())) == 0:
                for bell in self._sleepers:
                    os.eventfd_write(bell, 1)
            return bool(library.job_outcome(job))

    def sleep_until_ended(self, job: c_void_p, deadline: float) -> bool:
        """Returns False if the deadline, by time.monotonic(), comes first."""
        bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        try:
            poller = select.poll()
            poller.register(bell, select.POLLIN)
            with self.turn():
                self.require_open()
                poller.register(library.descriptor(self.handle), select.POLLIN)
                self._sleepers.add(bell)
            while not self.has_ended(job):
                left = deadline - time.monotonic()
                if left <= 0:
                    return False
                poller.poll(min(left, NAP_SECONDS) * 1000)
                with contextlib.suppress(BlockingIOError):
                    os.eventfd_read(bell)
            return True
        finally:
            with self.turn():
                self._sleepers.discard(bell)
            os.close(bell)


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _disown_all() -> None:
    for connection in _connections:
        connection.disown()


os.register_at_fork(after_in_child=_disown_all)
