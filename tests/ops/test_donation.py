"""Jobs that overwrite what they replace, on real agents."""

import os
import random

import numpy as np
import tshard
from ops.harness import SEEDS, OpsTest
from ops.test_fusion import FORMS, canonical_bytes
from ops.trials import GROUPS, choose_placement

UPDATE = "store w = w * 2 + 1"
VALUES = np.arange(48, dtype=np.float32).reshape(12, 4)


class DonationTest(OpsTest):
    def setUp(self):
        super().setUp()
        self.client.put("w", VALUES, placement="shard(0)", group="four")
        self.addCleanup(self.client.delete, "*", glob=True)

    def donating(self, text):
        return self.client.prepare(text, donate=True)

    def assert_peak_below(self, limit, program, **inputs):
        # `explain` first measures a GPU's rates, which would take the stand-in minutes.
        if os.environ.get("TSHARD_TEST_BACKEND", "cpu") == "cpu":
            self.assertLess(
                max(rank.peak_bytes for rank in program.explain(**inputs).memory), limit
            )

    def test_pipelined_updates_and_readers_run_in_order(self):
        update, read = self.donating(UPDATE), self.client.prepare("return w + 0")
        self.assert_peak_below(1, update)
        jobs = [(update.submit(), read.submit()) for _ in range(5)]
        for count, (_, reader) in enumerate(jobs, 1):
            np.testing.assert_array_equal(reader.wait(), (VALUES + 1) * 2**count - 1)

    def test_other_names_keep_the_old_value(self):
        update = self.donating(UPDATE)
        for count, statement in enumerate(["store old = w", "keep old = w"]):
            self.client.run(statement)
            update()
            np.testing.assert_array_equal(self.client.get("old"), (VALUES + 1) * 2**count - 1)
        self.assert_peak_below(1, update)

    def test_a_result_that_is_not_yet_fetched_keeps_its_value(self):
        self.client.run("store big = ones([1024, 256])", group="four")
        earlier = self.client.prepare("return big").submit()
        self.donating("store big = big + 1")()
        np.testing.assert_array_equal(earlier.wait(), 1)
        np.testing.assert_array_equal(self.client.get("big"), 2)

    def test_a_failure_before_the_update_loses_nothing(self):
        step = self.donating("store w = w - grad(cross_entropy(w, y), w)")
        with self.assertRaisesRegex(tshard.InvalidError, "class 9 is out of range"):
            step(y=np.full(12, 9))
        np.testing.assert_array_equal(self.client.get("w"), VALUES)

    def test_a_failure_after_the_update_loses_nothing(self):
        step = self.donating(f"{UPDATE}; return cross_entropy(w, y)")
        with self.assertRaisesRegex(tshard.InvalidError, "class 9 is out of range"):
            step(y=np.full(12, 9))
        np.testing.assert_array_equal(self.client.get("w"), VALUES)

    def test_a_large_result_that_is_the_new_value_can_be_read_at_once(self):
        self.client.run("store big = ones([1024, 256])", group="four")
        step = self.donating("store big = big + 1; return big")
        for count in range(2, 5):
            np.testing.assert_array_equal(step(), count)

    def test_optimizers_store_what_they_would_without_it(self):
        """With the state placed like the weight, and split as for ZeRO."""
        text = """
            loss = sum(square(linear(x, p))); dp = grad(loss, p)
            keep p, m, v = adamw(p, dp, m, v, step=t, lr=0.1)
            return loss, sum(square(dp)), amax(p)"""
        for weight, state in ("shard(0)",) * 2, ("replicate",) * 2, ("replicate", "shard(0)"):
            results = []
            for donate in True, False:
                self.client.run(f"""keep p = reshard(w / 9, {weight})
                    keep m, v = reshard(w * 0, {state}), reshard(w * 0, {state})""")
                step = self.client.prepare(text, donate=donate)
                seen = [step(x=tshard.Placed(VALUES, "shard(0)"), t=np.array(t)) for t in (1, 2, 3)]
                results.append((seen, self.client.run("return p, m, v")))
            np.testing.assert_equal(*results)

    def test_a_gradient_in_tiles_updates_every_row(self):
        generator = np.random.default_rng(0)
        w, m, x, up = (
            generator.integers(-3, 4, shape).astype(np.float32)
            for shape in ((4500, 256), (4500, 256), (3, 256), (3, 4500))
        )
        self.client.put("big", w, group="one")
        self.client.put("m", m, group="one")
        step = self.donating("""
            dw = grad(linear(x, big), big, grad_output=up) + unsqueeze(arange(4500), 1)
            store big, m = sgd(big, dw, m, lr=0.25, momentum=0.5)""")
        self.assert_peak_below(w.nbytes / 4, step, x=x, up=up)
        step(x=x, up=up)
        m = m / 2 + up.T @ x + np.arange(4500)[:, None]
        np.testing.assert_array_equal(self.client.get("m"), m)
        np.testing.assert_array_equal(self.client.get("big"), w - m / 4)

    def test_random_programs_store_what_they_would_without_it(self):
        for seed in SEEDS:
            lot = random.Random(seed)
            for number in range(40):
                group, names = lot.choice(GROUPS), ["p", "q", "r"]
                bound = {name: f"{name}{seed}.{number}" for name in names}
                values = np.random.default_rng(number).normal(0, 2, (3, 6, 6)).astype(np.float32)
                start = [
                    f"keep {name} = reshard({name}0, {choose_placement(lot, group, (6, 6), True)})"
                    for name in names
                ]
                lines = []
                for _ in range(lot.randint(1, 6)):
                    a, b, c = lot.choices(names, k=3)
                    form = lot.choice(FORMS).format(a=a, b=b, c=c, type="f32", stored="u8")
                    lines.append(f"keep {lot.choice([a, b])} = {form}")
                lines.append(f"return sum({lot.choice(names)})" if number % 2 else "")
                inputs = {f"{name}0": value for name, value in zip(names, values, strict=True)}
                results = []
                for donate in True, False:
                    self.client.run("\n".join(start), inputs=inputs | bound, group=group.name)
                    program = self.client.prepare("\n".join(lines), donate=donate)
                    program(inputs=bound, group=group.name)
                    kept = self.client.run("return p, q, r", inputs=bound, group=group.name)
                    results.append([canonical_bytes(array) for array in kept])
                self.assertEqual(*results, "\n".join([str(group), *start, *lines]))
