"""The ops that have no reference but their laws: random ones, and gradients by convention."""

import random

import numpy as np
from ops import harness
from ops.trials import GROUPS, choose_placement

SHAPE = [61, 67]
COUNT = 61 * 67
DRAWS = [
    "rand(16, 16)",
    "randn(16, 16)",
    "rand_like(x)",
    "randn_like(x)",
    "dropout(x)",
    "scaled_dot_product_attention(x, x, x * arange(16) + transpose(x * exp(arange(16) / 3), 1, 2),"
    " dropout_p=0.5)",
]


class Laws(harness.OpsTest):
    def everywhere(self, template):
        """Gives the one value that all groups and placements make."""
        lot, values = random.Random(harness.FIRST_SEED), []
        for group in GROUPS * 3:
            placement = choose_placement(lot, group, SHAPE, reducible=True)
            text = template.format(shape=SHAPE, placement=placement)
            values.append(self.client.run(f"barrier(); {text}", group=group.name))
            np.testing.assert_array_equal(values[-1], values[0], f"{text} on {group}")
        return values[0]

    def assert_mean(self, samples, mean, deviation):
        self.assertLess(abs(samples.mean() - mean), 5 * deviation / COUNT**0.5)

    def test_rand_and_randn(self):
        uniform = self.everywhere("return rand({shape}, seed=1, placement={placement})")
        self.assert_mean(uniform, 0.5, 12**-0.5)
        normal = self.everywhere("return randn({shape}, seed=1, placement={placement})")
        self.assert_mean(normal, 0, 1)
        self.assert_mean(normal**2, 1, 2**0.5)

    def test_random_values_like_a_tensor_are_those_of_its_shape(self):
        for op in "rand", "randn":
            plain = self.client.run(f"return {op}({SHAPE}, seed=5)")
            like = f"return {op}_like(zeros({{shape}}, placement={{placement}}), seed=5)"
            np.testing.assert_array_equal(self.everywhere(like), plain)

    def test_gradients_that_are_conventions(self):
        for value, gradient in [
            ("x * detach(x)", [[0, 1], [1, -1]]),
            ("relu(x)", [[0, 1], [1, 0]]),
            ("abs(x)", [[0, 1], [1, -1]]),
            ("clamp(x, -1, 2)", [[1, 1], [1, 0]]),
            ("clamp(x, zeros([]))", [[0.5, 1], [1, 0]]),
            ("amax(x)", [[0, 0.5], [0.5, 0]]),
            ("max_pool2d(unsqueeze(x, 0), 2)", [[0, 1], [0, 0]]),
            ("embedding(tensor([0, 1, 0], dtype=i64), x, padding_idx=1)", [[2, 2], [0, 0]]),
        ]:
            x = "x = tensor([[0, 1], [1, -1]], placement=shard(0))"
            with self.subTest(value):
                actual = self.client.run(f"{x}; return grad(sum({value}), x)", group="three")
                self.assertEqual(actual.tolist(), gradient)

    def test_arguments_as_torch_nn_modules_pass_them(self):
        start = """x = tensor([[1, -2], [2, 4]], placement=shard(1))
                   logits = tensor([[0, 1, 2, 3], [9, 0, 0, 0]], placement=shard(1))
                   t = tensor([3, 0], dtype=i64)"""
        for call, expected in [
            ("relu(x, inplace=false)", [[1, 0], [2, 4]]),
            ("silu(x * 0, false)", [[0, 0], [0, 0]]),
            ("dropout(x, 0.5, false, false)", [[1, -2], [2, 4]]),
            ("normalize(x, 2, none)", [[0.2, -0.4], [0.4, 0.8]]),
            ("square(x > 0) + square(x > 1)", [[1, 0], [2, 2]]),
            ('mse_loss(x, x * 0, none, none, "sum")', 25),
            ('cross_entropy(logits, t, none, none, 0, none, "none", 0.1)', [0.590190, 0]),
            ("embedding(t * 0, x, none, none, 2.0, false, false)", [[1, -2], [1, -2]]),
            ("max_pool2d(unsqueeze(x, 0), 2, 2, 0, 1, false, return_indices=false)", [[[4]]]),
        ]:
            with self.subTest(call):
                actual = self.client.run(f"{start}; return {call}", group="three")
                np.testing.assert_allclose(actual, expected, rtol=1e-5)

    def dropout(self, seed, dtype):
        return self.everywhere(
            f"x = reshard(full({{shape}}, 3, dtype={dtype}), {{placement}})\n"
            f"y = dropout(x, 0.75, seed={seed}); return y, grad(sum(y), x)"
        )

    def test_dropout_zeroes_a_share_and_scales_the_rest(self):
        y, dx = self.dropout(1, "f32")
        self.assertEqual(set(y.flat), {0, 12})
        self.assert_mean(y == 0, 0.75, 0.5)
        np.testing.assert_array_equal(dx, y / 3)

    def test_dropout_depends_on_the_seed_and_not_on_the_type(self):
        first = self.dropout(1, "f32")[0]
        self.assert_mean(first == self.dropout(2, "f32")[0], 0.75**2 + 0.25**2, 0.5)
        for dtype in "bf16", "f64":
            np.testing.assert_array_equal(self.dropout(1, dtype)[0], first)

    def test_each_call_in_each_job_draws_fresh_values(self):
        for draw in DRAWS:
            with self.subTest(draw):
                twice = self.client.prepare(f"x = ones(1, 16, 16); return {draw}, {draw}")
                jobs = [twice.submit(group="three") for _ in range(4)]
                values = {value.tobytes() for job in jobs for value in job.wait()}
                self.assertEqual(len(values), 8)

    def test_fresh_values_are_independent(self):
        draw = self.client.prepare(f"return randn({SHAPE}, placement=shard(0)), randn({SHAPE})")
        (a, b), (c, d) = draw(group="four"), draw(group="four")
        self.assert_mean(a**2, 1, 2**0.5)
        for other in b, c, d:
            self.assert_mean(a * other, 0, 1)
        self.assert_mean(b * c, 0, 1)

    def test_members_agree_on_a_fresh_draw(self):
        text = "x = ones(1, 16, 16, placement=replicate); keep y = reshard({}, replicate)"
        for draw in DRAWS:
            with self.subTest(draw):
                self.client.run(text.format(draw), group="three")
                self.assertEqual(
                    len({self.client.get("y", member=m).tobytes() for m in range(3)}), 1
                )

    def test_a_gradient_uses_the_fresh_mask_of_its_forward_pass(self):
        for placement in "shard(0)", "replicate", "partial(sum)":
            y, dx = self.client.run(
                f"x = full({SHAPE}, 3, placement={placement}); y = dropout(x, 0.75)\n"
                "return y, grad(sum(y), x)",
                group="three",
            )
            self.assert_mean(y == 0, 0.75, 0.5)
            np.testing.assert_array_equal(dx, y / 3)
        weights, dv = self.client.run(
            "q = zeros(16, 4); y = scaled_dot_product_attention(q, q, v, dropout_p=0.5)\n"
            "return y, grad(y, v, grad_output=v)",
            v=np.eye(16, dtype=np.float32),
            group="three",
        )
        np.testing.assert_array_equal(dv, weights.T)
