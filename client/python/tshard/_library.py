"""libtshard's calls and option structures, as tshard.h has them, and their arguments' checks.

ctypes would cut a string at a NUL and wrap a number that is too big, so none reaches it unchecked.
"""

import ctypes
import math
import operator
import os
from collections.abc import Iterable
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any, ClassVar, SupportsIndex

from tshard._errors import InvalidError

FOREVER = -1
WHOLE = -1
LONGEST_MS = 2**53

NAMED_PATH = os.environ.get("TSHARD_LIBRARY")
PATH = Path(NAMED_PATH or Path(__file__).with_name("libtshard.so")).absolute()
try:
    _releasing = ctypes.CDLL(str(PATH))
except OSError as error:
    raise ImportError(
        f"cannot load libtshard: {error}. It needs libzmq5, libprotobuf-c1 and libjansson4. "
        "To use a build tree, set TSHARD_LIBRARY to its lib/libtshard.so"
    ) from error
_holding = ctypes.PyDLL(str(PATH))


def _declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[f"tshard_{name}"]
    function.restype, function.argtypes = result, arguments
    return function


def _waiting(name: str, *arguments: Any) -> Any:
    """A call that may wait, and so releases the GIL. It gives a status."""
    return _declare(_releasing, name, c_int, *arguments)


def _instant(name: str, result: Any, *arguments: Any) -> Any:
    """A call that keeps the GIL: beside a busy thread, winning it back takes milliseconds."""
    return _declare(_holding, name, result, *arguments)


_POINTER = c_void_p
_TENSOR = (c_int, c_size_t, c_char_p, c_void_p)  # dtype, dims, packed shape, data
_START = (c_void_p, c_void_p)  # the job's options, and the place for its handle

message = _instant("message", c_char_p)
version = _instant("version", c_char_p)
dtype_name = _instant("dtype_name", c_char_p, c_int)
element_real = _instant("element_real", c_double, c_int, c_char_p, c_size_t)
descriptor = _instant("descriptor", c_int, _POINTER)
program_free = _instant("program_free", None, _POINTER)
bind_data = _instant("bind_data", c_int, _POINTER, c_char_p, *_TENSOR)
bind_real = _instant("bind_real", c_int, _POINTER, c_char_p, c_double)
bind_integer = _instant("bind_integer", c_int, _POINTER, c_char_p, c_int64)
bind_tensor = _instant("bind_tensor", c_int, _POINTER, c_char_p, c_char_p)
place_input = _instant("place_input", c_int, _POINTER, c_char_p, c_char_p)
unbind_all = _instant("unbind_all", None, _POINTER)
job_outcome = _instant("job_outcome", c_void_p, _POINTER)
free = _instant("free", None, _POINTER)

connect = _waiting("connect", _POINTER, _POINTER)
close = _declare(_releasing, "close", None, _POINTER)
prepare = _waiting("prepare", _POINTER, c_char_p, _POINTER)
submit = _waiting("submit", _POINTER, *_START)
explain = _waiting("explain", _POINTER, *_START)
put = _waiting("put", _POINTER, c_char_p, *_TENSOR, c_char_p, *_START)
get = _waiting("get", _POINTER, _POINTER, c_int, *_START)
delete = _waiting("delete", _POINTER, _POINTER, *_START)
load = _waiting("load", _POINTER, c_char_p, _POINTER, *_START)
save = _waiting("save", _POINTER, c_char_p, _POINTER, *_START)
wait = _waiting("wait", _POINTER, c_int64)
wait_any = _waiting("wait_any", _POINTER, c_int64, _POINTER)
cancel = _waiting("cancel", _POINTER)
job_free = _declare(_releasing, "job_free", None, _POINTER)
release = _declare(_releasing, "release", None, _POINTER)
read = _waiting("read", _POINTER, c_size_t, c_void_p, c_size_t, c_int64)
read_all = _waiting("read_all", _POINTER, c_size_t, c_char_p, c_char_p, c_int64)
cluster_show = _waiting("cluster_show", _POINTER, _POINTER)
tensors = _waiting("tensors", _POINTER, _POINTER, _POINTER)
tensor_show = _waiting("tensor_show", _POINTER, c_char_p, _POINTER)
group_create = _waiting("group_create", _POINTER, c_char_p, _POINTER, _POINTER)
group_delete = _waiting("group_delete", _POINTER, c_char_p)
jobs = _waiting("jobs", _POINTER, _POINTER)
job_trace = _waiting("job_trace", _POINTER, ctypes.c_uint64, _POINTER)
job_progress = _waiting("job_progress", _POINTER, _POINTER)

