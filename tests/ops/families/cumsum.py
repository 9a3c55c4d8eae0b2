"""Running sums."""

import numpy as np
from ops.operands import CUBE, EMPTY, ROUGH, Case, M, mask, whole


def cumsum(input, dim, dtype=None):
    return np.cumsum(input, dim).reshape(input.shape)


ANSWERS = {"cumsum": cumsum}


def cases():
    for dim in 0, 1, -1:
        yield Case(f"cumsum(x, {dim})", x=CUBE)
    # The tree of additions has another shape for each length.
    for length in 1, 2, 3, 4, 6, 8, 11, 23, 67:
        yield Case("cumsum(x, 1)", x=(2, length))
    yield Case("cumsum(x, 0)", x=(13,))
    yield Case("cumsum(x, 0)", x=())
    yield Case("cumsum(x, 0)", x=EMPTY)
    yield Case("cumsum(x, 1)", x=ROUGH)
    yield Case("cumsum(x, 1)", x=whole(*M, dtype="i32"))
    yield Case("cumsum(x, 1)", x=mask(*M))
    yield Case("cumsum(x, 1, dtype=f64)", x=M, gives="f64")
    yield Case("cumsum(x, 2)", x=M, refused="no dim 2")
