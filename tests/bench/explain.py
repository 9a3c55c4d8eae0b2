"""Whether `explain` picks the faster of a weight split by rows and one split by columns."""

import statistics

from bench.cluster import fresh_client
from bench.measure import Comparison, check_close, random_tensor, rank_seconds

PLACEMENTS = {"rows": "shard(0)", "columns": "shard(1)"}
TIE_MARGIN = 1.05
JOBS_IN_A_SAMPLE = 3


class Choice(Comparison):
    """`ours` is the placement that explain chose, and `theirs` the other."""

    @property
    def verdict(self):
        low, median, high = self.quartiles
        if low <= 1 <= high or 1 / TIE_MARGIN < median < TIE_MARGIN:
            return "tie"
        return "right" if median > 1 else "wrong"


def choice(bench, op, x_shape, x_placement, w_shape):
    x, w = random_tensor(4, "f32", *x_shape), random_tensor(5, "f32", *w_shape)
    right = w.T if op == "linear" else w
    programs = {split: f"keep y_{split} = all_gather({op}(x, {split}))" for split in PLACEMENTS}
    with fresh_client() as client:
        client.put("x", x, x_placement)
        for split, placement in PLACEMENTS.items():
            client.put(split, w, placement)
        alternatives = client.explain(programs["rows"]).alternatives
        estimates = {a.placement: a.seconds for a in alternatives if a.tensor == "rows"}
        chosen, other = sorted(PLACEMENTS, key=lambda split: estimates[PLACEMENTS[split]])

        def side(split):
            program = client.prepare(programs[split])
            return lambda: statistics.median(rank_seconds(program) for _ in range(JOBS_IN_A_SAMPLE))

        ours, theirs = bench.interleave(side(chosen), side(other), rounds=15)
        for split in PLACEMENTS:
            check_close("tshard", client.get(f"y_{split}", member=0), x.double() @ right.double())
    foreseen = estimates[PLACEMENTS[other]] / estimates[PLACEMENTS[chosen]]
    work = f"{op}(x{list(x_shape)} as {x_placement}, W{list(w_shape)})".replace(", ", ",")
    yield Choice(
        f"{work}: {chosen}, by an estimated {foreseen:.2f}x", ours, other, theirs, is_rival=False
    )
