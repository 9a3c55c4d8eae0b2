"""Casts, and operands of different types."""

from itertools import combinations_with_replacement

import numpy as np
from ops.operands import FLOATS, Case, M, mask, typed

# PyTorch's order of promotion, for tensors with dims.
TYPES = ("bool", "i32", "i64", "f16", "bf16", "f32", "f64")


def wider(first, second):
    return "f32" if {first, second} == {"f16", "bf16"} else max(first, second, key=TYPES.index)


def cast(input, dtype):
    """Rounding is left to the tolerance, so that it has a finite difference."""
    return input.astype(float if dtype in FLOATS else bool if dtype == "bool" else np.int64)


ANSWERS = {"cast": cast}


def cases():
    for number, (first, second) in enumerate(combinations_with_replacement(TYPES, 2)):
        text = ("x * y", "maximum(x, y)", "y + x", "where(c, y, x)")[number % 4]
        extra = {"c": mask(3, 4)} if "where" in text else {}
        yield Case(
            text, x=typed(first, 3, 4), y=typed(second, 4), gives=wider(first, second), **extra
        )
    yield Case("x * y", x=typed("bf16", 5), y=typed("f64"), gives="bf16")
    yield Case("x * y", x=typed("i32", 5), y=typed("i64"), gives="i32")
    yield Case("x * y", x=typed("i64", 5), y=typed("f16"), gives="f16")
    yield Case("x * 2", x=mask(5), gives="i64")
    yield Case("x * 0.5", x=mask(5), gives="f32")
    yield Case("lt(x, y)", x=typed("i32", 8, 1), y=typed("bf16", 6))
    for dtype in "f64", "f32", "bf16", "f16", "i64", "i32":
        yield Case(f"cast(x, {dtype})", x=M, gives=dtype)
    yield Case("cast(x, f32)", x=mask(*M), gives="f32")
