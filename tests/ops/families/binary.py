"""Arithmetic, comparisons and choices between tensors."""

import numpy as np
from ops.operands import EMPTY, Case, M, extreme, given, mask, positive, tied, whole

ANSWERS = {
    **{name: getattr(np, name) for name in ("where", "maximum", "minimum")},
    **{"eq": np.equal, "lt": np.less, "le": np.less_equal},
    **{"ne": np.not_equal, "gt": np.greater, "ge": np.greater_equal},
    **{f"logical_{word}": getattr(np, f"logical_{word}") for word in ("and", "or", "xor", "not")},
    "masked_fill": lambda input, mask, value: np.where(mask, value, input),
}


def cases():
    for text in "x + y", "x - y", "x * y", "maximum(x, y)", "minimum(x, y)":
        yield Case(text, x=M, y=M)
        yield Case(text, x=(3, 1, 2), y=(5, 1))
        yield Case(text, x=extreme(14, 1), y=extreme(14))
    for op in "maximum", "minimum":
        yield Case(f"{op}(x, y)", x=tied(3, 1), y=tied(3))
        yield Case(f"{op}(x, y)", x=given([2**62 + 1, 5], "i64"), y=given([2**62, 6], "i64"))
    yield Case("x / y", x=M, y=positive(7))
    yield Case("x / y", x=extreme(14, 1), y=extreme(14))
    yield Case("x / y", x=whole(8, 1), y=whole(8), gives="f32")
    yield Case("3 - x * x / 2 + -x", x=M)
    yield Case("2 / x", x=positive(*M))
    yield Case("x * y", x=M, y=())
    yield Case("x * y", x=EMPTY, y=(3,))
    yield Case("x + y", x=given([1 + 2**-30, 1e200], "f64"), y=given([0.1], "f64"), gives="f64")
    yield Case("x + y", x=(2, 3), y=(4,), refused=r"\[2, 3\].*\[4\]")
    for op in "eq", "ne", "lt", "le", "gt", "ge":
        yield Case(f"{op}(x, y)", x=extreme(14, 1), y=extreme(14))
        yield Case(f"{op}(x, 1)", x=whole(2, 8))
    yield Case("gt(x, 0.5)", x=whole(8))
    yield Case("eq(x, y)", x=given([2**62 + 1, 5], "i64"), y=given([2**62, 5], "i64"))
    yield Case("eq(x, y)", x=mask(3, 1), y=mask(3))
    yield Case("where(c, x, y)", c=mask(*M), x=M, y=M)
    yield Case("where(c, x, y)", c=mask(5, 1), x=(7,), y=())
    yield Case("where(c, x, y)", c=mask(14), x=extreme(14, 1), y=extreme(14))
    yield Case("where(gt(x, 0), x, 0.5)", x=M)
    yield Case("where(c, 1, 0)", c=mask(*M))
    yield Case("where(c, 1, -inf)", c=mask(*M), gives="f32")
    yield Case("masked_fill(x, c, 0.5)", x=M, c=mask(7))
    yield Case("masked_fill(x, c, -inf)", x=extreme(2, 7), c=mask(2, 7))
    for op in "logical_and", "logical_or", "logical_xor":
        yield Case(f"{op}(x, y)", x=mask(3, 1), y=extreme(14))
    yield Case("logical_not(x)", x=extreme(14))
    yield Case("where(x <= y, x, y * 2)", x=M, y=(7,))
    yield Case("where(c, x, x)", c=M, x=M, refused="bool")
