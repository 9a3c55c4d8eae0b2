"""Matrix products."""

import numpy as np
from ops.families.norms import affine
from ops.operands import CUBE, Case, M, unit

ANSWERS = {
    "matmul": np.matmul,
    "linear": lambda input, weight, bias=None: affine(input @ weight.T, None, bias),
}


def cases():
    for x, y in (M, (7, 3)), ((7,), (7,)), ((5,), M), (M, (7,)), (CUBE, (2, 4)), ((5,), CUBE):
        yield Case("matmul(x, y)", x=x, y=y)
    yield Case("x @ y", x=(2, 1, 3, 4), y=(3, 4, 2))
    yield Case("x @ y", x=(3, 0), y=(0, 2))
    yield Case("x @ transpose(x)", x=M)
    yield Case("linear(x, w)", x=(7,), w=M)
    yield Case("linear(x, w, b)", x=(2, 3, 7), w=M, b=(5,))
    yield Case("linear(x, w, b)", x=(0, 7), w=M, b=(5,))
    yield Case("h = tanh(linear(x, w)); linear(h, transpose(w)) + x", x=unit(3, 7), w=unit(*M))
