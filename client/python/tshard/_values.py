"""Arrays, tensors and numbers, on their way to the library and back.

PyTorch is imported only if results are asked for as its tensors. Whoever passes one has done so.
"""

import ctypes
import functools
import importlib
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tshard import _library as library
from tshard._errors import InvalidError

Framework = Literal["numpy", "torch"]

# These are in the order of tshard_dtype, under the names that NumPy, ml_dtypes and PyTorch share.
DTYPES = (
    *("float64", "float32", "bfloat16", "float16"),
    *("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8"),
    *("bool", "complex64"),
    *("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz"),
)
BF16 = DTYPES.index("bfloat16")
FIRST_F8 = DTYPES.index("float8_e4m3fn")


@dataclass(frozen=True)
class Placed:
    """An input, and where to send it: Placed(x, "shard(0)")."""

    value: Any
    placement: str


@functools.lru_cache(maxsize=256)
def _describe(dtype: object, shape: tuple[int, ...]) -> tuple[int, int, bytes]:
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise InvalidError(f"tshard has no type for {name}; it has {', '.join(DTYPES)}")
    return DTYPES.index(name), len(shape), struct.pack(f"{len(shape)}q", *shape)


def _address(array: Any) -> int:
    """The first way is several times quicker, but refuses read-only, empty and bf16 arrays."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError):
        return int(array.ctypes.data)


def _dense_tensor(tensor: Any, torch: Any) -> Any:
    if not tensor.is_cpu:
        raise InvalidError(f"the tensor is on {tensor.device}; call .cpu() on it")
    if tensor.layout != torch.strided:
        raise InvalidError(f"the tensor is {tensor.layout}; call .to_dense() on it")
    # Asking is much quicker than the conversions, even where they have nothing to do.
    if tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()):
        return tensor
    return tensor.resolve_conj().resolve_neg().contiguous()


def borrow(value: Any) -> tuple[object, tuple[int, int, bytes, int]]:
    """Gives the owner of the memory, and the C arguments dtype, dims, shape and data.

    It copies only what is not yet dense, row-major and little-endian.
    """
    torch = None if type(value) is np.ndarray else sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        dense = _dense_tensor(value, torch)
        address = dense.data_ptr()
    else:
        dense = np.asarray(value, order="C")
        if not dense.dtype.isnative:
            dense = dense.astype(dense.dtype.newbyteorder("="))
        address = _address(dense)
    return dense, (*_describe(dense.dtype, dense.shape), address)


def bind(program: object, name: str, value: Any, borrowed: list[object]) -> None:
    """Adds to `borrowed` what must live until the submission, which reports a failure to bind."""
    key = library.text(name)
    if isinstance(value, str):
        library.bind_tensor(program, key, library.text(value))
    elif isinstance(value, (float, np.floating)):
        library.bind_real(program, key, float(value))
    elif isinstance(value, (int, np.integer, np.bool_)):
        library.bind_integer(program, key, library.integer(int(value), name, -(2**63), 2**63 - 1))
    else:
        placed = isinstance(value, Placed)
        owner, arguments = borrow(value.value if placed else value)
        borrowed.append(owner)
        library.bind_data(program, key, *arguments)
        if placed:
            library.place_input(program, key, library.text(value.placement))


@functools.cache
def _f8_values(dtype: int) -> Any:
    codes = bytes(range(256))
    return np.array([library.element_real(dtype, codes, code) for code in codes], np.float32)


def _widen(dtype: int, bits: Any) -> Any:
    if dtype != BF16:
        return _f8_values(dtype)[bits.reshape(-1)].reshape(bits.shape)
    wide = bits.astype(np.uint32)
    wide <<= np.uint32(16)
    return wide.view(np.float32)


# Room for a result, its address, and what is left to do once it has been read.
Room = tuple[Any, int, Callable[[Any], Any] | None]


def _numpy_room(dtype: int, shape: list[int]) -> Room:
    if dtype == BF16 or dtype >= FIRST_F8:
        bits = np.empty(shape, np.uint16 if dtype == BF16 else np.uint8)
        return bits, _address(bits), functools.partial(_widen, dtype)
    array = np.empty(shape, DTYPES[dtype])
    return array, _address(array), None


@functools.cache
def _torch_empty(dtype: int) -> Callable[[list[int]], Any]:
    torch = importlib.import_module("torch")
    return functools.partial(
        torch.empty, dtype=getattr(torch, DTYPES[dtype]), device=torch.device("cpu")
    )


def _torch_room(dtype: int, shape: list[int]) -> Room:
    tensor = _torch_empty(dtype)(shape)
    return tensor, tensor.data_ptr(), None


Allocator = Callable[[int, list[int]], Room]
_ALLOCATORS: dict[str, Allocator] = {"numpy": _numpy_room, "torch": _torch_room}


def allocator(framework: Framework) -> Allocator:
    if framework not in _ALLOCATORS:
        raise InvalidError(f'the framework is "numpy" or "torch", not {framework!r}')
    return _ALLOCATORS[framework]
