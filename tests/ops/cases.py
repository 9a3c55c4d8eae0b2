"""The table: every op, with its options. operands.py says how to read a case."""

from itertools import combinations_with_replacement

import numpy as np
from ops.operands import (
    MEMBERS,
    SMOOTH,
    Case,
    constant,
    extreme,
    given,
    index,
    kinked,
    mask,
    positive,
    real,
    tied,
    typed,
    unit,
    whole,
)

inf, nan = np.inf, np.nan
M, CUBE, EMPTY = (5, 7), (3, 5, 2), (0, 3)
# Rows with NaN, ties, infinities, nothing finite, and terms whose exp overflows.
ROUGH = given(
    [
        [1, nan, 3, nan, 0],
        [2, 7, 7, -1, -1],
        [-inf, 0, 1, -inf, 2],
        [0, inf, 1, inf, -inf],
        [-inf] * 5,
        [1024, 1016, -1024, 1024, 0],
    ]
)
# PyTorch's order of promotion, for tensors with dims.
TYPES = ("bool", "i32", "i64", "f16", "bf16", "f32", "f64")


def wider(first, second):
    return "f32" if {first, second} == {"f16", "bf16"} else max(first, second, key=TYPES.index)


def elementwise():
    domains = {"log": positive, "sqrt": positive, "rsqrt": positive, "acos": unit}
    for op in (
        "relu",
        "abs",
        "gelu",
        "silu",
        "sigmoid",
        "tanh",
        "exp",
        "cos",
        "sin",
        "erf",
        *domains,
    ):
        yield Case(f"{op}(x)", x=domains.get(op, real)(*M))
        yield Case(f"{op}(x)", x=extreme(2, 7) if op != "gelu" else given([nan, 0, 96, -96, -6]))
        if op not in ("gelu", "silu"):
            yield Case(
                f"{op}(x)", x=whole(8, dtype="i32"), gives="i32" if op in ("relu", "abs") else "f32"
            )
    for op in "relu", "abs":
        yield Case(f"{op}(x)", x=tied(6))
    yield Case("leaky_relu(x)", x=M)
    yield Case("leaky_relu(x, 0.25)", x=tied(6))
    yield Case("leaky_relu(x, 0.25)", x=extreme(14))
    yield Case('gelu(x, approximate="tanh")', x=M)
    for op in "neg", "square":
        yield Case(f"{op}(x)", x=M)
        yield Case(f"{op}(x)", x=whole(8))
    yield Case("tanh(x)", x=())
    yield Case("exp(x)", x=EMPTY)
    yield Case("silu(x)", x=(3, 1400))
    for exponent in 2, 3, 0, 1:
        yield Case(f"pow(x, {exponent})", x=M)
    for exponent in 0.5, -1.5:
        yield Case(f"pow(x, {exponent})", x=positive(*M))
    yield Case("pow(x, y)", x=positive(*M), y=(7,))
    yield Case("pow(2, x)", x=M)
    yield Case("pow(x, y)", x=kinked(given([0, 0, 2])), y=kinked(given([0, 2, 0])))
    yield Case("pow(x, 3)", x=extreme(14))
    yield Case("pow(x, 3)", x=whole(8, dtype="i32"), gives="i32")
    yield Case("pow(x, 19)", x=whole(8))
    yield Case("pow(x, 0.5)", x=whole(8), gives="f32")
    for bounds in "-0.3, 0.7", "min=0.3", "max=0.3", "0.7, -0.3":
        yield Case(f"clamp(x, {bounds})", x=M)
    yield Case("clamp(x, low, high)", x=M, low=(7,), high=(5, 1))
    # Versions of PyTorch differ in the gradient at a bound.
    yield Case("clamp(x, 0, 1)", x=constant(tied(6)))
    yield Case("clamp(x, -1, 2)", x=extreme(14))
    yield Case("clamp(x, -1, 2)", x=whole(8, dtype="i32"), gives="i32")
    yield Case("clamp(x, -1.5, 2)", x=whole(8), gives="f32")
    for arguments in "0.5, training=false", "0", "1":
        yield Case(f"dropout(x, {arguments}, seed=1)", x=M)


