"""PyTorch's gather."""

import numpy as np
from ops.operands import CUBE, ROUGH, Case, M, given, index, mask, whole


def gather(input, dim, index):
    places = list(np.indices(np.atleast_1d(index).shape))
    places[dim] = index
    return np.atleast_1d(input)[tuple(places)].reshape(index.shape)


ANSWERS = {"gather": gather}


def cases():
    yield Case("gather(x, 1, i)", x=M, i=index(7, 5, 9))
    yield Case("gather(x, dim=0, index=i)", x=M, i=index(5, 2, 7))
    yield Case("d = -1; gather(x, d, i)", x=M, i=index(7, 5, 1))
    # A smaller index takes a corner of the input, and nothing broadcasts.
    yield Case("gather(x, 1, i)", x=CUBE, i=index(5, 2, 4, 1))
    yield Case("gather(x, 1, i)", x=ROUGH, i=index(5, 6, 4))
    yield Case("gather(x, 0, i)", x=whole(*M), i=index(5, 3, 7, dtype="i32"))
    yield Case("gather(x, 0, i)", x=mask(*M), i=index(5, 3, 7))
    yield Case("gather(x, 0, i)", x=(), i=index(1, 3))
    yield Case("gather(x, 0, i)", x=(4,), i=index(4))
    yield Case("gather(x, 1, i)", x=M, i=index(7, 5, 0))
    for wrong in 77, -1:
        yield Case("gather(x, 0, i)", x=(5,), i=given([0, wrong], "i64"), refused=str(wrong))
    yield Case("gather(x, 1, i)", x=(1, 7), i=index(7, 3, 2), refused="no larger")
    yield Case("gather(x, 1, i)", x=M, i=index(7, 5), refused="as many dims")
