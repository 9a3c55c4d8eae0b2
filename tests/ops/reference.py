"""Judges a case by NumPy's answers, and its gradients by finite differences."""

import math

import numpy as np
from ops.families import ANSWERS
from ops.operands import FLOATS, SMOOTH

STEP = 1e-6
MOST_DIFFERENCES = 48  # elements of one operand
MOVES = ("all_reduce", "all_gather", "broadcast", "reduce", "gather", "reduce_scatter", "scatter")
MOVES += ("all_to_all", "reshard")


def moving(namesake):
    """A move changes no value. A call with a dim and an index is of PyTorch's op of that name."""

    def move(*arguments, **keywords):
        if "index" in keywords or len(arguments) > 2 and isinstance(arguments[1], int):
            return namesake(*arguments, **keywords)
        values = tuple(value for value in arguments if value is not None)
        return values if len(values) > 1 else values[0]

    return move


def with_language(ops):
    """Adds what means the same to every oracle: words, placements, and ops that move a value."""
    return {
        **ops,
        **{"true": True, "false": False, "none": None, "inf": math.inf, "replicate": None},
        **{word: word for word in (*FLOATS, "i64", "i32", "bool")},
        **dict.fromkeys(("shard", "on", "partial"), lambda *arguments: None),
        **{name: moving(ops.get(name)) for name in MOVES},
    }


OPS = with_language(ANSWERS)


class NumpyOracle:
    """Gradients are central differences. The types of results are those that the table states."""

    roughest = SMOOTH

    def results(self, case, values):
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in case.evaluate(OPS, values)]

    def types(self, case, values, floating, results):
        types = [{"f": floating, "i": "i64", "b": "bool"}[result.dtype.kind] for result in results]
        return [case.gives or types[0], *types[1:]]

    def gradient(self, case, values, name, weights, generator):
        """Of sum(first result * weights). Of a large operand only a sample; the rest is masked."""
        value = values[name].copy()
        gradient = np.ma.masked_all(value.shape)
        for flat in generator.permutation(value.size)[:MOST_DIFFERENCES]:
            sides = []
            for step in STEP, -STEP:
                value.flat[flat] = values[name].flat[flat] + step
                sides.append(self.results(case, values | {name: value})[0].copy())
            value.flat[flat] = values[name].flat[flat]
            change = ((sides[0] - sides[1]) * weights).sum()
            gradient[np.unravel_index(flat, value.shape)] = change / (2 * STEP)
        return gradient