def binary():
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


def promotion():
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


def reductions():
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


def norms():
    for op in "softmax", "log_softmax":
        yield Case(f"{op}(x, -1)", x=M)
        yield Case(f"{op}(x, dim=1)", x=CUBE)
        yield Case(f"{op}(x, 0, dtype=f32)", x=(3,), gives="f32")
        yield Case(f"{op}(x, 1)", x=ROUGH)
        yield Case(f"{op}(x, 1)", x=(2, 3000))
        yield Case(f"{op}(x, 0)", x=EMPTY)
    for arguments in "", ", p=1, dim=0", ", p=3, dim=-1", ", dim=[0, 1]", ", eps=3.3":
        yield Case(f"normalize(x{arguments})", x=M)
    yield Case("normalize(x, p=-1)", x=positive(*M))
    yield Case("normalize(x, p=0)", x=M)
    yield Case("normalize(x, p=inf)", x=given([[1, -3, 2], [0.5, 0.25, 0]], gradient=SMOOTH))
    yield Case("normalize(x, eps=0.25)", x=given([[0, 0, 0], [3, 0, 4]], gradient=SMOOTH))
    yield Case("layer_norm(x, [7])", x=M)
    yield Case("layer_norm(x, [7], w, b)", x=(2, 3, 7), w=(7,), b=(7,))
    yield Case("layer_norm(x, [5, 2], w, eps=0.1)", x=CUBE, w=(5, 2))
    yield Case("layer_norm(x, [7], bias=b)", x=(7,), b=(7,))
    yield Case("layer_norm(x, [3], w, b)", x=EMPTY, w=(3,), b=(3,))
    yield Case("layer_norm(x, [4])", x=given([[4096, 4097, 4099, 4096]], "f32"), gives="f32")
    yield Case("layer_norm(x, [5])", x=M, refused="5")
    yield Case("rms_norm(x, [7], w, 0.1)", x=(2, 3, 7), w=(7,))
    yield Case("rms_norm(x, [5, 2])", x=CUBE)
    running = {"m": constant(real(3)), "v": constant(positive(3))}
    affine = {"w": (3,), "b": (3,)}
    for shape in (5, 3), (2, 3, 4), (2, 3, 2, 3):
        yield Case("batch_norm(x, m, v, w, b, training=true)", x=shape, **running, **affine)
    yield Case("batch_norm(x, m, v, training=true, momentum=0.5, eps=0.1)", x=(5, 3), **running)
    yield Case("batch_norm(x, none, none, w, training=true)", x=(5, 3, 2), w=(3,))
    yield Case("batch_norm(x, m, v, w, b)", x=(2, 3, 2, 3), **running, **affine)
    yield Case("batch_norm(x, m, v)", x=EMPTY, **running)
    yield Case("batch_norm(x, m, v, w, b, training=true)", x=EMPTY, **running, **affine)
    yield Case("batch_norm(x, m, v, training=true)", x=(1, 3), refused="batch_norm", **running)


def indexing():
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


def attention():
    call = "scaled_dot_product_attention(q, k, v"
    heads = {"q": (2, 3, 4, 2), "k": (2, 3, 5, 2), "v": (2, 3, 5, 3)}
    for arguments in "", ", is_causal=true", ", scale=0.3":
        yield Case(f"{call}{arguments})", **heads)
    yield Case(f"{call}, m)", m=(2, 1, 4, 5), **heads)
    yield Case(f"{call}, attn_mask=m)", m=mask(3, 4, 5), **heads)
    hidden = given([[True, False, True], [False] * 3], "bool")
    yield Case(f"{call}, m)", q=(2, 4), k=(3, 4), v=(3, 2), m=hidden)
    yield Case(f"{call}, is_causal=true)", q=(5, 3, 2), k=(5, 3, 2), v=(5, 3, 2))
    yield Case(f"{call})", q=(2, 3, 4, 2), k=(2, 1, 5, 2), v=(2, 1, 5, 3))
    yield Case(f"{call}, enable_gqa=true)", q=(1, 6, 3, 2), k=(1, 2, 4, 2), v=(1, 2, 4, 3))
    yield Case(f"{call})", q=(0, 3, 2), k=(0, 3, 2), v=(0, 3, 2))


