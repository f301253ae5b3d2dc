"""Each speed target beside its baseline, in CPU time on one thread. Exits 1 on a miss.

Usage: python -m benchmarks.speed.ratios
Whole sweeps are extrapolated from samples, on both sides. Needs the extra `bench`.
"""

import sys
import tempfile
from typing import NamedTuple

import numpy as np
import sklearn.ensemble  # noqa: F401  (so that it is not timed, and its threads are limited)
import torch
from ruamel.yaml import YAML
from threadpoolctl import threadpool_limits

import causalarena
from benchmarks.speed import engine, g_estimation, learners, networks
from benchmarks.speed.timing import cpu_seconds
from causalarena.sweep.document import bundled_sweeps
from causalarena_scenarios.before_after.learners import fit_sklearn
from causalarena_scenarios.before_after.process import Process

SURROGACY_REPLICATES, SNAFTM_DATA_SETS = 50, 16 * 100
PAPER_METHODS = {"gest-1d", "gest-2d", "msm", "ge-score", "ge-mimic"}


class Ratio(NamedTuple):
    name: str
    baseline: float
    ours: float
    target: int | None = None

    @property
    def missed(self):
        return bool(self.target and self.baseline < self.target * self.ours)

    def __str__(self):
        figures = f"{in_units(self.baseline):>10}{in_units(self.ours):>10}{self.baseline / self.ours:8.0f}"
        return f"{self.name:40}{figures}{self.target or '':>8}{'  MISSED' * self.missed}".rstrip()


def in_units(seconds):
    units = {"h": 3600, "min": 60, "s": 1, "ms": 1e-3}
    unit = next((unit for unit, size in units.items() if seconds >= size), "us")
    return f"{seconds / units.get(unit, 1e-6):.3g} {unit}"


def sweep_seconds(sweep=None, **keys):
    """Loaded, run, stored and scored."""
    with tempfile.TemporaryDirectory() as out:
        options = {"out": out, "workers": 0, "gpus": "off", "tracking": False, "report": False, "progress": False}
        return cpu_seconds(check_and_score, sweep, **options, **keys)


def check_and_score(sweep, **options):
    results = causalarena.run(sweep, **options)
    assert not results.failed
    results.leaderboard()


def surrogacy():
    """The baseline is charged its scikit-learn fits alone. Our first run, with its imports, is added once."""
    rng = np.random.default_rng(0)
    processes = [Process("linear", (0.5, 1), 0), Process("nonlinear", (1, 1), 0), Process("linear", (0.85, 0.85), 0.5)]
    fit = np.mean([cpu_seconds(fit_sklearn, *learners.everything(rng, process, 20_000), 0) for process in processes])
    first, sample = (sweep_seconds("paper-surrogacy", replicates=count) for count in (1, 3))
    plain = learners.TABLE_ROWS * SURROGACY_REPLICATES * fit
    return Ratio("paper-surrogacy, 50 replicates", plain, first + sample * SURROGACY_REPLICATES / 3, learners.TARGET)


def snaftm_seconds():
    """The paper's own methods on 2 of its 16 cells. Our first run, which loads the compiled networks, is added once."""
    sweep = YAML().load(bundled_sweeps()["paper-snaftm"].read_text(encoding="utf-8"))
    methods = [
        entry for entry in sweep["estimators"] if PAPER_METHODS & ({entry} if isinstance(entry, str) else {*entry})
    ]
    assert {name for entry in methods for name in entry} == PAPER_METHODS
    cells = [{"snaftm": {"blip": "I"}}, {"snaftm": {"effect": "harmful", "exposure": "nonlogistic", "blip": "IV"}}]
    first = sweep_seconds(name="sample", scenarios=cells[:1], estimators=methods, replicates=2)
    sample = sweep_seconds(name="sample", scenarios=cells, estimators=methods, replicates=16)
    return first + sample * SNAFTM_DATA_SETS / (16 * len(cells))


def measure():
    cached, uncached, ours = engine.against_benchopt()
    yield Ratio("a trivial fit, against benchopt", cached, ours, 40)
    yield Ratio("  benchopt with --no-cache", uncached, ours, 40)

    refits = {}
    for name, refits[name], ours, _ in g_estimation.against_refits():
        yield Ratio(f"{name}, one fit", refits[name], ours, 150)

    snaftm = snaftm_seconds()  # before anything else loads the networks
    plain, ours = sum(networks.against_plain(networks.paper_cohorts(), rounds=3).values())
    yield Ratio("the four networks, one data set", plain, ours, 120)

    # The paper has two modifiers for gest-2d. Simulating and the marginal structural model are free to the baseline.
    plain += refits["gest-1d"] + 2 * refits["gest-2d"]
    yield (first := Ratio("paper-snaftm, 100 replicates", plain * SNAFTM_DATA_SETS, snaftm))
    yield (second := surrogacy())
    yield Ratio("both papers", first.baseline + second.baseline, first.ours + second.ours, 100)


def main():
    print(f"{'CPU time on one thread':40}{'baseline':>10}{'ours':>10}{'ratio':>8}{'target':>8}", flush=True)
    missed = False
    for ratio in measure():
        print(ratio, flush=True)
        missed |= ratio.missed
    return int(missed)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        sys.exit(main())