# C passes the callback three arguments, which a callee is free to ignore.
Progress = ctypes.CFUNCTYPE(c_bool)


class Options(ctypes.Structure):
    _fields_: ClassVar[Any] = [("size", c_size_t)]

    @classmethod
    def pointer(cls, *values: Any, **named: Any) -> Any:
        return ctypes.byref(cls(ctypes.sizeof(cls), *values, **named))


class ConnectOptions(Options):
    _fields_ = [
        ("endpoint", c_char_p),
        ("timeout_ms", c_int64),
        ("progress", Progress),
        ("context", c_void_p),
        ("insecure", c_bool),
        ("keys", c_char_p),
        ("reconnect_ms", c_int64),
    ]


class JobOptions(Options):
    _fields_ = [
        ("group", c_char_p),
        ("ranks", POINTER(c_uint32)),
        ("rank_count", c_size_t),
        ("timeout_ms", c_int64),
        ("detach", c_bool),
        ("donate", c_bool),
        ("trace", c_bool),
        ("pass", c_char_p),
    ]


class Selection(Options):
    _fields_ = [("patterns", POINTER(c_char_p)), ("pattern_count", c_size_t), ("literal", c_bool)]


class LoadOptions(Options):
    _fields_ = [
        ("prefix", c_char_p),
        ("only", POINTER(c_char_p)),
        ("only_count", c_size_t),
        ("place_patterns", POINTER(c_char_p)),
        ("placements", POINTER(c_char_p)),
        ("place_count", c_size_t),
        ("dtype", c_char_p),
    ]


class SaveOptions(Options):
    _fields_ = [
        ("patterns", POINTER(c_char_p)),
        ("pattern_count", c_size_t),
        ("max_file_bytes", c_int64),
    ]


class GroupOptions(Options):
    _fields_ = [
        ("ranks", POINTER(c_uint32)),
        ("rank_count", c_size_t),
        ("mesh", POINTER(c_uint32)),
        ("mesh_axes", c_size_t),
    ]


def text(value: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"expected a str, not {type(value).__name__}")
    if "\0" in value:
        raise InvalidError(f"{value[:80]!r} has a NUL character")
    return value.encode(errors="surrogateescape")


def optional_text(value: str | None) -> bytes | None:
    return None if value is None else text(value)


def texts(values: Iterable[str]) -> "ctypes.Array[c_char_p]":
    encoded = [text(value) for value in values]
    return (c_char_p * len(encoded))(*encoded)


def path(value: str | os.PathLike[str]) -> bytes:
    return text(os.fsdecode(value))


def integer(value: SupportsIndex, what: str, least: int = 0, most: int = 2**31 - 1) -> int:
    number = operator.index(value)
    if not least <= number <= most:
        raise InvalidError(f"{what} is {number}; it must be from {least} to {most}")
    return number


def integers(values: Iterable[int], what: str) -> "ctypes.Array[c_uint32]":
    numbers = [integer(value, what) for value in values]
    return (c_uint32 * len(numbers))(*numbers)


def milliseconds(seconds: float | None) -> int:
    """None gives 0, which asks for the library's default."""
    if seconds is None:
        return 0
    if not seconds > 0:
        raise InvalidError(f"a time limit must be a positive number of seconds, not {seconds}")
    return math.ceil(min(seconds * 1000, LONGEST_MS))


def job_options(group: str | None, timeout: float | None, **flags: bool | bytes | None) -> Any:
    if group is None and timeout is None and not any(flags.values()):
        return None
    return JobOptions.pointer(optional_text(group), timeout_ms=milliseconds(timeout), **flags)