def images():
    image = (2, 3, 5, 6)
    yield Case("conv2d(x, w)", x=image, w=(5, 3, 3, 3))
    yield Case("conv2d(x, w, b)", x=image, w=(5, 3, 1, 1), b=(5,))
    yield Case("conv2d(x, w, b, 2, 1)", x=image, w=(2, 3, 3, 3), b=(2,))
    yield Case("conv2d(x, w, stride=[1, 3], padding=[2, 0])", x=image, w=(2, 3, 2, 2))
    yield Case("conv2d(x, w, padding=1, dilation=[2, 1])", x=image, w=(2, 3, 3, 2))
    yield Case('conv2d(x, w, padding="same")', x=image, w=(2, 3, 3, 2))
    yield Case("conv2d(x, w, b, groups=2)", x=(2, 4, 4, 3), w=(6, 2, 2, 2), b=(6,))
    yield Case("conv2d(x, w, padding=1, groups=3)", x=image, w=(3, 1, 3, 3))
    yield Case("conv2d(x, w, b)", x=image[1:], w=(2, 3, 2, 2), b=(2,))
    yield Case("conv2d(x, w, b)", x=(0, 3, 4, 4), w=(2, 3, 2, 2), b=(2,))
    yield Case("conv2d(x, w)", x=image, w=(2, 2, 2, 2), refused="conv2d")
    yield Case("conv2d(x, w)", x=image, w=(2, 3, 7, 2), refused="conv2d")
    for arguments in "2", "3, 2, 1", "[2, 3], stride=1", "2, 1, dilation=2":
        yield Case(f"max_pool2d(x, {arguments})", x=image)
    yield Case("max_pool2d(x, 2, padding=[1, 0], ceil_mode=true)", x=(2, 5, 5))
    yield Case("max_pool2d(x, 2, 1)", x=tied(3, 4, 4))
    yield Case("max_pool2d(x, 2, padding=1)", x=extreme(1, 2, 4, 4))
    yield Case("max_pool2d(x, 2)", x=(0, 3, 4, 4))
    yield Case("max_pool2d(x, 3, 2, 1, return_indices=true)", x=image)
    yield Case("max_pool2d(x, 2, padding=1, return_indices=true)", x=extreme(1, 2, 4, 4))
    for size in "1", "[5, 3]", "[3, 4]", "[7, 1]", "[none, 4]":
        yield Case(f"adaptive_avg_pool2d(x, {size})", x=image)
    yield Case("adaptive_avg_pool2d(x, [2, 0])", x=constant(real(*image)))
    yield Case("adaptive_avg_pool2d(x, 2)", x=extreme(3, 4, 5))


def losses():
    classes = {"x": M, "t": given([6, 0, 2, 2, 5], "i64")}
    weight = constant(positive(7))
    for reduction in "mean", "sum", "none":
        end = f'reduction="{reduction}")'
        yield Case(f"cross_entropy(x, t, {end}", **classes)
        options = "w, ignore_index=2, label_smoothing=0.1"
        yield Case(f"cross_entropy(x, t, {options}, {end}", w=weight, **classes)
        yield Case(f"cross_entropy(x, t, {end}", x=EMPTY, t=index(3, 0))
        yield Case(f"mse_loss(x, y, {end}", x=M, y=M)
    yield Case("cross_entropy(x, t, w, label_smoothing=0.1)", x=M, t=positive(*M), w=weight)
    yield Case("cross_entropy(x, t, weight=w)", w=weight, **classes)
    yield Case("cross_entropy(x, t, label_smoothing=0.2)", **classes)
    yield Case("cross_entropy(x, t)", x=(3, 2), t=given([1, -100, 0], "i64"))
    yield Case("cross_entropy(x, t)", x=constant(real(2, 3)), t=given([-100, -100], "i64"))
    yield Case("cross_entropy(x, t)", x=(7,), t=index(7))
    yield Case('cross_entropy(x, t, reduction="none")', x=CUBE, t=index(5, 3, 2))
    yield Case('cross_entropy(x, t, reduction="none")', x=ROUGH, t=given([0, 1, 2, 0, 0, 1], "i64"))
    yield Case("cross_entropy(x, t)", x=(2, 3000), t=index(3000, 2))
    for wrong in 77, -3:
        yield Case("cross_entropy(x, t)", x=(2, 3), t=given([0, wrong], "i64"), refused=str(wrong))


