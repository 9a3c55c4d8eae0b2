"""A bf16 or f16 result is the same on every placement, to the bit.

The data are integers whose sums are exact in f32, so no order of summation can excuse a difference.
Their sums need more bits than the types have, and some cancel after they have overflowed f16.
"""

import random
import tempfile

import numpy as np
from ops import harness
from ops.trials import GROUPS, choose_placement
from python.support import DEVICE, start_cluster

HALVES = "bf16", "f16"
DRAWS = 6  # of placements, for each program and type

# Each is the shapes of its operands, and statements that return values.
PRODUCT = {"x": [5, 12], "w": [7, 12]}
TWO_PRODUCTS = PRODUCT | {"v": [7, 12]}
BATCH = {"x": [12, 5], "w": [7, 5], "g": [12, 7]}
IMAGES = {"x": [4, 6, 4, 4], "w": [6, 6, 3, 3], "b": [6], "g": [4, 6, 2, 2]}
PROGRAMS = {
    "products": [
        (PRODUCT, "return linear(x, w), x @ transpose(w)"),
        (PRODUCT | {"b": [7], "c": [5, 1]}, "return linear(x, w, b), linear(x, w, c)"),
        ({"x": [12], "w": [12]}, "return x @ w"),
        ({"x": [3, 4, 12], "w": [3, 12, 2]}, "return x @ w"),
    ],
    "arithmetic_on_a_product": [
        (PRODUCT, "return linear(x, w) * 3, linear(x, w) / 8, -linear(x, w)"),
        (TWO_PRODUCTS, "return linear(x, w) + linear(x, v), linear(x, w) - linear(x, v)"),
        (PRODUCT, "return cast(linear(x, w), f32), amax(linear(x, w), 0)"),
        (PRODUCT, "return sum(linear(x, w), 1), mean(linear(x, w), 0)"),
    ],
    "views_of_a_product": [
        (PRODUCT, "return transpose(linear(x, w)), narrow(linear(x, w), 1, 2, 3)"),
        (PRODUCT, "return reshape(transpose(linear(x, w)), 5, 7), flatten(linear(x, w))"),
        (PRODUCT, "return expand(linear(x, w), 2, 5, 7)"),
        (TWO_PRODUCTS, "return cat([linear(x, w), linear(x, v)], 1)"),
        (PRODUCT | {"c": [5, 7]}, "return cat([linear(x, w), c])"),
    ],
    "collectives_of_a_product": [
        (PRODUCT, "p = linear(x, w); return all_reduce(p), reduce(p), reduce_scatter(p, 1)"),
        ({"x": [12, 12], "w": [7, 12]}, "return reduce_scatter(linear(x, w))"),
        (PRODUCT, "p = linear(x, w); return reshard(p, partial(sum)), reshard(p, partial(max))"),
        (PRODUCT, 'return reshard(linear(x, w), partial(sum), group="three")'),
    ],
    "gradients_of_products": [
        (BATCH | {"b": [7]}, "return grad(linear(x, w, b), x, w, b, grad_output=g)"),
        (
            BATCH | {"y": [12, 5]},
            "return grad(linear(x, w) - linear(y, w), w, grad_output=g)",
        ),
        (BATCH, "return grad(linear(x, w * 3), w, grad_output=g)"),
        (
            BATCH | {"w": [9, 5]},
            "return grad(linear(x, narrow(w, 0, 1, 7)), w, grad_output=g)",
        ),
    ],
    "gradients_of_f32_weights": [
        (BATCH, "m = cast(w, f32); return grad(linear(x, cast(m, {half})), m, grad_output=g)"),
        (
            BATCH,
            "m = cast(transpose(w), f32); y = linear(x, cast(transpose(m), {half}));"
            "d = grad(y, m, grad_output=g); return d, d * 3, reduce_scatter(d), sum(d, 0)",
        ),
        (
            BATCH,
            "m = cast(w, f32); d = grad(linear(x, cast(m, {half})), m, grad_output=g);"
            "return sgd(m, d, lr=1)",
        ),
    ],
    "gradients_of_broadcasts_and_look_ups": [
        ({"b": [7], "g": [12, 7]}, "return grad(expand(b, 12, 7), b, grad_output=g)"),
        ({"x": [12, 7], "b": [7], "g": [12, 7]}, "return grad(x * b, b, grad_output=g)"),
        (
            {"w": [3, 7], "g": [12, 7], "i": [12]},
            "y = embedding(cast(i > 0, i64), w); return y, grad(y, w, grad_output=g * 100)",
        ),
        (
            {"w": [3, 7], "g": [12, 7], "i": [12, 7]},
            "return grad(take_along_dim(w, cast(i > 0, i64), 0), w, grad_output=g)",
        ),
    ],
    "convolutions": [
        (IMAGES, "return conv2d(x, w), conv2d(x, w, b)"),
        (IMAGES, "return grad(conv2d(x, w, b), x, w, b, grad_output=g)"),
    ],
}


