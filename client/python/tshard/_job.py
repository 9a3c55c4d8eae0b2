"""A job in flight: waiting for it, cancelling it, and reading its results."""

import math
import struct
import time
from ctypes import byref, c_void_p
from typing import Any, NoReturn, Self

from tshard import _library as library
from tshard._connection import Connection
from tshard._errors import PENDING, Error, PendingError
from tshard._info import JobInfo, ResultInfo, describe, layout
from tshard._values import Allocator

# A short job is waited for in C, which is quickest but keeps other threads from the client.
SHORT_WAIT_MS = 2

_job_at = layout(JobInfo).from_address
_result_at = layout(ResultInfo).from_address
_UNREAD = object()


class Job:
    """A job from Program.submit(). It runs on if it is dropped; closing its client cancels it."""

    __slots__ = ("_allocate", "_connection", "_handle", "_private", "_reported", "_value")

    def __init__(self, connection: Connection, allocate: Allocator, private: bool = False) -> None:
        """A private job is wanted only for its value, and is freed as soon as that is read."""
        self._handle = c_void_p()
        self._private = private
        self._connection = connection
        self._allocate = allocate
        self._reported = False
        self._value: Any = _UNREAD

    def __del__(self) -> None:
        if self._handle:
            self._connection.drop(self._handle, self._reported)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        """An exception that leaves the block cancels the job."""
        if failure:
            self.cancel()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a job cannot be copied or pickled")

    def wait(self, timeout: float | None = None) -> Any:
        """Gives None, the one result, or a tuple of several; or raises the job's error.

        After `timeout` seconds it raises PendingError, and the job goes on. Ctrl-C cancels the job.
        """
        if self._value is not _UNREAD:
            return self._value
        connection = self._connection
        try:
            deadline = math.inf if timeout is None else time.monotonic() + timeout
            patience = 0 if timeout == 0 else SHORT_WAIT_MS
            while True:
                with connection.turn():
                    connection.require_open()
                    status = library.wait(self._handle, patience)
                    if status != PENDING:
                        return self._take(status)
                    connection.check(0)
                if not connection.sleep_until_ended(self._handle, deadline):
                    raise PendingError(f"the job has not ended after {timeout} s")
        except Error:
            raise
        except BaseException:
            self.cancel()
            raise

    def done(self) -> bool:
        """Says whether the job has ended in any way, and does not wait."""
        return self._value is not _UNREAD or self._connection.has_ended(self._handle)

    def cancel(self) -> None:
        """Asks the daemon to cancel it. It may yet succeed: wait() tells."""
        if self._handle:
            with self._connection.turn():
                if self._connection.handle:
                    self._connection.check(library.cancel(self._handle))

    def info(self) -> JobInfo:
        """Describes how the job ended, or else how far it has come."""
        connection = self._connection
        with connection.turn():
            connection.require_open()
            if outcome := library.job_outcome(self._handle):
                return describe(JobInfo, outcome)
            return connection.ask(JobInfo, library.job_progress, self._handle)

    def _take(self, status: int) -> Any:
        self._reported = True
        self._connection.check(status)
        if self._value is _UNREAD:
            self._value = self._read()
            if self._private:
                handle, self._handle.value = self._handle.value, None
                library.job_free(handle)
            else:
                library.release(self._handle)
        return self._value

    def _read(self) -> Any:
        outcome = _job_at(library.job_outcome(self._handle))
        count = outcome.results_count
        if not count and not outcome.results_gone:
            return None
        if count == 1:  # the common case, which is quicker without the lists
            result = _result_at(outcome.results[0])
            value, address, finish = self._allocate(result.dtype, result.shape[: result.dims])
            status = library.read(self._handle, 0, address, result.bytes, library.FOREVER)
            self._connection.check(status)
            return finish(value) if finish else value
        rooms, addresses, sizes = [], [], []
        for address in outcome.results[:count]:
            result = _result_at(address)
            room = self._allocate(result.dtype, result.shape[: result.dims])
            rooms.append(room)
            addresses.append(room[1])
            sizes.append(result.bytes)
        packed = struct.pack(f"{count}P", *addresses), struct.pack(f"{count}N", *sizes)
        self._connection.check(library.read_all(self._handle, count, *packed, library.FOREVER))
        return tuple(finish(value) if finish else value for value, _, finish in rooms)

    def _start(self, call: Any, *arguments: Any) -> None:
        """The caller holds the turn. C writes the handle into the job, so no exception loses it."""
        self._connection.check(call(*arguments, byref(self._handle)))
