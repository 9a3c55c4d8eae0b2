"""Ops that rearrange a tensor, or make one."""

import numpy as np
from ops.operands import CUBE, Case, M, constant, extreme, given, real, typed

ANSWERS = {
    **{
        name: getattr(np, name)
        for name in ("reshape", "zeros", "ones", "zeros_like", "ones_like", "full_like")
    },
    "squeeze": lambda input, dim=None: input.squeeze(tuple(dim) if isinstance(dim, list) else dim),
    "unsqueeze": np.expand_dims,
    "flatten": lambda input, start_dim=0: input.reshape(*input.shape[:start_dim], -1),
    "expand": np.broadcast_to,
    "detach": np.asarray,
    "transpose": lambda input, dim0=0, dim1=1: input.swapaxes(dim0, dim1),
    "permute": np.transpose,
    "narrow": lambda input, dim, start, length: input.take(np.arange(length) + start, dim),
    "cat": lambda tensors, dim=0: np.concatenate(tensors, dim),
    "tensor": lambda data: np.array(data, float),
    "full": lambda size, fill_value: np.full(size, fill_value, float),
    "arange": lambda *bounds: np.arange(*bounds, dtype=float),
}


def cases():
    yield Case("transpose(x, 0, -1)", x=CUBE)
    yield Case("permute(x, [1, 2, 0])", x=CUBE)
    for arguments in "1, 2, 3", "0, 0, 5", "-1, 4, 0":
        yield Case(f"narrow(x, {arguments})", x=M)
    for start in 4, -5:
        yield Case("narrow(x, 1, i, 3)", x=M, i=given(start, "i64"))
    yield Case("narrow(x, 1, i, 3)", x=M, i=given(5, "i64"), refused="5")
    for shape in [15, 2], [-1], [2, 3, 5], [3, 1, 10]:
        yield Case(f"reshape(x, {shape})", x=CUBE)
    yield Case("reshape(permute(x, [2, 0, 1]), [6, 5])", x=CUBE)
    yield Case("unsqueeze(x, -2)", x=M)
    yield Case("squeeze(x)", x=(1, 5, 1))
    yield Case("squeeze(x, 0)", x=(1, 5, 1))
    yield Case("squeeze(x, [])", x=(1, 2))
    yield Case("flatten(x)", x=CUBE)
    yield Case("flatten(x, 1)", x=CUBE)
    yield Case("expand(x, [2, 5, 3])", x=(5, 1))
    yield Case("x * detach(y)", x=M, y=constant(real(*M)))
    for text in "zeros_like(x)", "ones_like(x)", "full_like(x, 2.5)":
        yield Case(text, x=extreme(*M))
    yield Case("cat([x, y, x])", x=(2, 3), y=(5, 3))
    yield Case("cat([x, y, z], dim=1)", x=(3, 2), y=(3, 0), z=(3, 5))
    yield Case("cat([x, y])", x=typed("f16", 3), y=typed("f32", 2), gives="f32")
    for text in "tensor([[1, 2], [3, 4]])", "zeros([5, 2])", "ones([0])", "full([3], 2.5)":
        yield Case(text, gives="f32")
    yield Case("arange(1, 6, 0.5)", gives="f32")
