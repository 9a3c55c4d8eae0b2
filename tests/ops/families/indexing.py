"""Look-ups by index."""

import numpy as np
from ops.operands import CUBE, ROUGH, Case, M, given, index, kinked, real, whole


def embedding(input, weight, padding_idx=None, max_norm=None, norm_type=2):
    if max_norm is None:
        return weight[input]
    table, norms = weight.copy(), np.linalg.norm(weight[input], norm_type, -1, keepdims=True)
    table[input] *= np.where(norms > max_norm, max_norm / (norms + 1e-7), 1)
    return table[input], table


def take_along_dim(input, indices, dim=None):
    return (
        input.ravel()[indices.ravel()] if dim is None else np.take_along_axis(input, indices, dim)
    )


ANSWERS = {
    "embedding": embedding,
    "take_along_dim": take_along_dim,
    "one_hot": lambda input, num_classes: np.eye(num_classes, dtype=np.int64)[input],
}


def cases():
    yield Case("embedding(i, w)", i=index(5, 9), w=M)
    yield Case("embedding(i, w)", i=index(3, 2, 5, dtype="i32"), w=(3, 2))
    yield Case("embedding(i, w)", i=index(5), w=M)
    yield Case("embedding(i, w)", i=index(5, 0), w=M)
    yield Case("embedding(i, w)", i=given([1, 1, 3, 5], "i64"), w=ROUGH)
    yield Case("embedding(i, w, padding_idx=1)", i=index(3, 9), w=kinked(real(3, 4)))
    for options in "max_norm=3", "max_norm=5, norm_type=1":
        yield Case(f"embedding(i, w, {options})", i=index(5, 4), w=kinked(real(*M)))
    yield Case("one_hot(i, 7)", i=index(7, 5, 2))
    for wrong in 77, -3:
        yield Case("embedding(i, w)", i=given([0, wrong], "i64"), w=M, refused=str(wrong))
    yield Case("take_along_dim(x, i, 1)", x=M, i=index(7, 5, 9))
    yield Case("take_along_dim(x, i, dim=0)", x=M, i=index(5, 2, 7))
    yield Case("take_along_dim(x, i, 1)", x=CUBE, i=index(5, 1, 4, 2))
    yield Case("take_along_dim(x, i, -1)", x=(1, 7), i=index(7, 3, 2))
    yield Case("take_along_dim(x, i, 1)", x=M, i=given([[-1, 0, -7]], "i64"))
    yield Case("take_along_dim(x, i)", x=M, i=index(35, 2, 3))
    yield Case("take_along_dim(x, i, 1)", x=ROUGH, i=index(5, 6, 4))
    yield Case("take_along_dim(x, i, 1)", x=whole(*M), i=index(7, 5, 2))
    yield Case("take_along_dim(x, i, 1)", x=M, i=index(7, 5, 0))
    yield Case("take_along_dim(x, i, 0)", x=(5,), i=given([0, 77], "i64"), refused="77")
