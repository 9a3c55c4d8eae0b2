"""Gradients where no finite difference can judge them: at ties, infinities and NaN.

The answers are those of PyTorch 2.16, and tests/peers/test_ops.py has PyTorch confirm them.
"""

import random

import numpy as np
from numpy import inf, nan
from ops.harness import SEEDS, OpsTest
from ops.trials import GROUPS, Trial

LINE = [-inf, 0, 0.5, 1, inf, nan]
# An expression, the gradient of its result, its operands, and the gradient of x.
EDGES = [
    ("clamp(x, min=0)", 1, {"x": LINE}, [0, 0, 1, 1, 1, 0]),
    ("clamp(x, max=1)", 1, {"x": LINE}, [1, 1, 1, 0, 0, 0]),
    ("clamp(x, 0, inf)", inf, {"x": LINE}, [0, 0, inf, inf, 0, 0]),
    ("clamp(x, min=a)", 1, {"x": LINE, "a": 0}, [0, 0.5, 1, 1, 1, 1]),
    ("clamp(x, max=a)", 1, {"x": LINE, "a": 1}, [1, 1, 1, 0.5, 0, 1]),
    ("clamp(a, min=x)", 1, {"x": LINE, "a": 1}, [0, 0, 0, 0.5, 1, 1]),
    ("clamp(x, a, b)", 1, {"x": LINE, "a": nan, "b": 1}, [1, 1, 1, 1, 0, 1]),
    ("clamp(a, x, b)", 1, {"x": LINE, "a": 0, "b": 1}, [0, 0.5, 1, 1, 0, 0]),
    ("clamp(a, b, x)", 1, {"x": LINE, "a": 1, "b": nan}, [0] * 6),
    ("abs(x)", inf, {"x": LINE}, [-inf, nan, inf, inf, inf, nan]),
    ("relu(x)", inf, {"x": LINE}, [0, 0, inf, inf, inf, inf]),
    ("pow(0, x)", inf, {"x": LINE}, [-inf, nan, nan, nan, nan, nan]),
    ("x * pow(a, 0.5)", 1, {"x": [1, 1], "a": [-inf, 4]}, [nan, 2]),
    ("pow(x, 0)", inf, {"x": LINE}, [0] * 6),
    ("max_pool2d(x, 2)", 1, {"x": [[[nan, 7], [nan, 1]]]}, [[[0, 0], [1, 0]]]),
    ("max_pool2d(x, 2, padding=1)", 1, {"x": [[[-inf, -inf], [-inf, 0]]]}, [[[1, 1], [1, 1]]]),
    ("normalize(x, p=0)", 1, {"x": [[3, 0, -5]]}, [[0.5] * 3]),
    ("normalize(x, p=-inf)", 1, {"x": [[2, 4]]}, [[-1, 0.5]]),
    # With a batch and heads, as models have them, PyTorch takes its fused kernel.
    (
        "scaled_dot_product_attention(q, k, x, is_causal=true)",
        1,
        {"q": [[[[1]]]], "k": [[[[1], [nan]]]], "x": [[[[1], [2]]]]},
        [[[[1], [0]]]],
    ),
    (
        "scaled_dot_product_attention(q, k, x, m)",
        1,
        {"q": [[1]], "k": [[1], [nan]], "x": [[1], [2]], "m": np.array([[True, False]])},
        [[nan], [nan]],
    ),
    (
        "embedding(i, x, scale_grad_by_freq=true)",
        3,
        {"i": np.array([0, 2, 0]), "x": [[1], [2], [3]]},
        [[3], [0], [3]],
    ),
    ("embedding(i, x, max_norm=1)", 3, {"i": np.array([0]), "x": [[4], [2]]}, [[3], [0]]),
]


def arrays(operands):
    return {
        name: value if isinstance(value, np.ndarray) else np.array(value, float)
        for name, value in operands.items()
    }


class EdgeTest(OpsTest):
    def test_the_gradient_of_a_divisor_does_not_use_rounded_quotients(self):
        """Rounded to f16, the quotients would not add up to -1/3."""
        text = """x = tensor(3, dtype=f16)
                  return grad(sum(tensor([2000, -2001], dtype=f16) / x), x)"""
        self.assertEqual(self.client.run(text), np.float16(1 / 9))

    def test_a_decay_of_zero_leaves_an_infinite_weight_alone(self):
        text = "return sgd(tensor([inf, 3]), ones(2), lr=1, weight_decay=tensor(0))"
        np.testing.assert_array_equal(self.client.run(text), [inf, 2])

    def test_a_negative_zero_reaches_formulas_and_fills(self):
        for text in "ones(2) / a", "1 / full([2], a)":
            program = self.client.prepare(f"return {text}")
            for a, expected in [(0.0, np.inf), (-0.0, -np.inf)]:
                quotient = program.submit(inputs={"a": a}).wait()
                np.testing.assert_array_equal(quotient, [expected] * 2, f"{text} with {a}")

    def test_a_number_that_is_not_zero_is_a_true_condition(self):
        for dtype in ("i64", "f32"):
            program = self.client.prepare(f"return where(c, ones(2, dtype={dtype}), 7)")
            for condition, expected in [(0.5, 1), (0.0, 7), (1e-60, 1), (nan, 1), (2, 1)]:
                chosen = program.submit(inputs={"c": condition}).wait()
                np.testing.assert_array_equal(chosen, [expected] * 2, f"{condition} {dtype}")

    def test_gradients(self):
        for text, upstream, operands, expected in EDGES:
            for seed, group in ((seed, group) for seed in SEEDS for group in GROUPS):
                lot = random.Random(f"{seed} {text} {group}")
                trial = Trial(lot, group, lot.choice(["f32", "f64"]))
                for name, value in arrays(operands).items():
                    trial.add_operand(name, value, "i64" if value.dtype == int else trial.floating)
                results = "y, table" if "max_norm" in text else "y"
                trial.lines.append(f"{results} = {text}")
                trial.lines.append(f"return grad(y, x, grad_output=full_like(y, {upstream}))")
                gradient = [job.wait() for job in trial.submit(self.client)][-1]
                np.testing.assert_array_equal(gradient, expected, str(trial))
