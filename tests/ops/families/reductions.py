"""Reductions, and choices of the best elements."""

import numpy as np
from ops.operands import (
    CUBE,
    EMPTY,
    ROUGH,
    Case,
    M,
    constant,
    given,
    mask,
    positive,
    real,
    tied,
    whole,
)


def axes(dim):
    return tuple(dim) or None if isinstance(dim, list) else dim


def reduction_of(function):
    def reduce(input, dim=None, keepdim=False, dtype=None):
        return function(input, axis=axes(dim), keepdims=keepdim)

    return reduce


def logsumexp(input, dim, keepdim=False):
    top = np.max(input * 1.0, axes(dim), keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    total = top + np.log(np.exp(input - top).sum(axes(dim), keepdims=True))
    return total if keepdim else total.squeeze(axes(dim))


def sum_to_size(input, size):
    trailing = input.sum(tuple(range(input.ndim - len(size))))
    return trailing.sum(tuple(dim for dim, one in enumerate(size) if one == 1), keepdims=True)


def topk(input, k, dim=-1, largest=True, sorted=True):
    nan, number = np.isnan(input), np.where(np.isnan(input), 0, input)
    keys = (-number, ~nan) if largest else (number, nan)
    order = np.take(np.lexsort(keys, axis=dim), np.arange(k), dim)
    return np.take_along_axis(input, order, dim), order


ANSWERS = {
    "logsumexp": logsumexp,
    "sum_to_size": sum_to_size,
    "topk": topk,
    **{name: reduction_of(getattr(np, name)) for name in ("sum", "mean", "amax", "amin", "prod")},
    **{name: reduction_of(getattr(np, name)) for name in ("argmax", "argmin")},
    **{"avg": reduction_of(np.mean), "max": reduction_of(np.max), "min": reduction_of(np.min)},
}


def cases():
    for op in "sum", "mean", "amax", "amin", "logsumexp":
        yield Case(f"{op}(x, 0)", x=M)
        yield Case(f"{op}(x, dim=-1, keepdim=true)", x=M)
        yield Case(f"{op}(x, [0, 2])", x=CUBE)
        yield Case(f"{op}(x, 1)", x=ROUGH)
        yield Case(f"{op}(x, 1)", x=EMPTY)
    for op in "sum", "mean", "amax", "amin", "argmax", "argmin":
        yield Case(f"{op}(x)", x=CUBE)
        yield Case(f"{op}(x)", x=())
    for op in "sum", "mean", "logsumexp":
        yield Case(f"{op}(x, 0)", x=EMPTY)
    for op in "amax", "amin", "argmax", "argmin":
        yield Case(f"{op}(x, 0)", x=EMPTY, refused=op)
        yield Case(f"{op}(x, 1)", x=tied(*M))
        yield Case(f"{op}(x, 0)", x=given([[2**62, -3], [2**62 + 1, -2], [2**62, -4]], "i64"))
    for op in "argmax", "argmin":
        yield Case(f"{op}(x, 1, keepdim=true)", x=CUBE)
        yield Case(f"{op}(x, 1)", x=ROUGH)
        yield Case(f"{op}(x)", x=tied(*CUBE))
        yield Case(f"{op}(x, -1)", x=(2, 3000))
    for op in "sum", "mean":
        yield Case(f"{op}(x, 1)", x=positive(2, 3000))
    yield Case("sum(x)", x=given([2**30] * 5, "i32"))
    yield Case("sum(x, 0)", x=mask(*M))
    yield Case("sum_to_size(x, [5, 1])", x=CUBE)
    yield Case("sum_to_size(x, [3])", x=whole(1, 3, dtype="i32"))
    yield Case("sum(x, 1, dtype=f64)", x=M, gives="f64")
    yield Case("mean(x, dtype=f32)", x=whole(*M), gives="f32")
    yield Case("sum(x, 2)", x=M, refused="dim")
    yield Case("mean(x)", x=whole(4), refused="mean")
    for arguments in "3", "1, 0", "7", "0", "4, dim=0, largest=false":
        yield Case(f"topk(x, {arguments})", x=M)
    yield Case("topk(x, 2, 1)", x=CUBE)
    yield Case("topk(x, 4)", x=ROUGH)
    yield Case("topk(x, 4, largest=false)", x=ROUGH)
    yield Case("topk(x, 5)", x=whole(2, 13))
    yield Case("topk(x, 40)", x=constant(real(2, 3000)))
    yield Case("topk(x, 2)", x=EMPTY)
    yield Case("topk(x, 8)", x=M, refused="8")
