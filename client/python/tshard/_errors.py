"""An exception for each status of tshard.h."""


class Error(Exception):
    """The base of all that tshard raises."""


class InvalidError(Error, ValueError):
    """A wrong program, argument or file. Nothing changed."""


class NotFoundError(Error, LookupError):
    """There is no such tensor, group, job or file."""


class NoMemoryError(Error):
    """It does not fit in the agents' memory."""


class BusyError(Error):
    """A queue is full. Wait for a job in flight, and try again."""


class UnavailableError(Error):
    """A rank that is needed is down."""


class LostError(Error):
    """A shard is gone for good."""


class DeadlineError(Error, TimeoutError):
    """The job passed its deadline and stored nothing, or the daemon or a transfer was slow."""


class PendingError(Error, TimeoutError):
    """The wait's time is up, and the job goes on."""


class CancelledError(Error):
    """The job was cancelled, and stored nothing."""


class UnreachableError(Error, ConnectionError):
    """The daemon does not answer. A job that stores may have done so."""


class SystemFailureError(Error):
    """The operating system, a device or a library failed."""


class RankError(Error):
    """A rank stopped cooperating, or its device is unusable until its agent restarts."""


class DeniedError(Error, PermissionError):
    """The key or the path is not allowed."""


class ProtocolError(Error):
    """The other side is of another version, or is not tshard."""


PENDING = 100

BY_STATUS: dict[int, type[Error]] = {
    1: InvalidError,
    2: NotFoundError,
    3: NoMemoryError,
    4: BusyError,
    5: UnavailableError,
    6: LostError,
    7: DeadlineError,
    8: CancelledError,
    9: UnreachableError,
    10: SystemFailureError,
    11: RankError,
    12: RankError,
    13: DeniedError,
    14: ProtocolError,
    PENDING: PendingError,
}
