"""Losses."""

import numpy as np
from ops.families.norms import log_softmax
from ops.operands import CUBE, EMPTY, ROUGH, Case, M, constant, given, index, positive, real

REDUCTIONS = {"none": np.asarray, "sum": np.sum, "mean": np.mean}


def cross_entropy(
    input, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0
):
    surprise = -np.moveaxis(log_softmax(input, min(1, input.ndim - 1)), min(1, input.ndim - 1), -1)
    weight = np.ones(surprise.shape[-1]) if weight is None else weight
    if target.dtype == float:
        target = target * (1 - label_smoothing) + label_smoothing / weight.size
        return REDUCTIONS[reduction]((surprise * target * weight).sum(-1))
    counted = target != ignore_index
    target = np.where(counted, target, 0)
    losses = np.take_along_axis(surprise * weight, target[..., None], -1)[..., 0]
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * (surprise * weight).mean(-1)
    losses = np.where(counted, losses, 0)
    total = (weight[target] * counted).sum()
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / total}[reduction]


def mse_loss(input, target, reduction="mean"):
    return REDUCTIONS[reduction]((input - target) ** 2)


ANSWERS = {"cross_entropy": cross_entropy, "mse_loss": mse_loss}


def cases():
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