def optimizers():
    state = {"w": M, "g": M, "m": M, "gradient": False}
    for arguments in "", ", weight_decay=0.25", ", nesterov=true", ", dampening=0.5":
        yield Case(f"sgd(w, g, m, lr=0.5, momentum=0.9{arguments})", **state)
    yield Case("sgd(w, g, lr=0.5, weight_decay=0.25)", w=M, g=M, gradient=False)
    yield Case("adamw(w, g, m, v, step=1, lr=0.01)", v=positive(*M), **state)
    options = "step=7, lr=0.25, betas=[0.8, 0.9], eps=0.1, weight_decay=0.5"
    yield Case(f"adamw(w, g, m, v, {options})", v=positive(*M), **state)


def products():
    for x, y in (M, (7, 3)), ((7,), (7,)), ((5,), M), (M, (7,)), (CUBE, (2, 4)), ((5,), CUBE):
        yield Case("matmul(x, y)", x=x, y=y)
    yield Case("x @ y", x=(2, 1, 3, 4), y=(3, 4, 2))
    yield Case("x @ y", x=(3, 0), y=(0, 2))
    yield Case("x @ transpose(x)", x=M)
    yield Case("linear(x, w)", x=(7,), w=M)
    yield Case("linear(x, w, b)", x=(2, 3, 7), w=M, b=(5,))
    yield Case("linear(x, w, b)", x=(0, 7), w=M, b=(5,))
    yield Case("h = tanh(linear(x, w)); linear(h, transpose(w)) + x", x=unit(3, 7), w=unit(*M))


def shapes():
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


def compositions():
    """Values that are used twice, and ops that meet each other's partial results."""
    yield Case("y = tanh(x) * x; sum(y * y, 0) + amax(x, 0)", x=M)
    yield Case("y = x @ w; y * y - mean(y, 0)", x=unit(*M), w=unit(7, 3))
    yield Case("sum(amax(x, 0), 0) - amin(sum(x, 1))", x=CUBE)
    yield Case("cat([sum(x, 0), amax(x, 1), mean(x, 1)])", x=M)
    yield Case("sum(x, 0) / sum(y, 0) + 1", x=M, y=positive(*M))
    yield Case("narrow(reshape(sum(x, 0), [2, 5]), 1, 1, 3) * 2", x=CUBE)
    tokens = {"i": index(5, 4), "t": index(5, 4), "w": (5, 6)}
    yield Case("h = layer_norm(embedding(i, w), [6]); cross_entropy(linear(h, w), t)", **tokens)
    text = "c = linear(normalize(x), normalize(w)); cross_entropy(c * 2 - one_hot(t, 5), t)"
    yield Case(text, x=(4, 7), w=M, t=index(5, 4))
    text = (
        "h = batch_norm(conv2d(x, w), none, none, training=true); adaptive_avg_pool2d(gelu(h), 1)"
    )
    yield Case(text, x=(2, 3, 4, 4), w=(5, 3, 2, 2))


def moves():
    for placement in "replicate", "on(0)", "shard(1)", "partial(sum)", "partial(max)":
        yield Case(f"reshard(x, {placement})", x=M)
    for op in "all_reduce", "broadcast", "reduce", "gather", "reduce_scatter", "scatter":
        yield Case(f"{op}(x)", x=M)
    yield Case("all_to_all(x, dim=1)", x=M)
    yield Case("a, b = all_gather(x, y); a * b", x=M, y=(7,))
    for reduction in "sum", "avg", "max", "min", "prod":
        yield Case(f"as_partial(x, {reduction})", x=(MEMBERS, 2, 3))


FAMILIES = (
    *(elementwise, binary, promotion, reductions, norms, indexing, attention, images),
    *(losses, optimizers, products, shapes, compositions, moves),
)
CASES = [case for family in FAMILIES for case in family()]