def rounded(values, half):
    """To the nearest, and to even at a tie."""
    values = np.asarray(values, np.float32)
    if half == "f16":
        with np.errstate(over="ignore"):
            return values.astype(np.float16).astype(np.float32)
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).astype(np.uint32).view(np.float32)


def draw(generator, shape):
    """Most are small, and some so large that the product of two overflows f16."""
    values = generator.integers(-90, 91, shape)
    return np.where(generator.random(shape) < 0.1, np.sign(values) * 256, values).astype("f4")


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


class Rounding(harness.OpsTest):
    def run_placed(self, group, half, statements, values, placements):
        lines = [
            f"{name} = reshard(cast({name}_in, {half}), {placements[name]})" for name in values
        ]
        text = "\n".join([*lines, statements.format(half=half)])
        inputs = {f"{name}_in": value for name, value in values.items()}
        return text, self.client.prepare(text).submit(inputs=inputs, group=group.name)

    def check_program(self, shapes, statements, half, seed):
        lot, generator = random.Random(f"{seed} {statements} {half}"), np.random.default_rng(seed)
        values = {name: draw(generator, shape) for name, shape in shapes.items()}
        whole = dict.fromkeys(shapes, "replicate")
        expected = as_tuple(self.run_placed(harness.ONE, half, statements, values, whole)[1].wait())
        # The splits that give partial values, and then any.
        trials = [
            (group, {name: f"shard({dim})" for name in shapes} | fixed)
            for group, dim, fixed in [
                (harness.THREE, -1, {}),
                (harness.FOUR, -1, {}),
                (harness.FOUR, 0, {}),
                (harness.THREE, 0, {"w": "replicate", "b": "replicate"}),
            ]
        ]
        for group in lot.choices(GROUPS[1:], k=DRAWS):
            trials.append(
                (group, {n: choose_placement(lot, group, shapes[n], True) for n in shapes})
            )
        jobs = [(g, *self.run_placed(g, half, statements, values, p)) for g, p in trials]
        for group, text, job in jobs:
            for actual, wanted in zip(as_tuple(job.wait()), expected, strict=True):
                np.testing.assert_array_equal(actual, wanted, f"on {group}:\n{text}", strict=True)

    def check_programs(self, programs):
        for shapes, statements in programs:
            for half in HALVES:
                with self.subTest(statements, type=half):
                    for seed in harness.SEEDS:
                        self.check_program(shapes, statements, half, seed)

    def test_terms_that_overflow_or_cancel(self):
        for half, x, w, expected in [
            ("f16", [200, 200, 200, 200, 1, 1], [200, 200, -200, -200, 1, 1], 2),
            ("bf16", [1] * 6, [512, 1, -512, 1, 0, 1], 3),
        ]:
            for group in GROUPS:
                text = f"""w = tensor([{w}], dtype={half}, placement=shard(1))
                           return linear(tensor([{x}], dtype={half}), w)"""
                self.assertEqual(self.client.run(text, group=group.name).tolist(), [[expected]])

    def test_a_bias_is_added_before_the_sum_is_rounded(self):
        for half, large in ("bf16", 512), ("f16", 4096):
            start = f"""x = ones(1, 4, dtype={half}); b = full([1], -{large}, dtype={half})
                        w = tensor([[{large}, 1, 0, 0]], dtype={half}, placement=shard(1))"""
            for call in [
                "linear(x, w, b)",
                "linear(x, w, reshape(b, 1, 1))",
                "conv2d(reshape(x, 1, 4, 1, 1), reshape(w, 1, 4, 1, 1), b)",
            ]:
                for group in GROUPS:
                    actual = self.client.run(f"{start}; return {call}", group=group.name)
                    self.assertEqual(actual.item(), 1, f"{call} in {half} on {group}")

    def test_contributions_are_reduced_in_f32(self):
        for half, reduction, terms, expected in [
            ("bf16", "sum", [512, 1, -512, 1], 2),
            ("f16", "sum", [60000, 60000, -60000, -59968], 32),
            ("bf16", "avg", [512, 1, -512, 1], 0.5),
            ("f16", "avg", [60000] * 4, 60000),
            ("f16", "prod", [1024, 1024, 2**-10, 2**-9], 2),
            ("bf16", "prod", [129, 131, 133, 2**-14], 137),
        ]:
            # Every member's place in the ring gets every term.
            rows = [[terms[(row + column) % 4] for column in range(4)] for row in range(4)]
            for use in "p", "all_reduce(p)", "reduce(p, 2)", "reduce_scatter(p)", "p * 3 / 3":
                text = f"p = as_partial(tensor({rows}, dtype={half}), {reduction}); return {use}"
                wanted = rounded(rounded(expected * 3, half) / 3, half) if "*" in use else expected
                actual = self.client.run(text, group="four")
                np.testing.assert_array_equal(actual, np.full(4, wanted), text)

    def store_product(self, client, half, rows, group=None):
        """Stores `p`, and `d` in f32. Both are partial, and have the value that this gives."""
        generator = np.random.default_rng(rows)
        x, g = draw(generator, (24, 40)), draw(generator, (24, rows))
        text = f"""xs = reshard(cast(x, {half}), shard(0)); gs = reshard(cast(g, {half}), shard(0))
                   m = zeros({rows}, 40, placement=replicate)
                   store p = transpose(gs) @ xs
                   store d = grad(linear(xs, cast(m, {half})), m, grad_output=gs)"""
        client.delete(*(tensor.name for tensor in client.tensors("p", "d")))
        client.run(text, inputs={"x": x, "g": g}, group=group)
        for name, dtype in ("p", half), ("d", "f32"):
            self.assertEqual(client.tensor(name).placement, "partial(sum)")
            self.assertEqual(client.tensor(name).dtype, dtype)
        return rounded(g.T @ x, half)

    def test_a_partial_product_is_rounded_once_by_later_jobs(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        client = self.client
        self.addCleanup(client.delete, "p", "d", "saved.p", "saved.d")
        for half, rows in ("bf16", 8), ("f16", 8), ("bf16", 5001):
            expected = self.store_product(client, half, rows, "four")
            client.save(f"{folder}/both.safetensors", "p", "d")
            client.load(f"{folder}/both.safetensors", prefix="saved.")
            client.run("keep k = transpose(p)")
            values = [client.get(name) for name in ("p", "d", "saved.p", "saved.d")]
            values += client.run("return all_reduce(p), reduce_scatter(d), transpose(k)")
            for value in values:
                np.testing.assert_array_equal(value, expected)
            term = client.get("p", member=1)
            np.testing.assert_array_equal(term, rounded(client.get("d", member=1), half))

    def test_a_plan_is_not_reused_for_terms_of_another_type(self):
        self.addCleanup(self.client.delete, "p", "d")
        expected = self.store_product(self.client, "bf16", 8, "four")
        read = self.client.prepare("return p")
        np.testing.assert_array_equal(read(), expected)
        self.client.run("store p = reshard(all_reduce(p), partial(sum))")
        np.testing.assert_array_equal(read(), expected)

    def test_a_sum_larger_than_the_scratch_memory_goes_piece_by_piece(self):
        # On a GPU, the communicator takes 688 MiB.
        with start_cluster(3, memory="720MiB" if DEVICE == "cuda" else "32MiB") as cluster:
            expected = self.store_product(cluster, "bf16", 20001)
            for name in "p", "d":
                job = cluster.prepare(f"return all_reduce({name})").submit()
                np.testing.assert_array_equal(job.wait(), expected)
                self.assertGreater(job.info().collectives, 2)
                np.testing.assert_array_equal(cluster.get(name), expected)


for kind, listed in PROGRAMS.items():
    setattr(Rounding, f"test_{kind}", lambda self, listed=listed: self.check_programs(listed))
