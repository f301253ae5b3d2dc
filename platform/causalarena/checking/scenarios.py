"""The checks of a scenario."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from causalarena.checking.stranger import Stranger
from causalarena.checking.trials import Simulation
from causalarena.checking.verdicts import Failed, Skipped
from causalarena.errors import unknown
from causalarena.execution.answers import truth_of
from causalarena.plugin import Sample
from causalarena.plugin.declarations import problem_type

OWN_RANDOMNESS = (
    "Take all randomness from context.rng, never from np.random, random or a generator of your own; give a library "
    "the seed int(context.rng.integers(2**31)). Keep no state between calls"
)
ORACLE_CALLS = (3, 6, 12, 24, 48)
ORACLE_TOLERANCE = 0.005
"""Of the truth's size: room for a numerical method, or for a finite sample's own bias."""
FALSE_ALARM = 1e-4


@dataclass
class ScenarioChecks:
    simulation: Simulation
    stranger: Stranger

    ESSENTIAL = ("returns_sample",)
    OTHERS = ("same_seed_same_data", "replicates_differ", "travels_to_worker", "truth_matches_oracle")

    def returns_sample(self) -> None:
        data, truth = self.simulation[0]
        declared = problem_type(type(self.simulation.scenario))
        if declared and not _is_a(data, declared):
            raise Failed(f"its data is a {type(data).__name__}, but it is declared as Scenario[{declared.__name__}]")
        if not truth:
            raise Failed("its truth is empty, so nothing can be scored. Give Sample a truth={estimand: value}")
        self.simulation.hashes(self.simulation[0])

    def same_seed_same_data(self) -> None:
        simulation = self.simulation
        first, _, again = simulation[0], simulation[1], simulation.afresh(0)
        for part, one, other in zip(("data", "truths"), *map(simulation.hashes, (first, again)), strict=True):
            if one != other:
                raise Failed(f"one replicate, simulated twice, gave different {part}. {OWN_RANDOMNESS}")

    def replicates_differ(self) -> None:
        simulation = self.simulation
        first = simulation.hashes(simulation[0])[0]
        if all(simulation.hashes(simulation[replicate])[0] == first for replicate in range(1, 16)):
            raise Failed("every replicate has the same data. Draw them from context.rng, and fix no seed of your own")

    def travels_to_worker(self) -> None:
        simulation = self.simulation
        there = self.stranger.call(simulation.scenario, _hashes, Simulation(simulation.scenario, simulation.seed))
        if there != simulation.hashes(simulation[0]):
            if _hashes(simulation) != simulation.hashes(simulation[0]):
                raise Skipped("it arrives, but its data do not repeat even here")
            raise Failed(
                "a fresh process simulates other data. Depend on nothing that belongs to one process, such as "
                "hash(), the order of a set of strings, or a module's state set from outside"
            )

    def truth_matches_oracle(self) -> str:
        """The gaps' own spread gives their Monte Carlo error. More are drawn until it is small, or a gap is certain."""
        from scipy.special import stdtrit

        pairs: dict[str, list[tuple[float, float]]] = {}
        for start, stop in zip((0, *ORACLE_CALLS), ORACLE_CALLS, strict=False):
            for replicate in range(start, stop):
                for estimand, pair in self._truth_and_oracle(replicate).items():
                    pairs.setdefault(estimand, []).append(pair)
            remarks, settled = [], True
            for estimand, values in pairs.items():
                if len(values) < 2:
                    settled = False
                    continue
                stated, found = np.mean(values, axis=0)
                se = np.diff(values).std(ddof=1) / len(values) ** 0.5
                gap, room = abs(stated - found), ORACLE_TOLERANCE * abs(stated) + 1e-9
                remarks.append(f"{estimand} is stated as {stated:.4g}, and the oracle finds {found:.4g} (SE {se:.1g})")
                if gap > room + stdtrit(len(values) - 1, 1 - FALSE_ALARM / 2) * se:
                    raise Failed(
                        f"{remarks[-1]}. One of them is wrong: look at the sign, the scale, and the people over "
                        "whom the effect is averaged"
                    )
                settled &= gap + 2 * se <= 2 * room
            if settled:
                break
        untested = [f"the oracle gives no {estimand}" for estimand in self.simulation[0].truth if estimand not in pairs]
        return "; ".join(remarks + untested)

    def _truth_and_oracle(self, replicate: int) -> dict[str, tuple[float, float]]:
        scenario = self.simulation.scenario
        found = scenario.oracle(self.simulation.context(replicate))
        if found is None:
            raise Skipped("it has no method oracle(context), to find the truth from a large sample")
        if not isinstance(found, Mapping) or not found:
            raise Failed(f"oracle must return {{estimand: value}}, not {found!r}")
        for estimand in found:
            if estimand not in scenario.estimands:
                raise Failed(f"the oracle gives an {unknown('estimand', estimand, scenario.estimands)}")
        values, truth = truth_of(Sample(None, found), scenario.estimands), self.simulation[replicate].truth
        return {name: (float(np.mean(truth[name])), float(np.mean(values[name]))) for name in found if name in truth}


def _hashes(simulation: Simulation) -> tuple[bytes, bytes]:
    return simulation.hashes(simulation.afresh(0))


def _is_a(data: object, declared: type) -> bool:
    try:
        return isinstance(data, declared)
    except TypeError:  # a Protocol or a TypedDict, which cannot be asked
        return True
