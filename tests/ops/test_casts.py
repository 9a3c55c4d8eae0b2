"""Casts from and to the types that have no arithmetic. tests/backend has every code of each."""

import random

import numpy as np
import tshard
from numpy import inf, nan
from ops.harness import THREE, OpsTest
from ops.operands import STORED
from ops.trials import GROUPS, choose_placement
from python.support import DEVICE

INTEGERS = {
    name: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in (*STORED[:6], "i64", "i32")
}
# What PyTorch 2.16 gives for each of the reals.
REALS = [0, 1.0625, 1.1875, -3, 0.001, 247, 248, 465, 61440, -inf, nan]
ROUNDED = {
    "f8_e4m3": [0, 1, 1.25, -3, 2**-9, 240, 256, 448, 448, -448, nan],
    "f8_e5m2": [0, 1, 1.25, -3, 2**-10, 256, 256, 448, inf, -inf, nan],
    "f8_e8m0": [2**-127, 1, 1, 4, 2**-10, 256, 256, 512, 65536, nan, nan],
    "f8_e4m3fnuz": [0, 1, 1.25, -3, 2**-10, 240, nan, nan, nan, nan, nan],
    "f8_e5m2fnuz": [0, 1, 1.25, -3, 2**-10, 256, 256, 448, nan, nan, nan],
}


class CastTest(OpsTest):
    def run_job(self, text, group=THREE, **inputs):
        return self.client.prepare(text).submit(inputs=inputs, group=group.name).wait()

    def test_integers_convert_as_in_numpy(self):
        lot, generator = random.Random(0), np.random.default_rng(0)
        targets = INTEGERS | {"f64": "f8", "f32": "f4", "bool": "?"}
        for name, dtype in INTEGERS.items():
            limits, group = np.iinfo(dtype), lot.choice(GROUPS)
            x = generator.integers(limits.min, limits.max, (5, 7), dtype)
            x[0, :3] = limits.min, limits.max, 0
            casts = ", ".join(f"cast(y, {target})" for target in targets)
            text = f"y = reshard(x, {choose_placement(lot, group, x.shape, False)}); return {casts}"
            for target, result in zip(targets, self.run_job(text, group, x=x), strict=True):
                expected = x.astype(targets[target])
                np.testing.assert_array_equal(result, expected, f"{name} to {target}", strict=True)

    def test_reals_are_truncated_and_saturate(self):
        x = np.array([2.9, -0.9, nan, 1e30, inf, -1e30, -inf], np.float32)
        for name, dtype in INTEGERS.items():
            limits = np.iinfo(dtype)
            expected = np.array([2, 0, 0, *[limits.max] * 2, *[limits.min] * 2], dtype)
            result = self.run_job(f"return cast(reshard(x, shard(0)), {name})", x=x)
            np.testing.assert_array_equal(result, expected, name, strict=True)

    def test_reals_are_rounded_to_8_bits(self):
        for name, expected in ROUNDED.items():
            for wide in ("f4", "f8"):
                text = f"q = cast(reshard(x, shard(0)), {name}); return q, cast(q, f64)"
                for result in self.run_job(text, x=np.array(REALS, wide)):
                    np.testing.assert_array_equal(result, expected, name)

    def test_an_f64_is_rounded_once(self):
        self.assertEqual(self.run_job("return cast(x, f8_e4m3)", x=np.array(1.0625 + 1e-12)), 1.125)

    def test_a_stored_weight_is_scaled_in_one_step(self):
        w, scale = np.array([[1, 2], [4, 8], [16, 32]], "f4"), np.array([[1], [2], [0.5]], "f4")
        for name in STORED:
            text = f"keep q, s = cast(reshard(w, shard(0)), {name}), reshard(scale, shard(0))"
            self.run_job(text, w=w, scale=scale)
            # The plan is the same on the stand-in, where explain is slow to measure its rates.
            if DEVICE == "cpu":
                plan = self.client.explain("keep y = cast(q, f32) * s", group=THREE.name)
                self.assertEqual(len(plan.steps), 1, name)
            np.testing.assert_array_equal(self.run_job("return cast(q, f32) * s"), w * scale, name)

    def test_a_gradient_is_rounded_on_its_way_through_8_bits(self):
        text = """y = reshard(x, shard(0))
                  q = narrow(cast(y, f8_e4m3), 0, 1, 3)
                  return grad(sum(cast(q, f32) * tensor([1.1, 3, 500])) + sum(y), y)"""
        np.testing.assert_array_equal(self.run_job(text, x=np.ones(4, "f4")), [1, 2.125, 4, 449])

    def test_constructors_make_every_real_type(self):
        for name in (*STORED, "bool"):
            options = f"dtype={name}, placement=shard(0)"
            text = f"x = tensor([1, 2, 4], {options}); return x, full([3], 4, {options})"
            results = self.run_job(f"{text}, arange(1, 3, {options}), ones_like(x)")
            for result, expected in zip(
                results, ([1, 2, 4], [4] * 3, [1, 2], [1] * 3), strict=True
            ):
                expected = np.array(expected, INTEGERS.get(name, "?" if name == "bool" else "f4"))
                np.testing.assert_array_equal(result, expected, name, strict=True)

    def test_a_tensor_may_have_the_name_of_a_type(self):
        self.run_job("keep u8 = tensor([1.5, 300])")
        doubled, narrowed = self.run_job("return u8 * 2, cast(u8, u8)")
        np.testing.assert_array_equal(doubled, [3, 600])
        np.testing.assert_array_equal(narrowed, np.array([1, 255], "u1"), strict=True)

    def test_what_is_refused(self):
        for text, x, message in [
            ("cast(x, f32)", np.ones(2, "c8"), "cannot convert x from c64 to f32"),
            ("cast(x, c64)", np.ones(2, "f4"), "cannot convert x from f32 to c64"),
            ("full_like(x, 256)", np.ones(2, "u1"), "256 does not fit in u8"),
            ("tensor([-1], dtype=u64)", np.ones(2), "-1 does not fit in u64"),
            ("arange(129, dtype=i8)", np.ones(2), "128 does not fit in i8"),
            ("x * 2", np.ones(2, "u1"), "x is u8, but arithmetic takes .*; use cast"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(tshard.InvalidError, message):
                self.run_job(f"return {text}", x=x)
