"""The estimator `gest-sieve`: it builds the terms, solves the estimating equations and averages over blips."""

from typing import Literal

from causalarena import Context, Estimate
from causalarena.problems import Visits
from causalarena_estimators.survival.rows import require_events_in_both_arms, require_modifier
from causalarena_estimators.survival.sieve.averaging import average_effect
from causalarena_estimators.survival.sieve.decisions import SieveDecisions
from causalarena_estimators.survival.sieve.dictionary import Dictionary
from causalarena_estimators.survival.sieve.equations import Equations
from causalarena_estimators.survival.treatment import GMethod


class Sieve(GMethod):
    """G-estimation of a psi that may depend on any covariate, on history and on time, by averaging over blips.

    Assumes no unmeasured confounding, a blip that is near a sum of linear terms, products and smooth curves, and
    correct models for treatment and censoring.
    """

    name = "gest-sieve"
    estimands = ("psi", "average_psi")

    modifiers: list[str] | None = None
    """The covariates that psi may depend on; all by default. The others still count as confounders."""
    horizon: Literal["end", "visit"] = "end"
    """How far each decision is followed: to the end of follow-up, or only about as far as the next visit."""

    def estimate(self, data: Visits, context: Context) -> list[Estimate]:
        data.require_planned_end()
        for name in self.modifiers or ():
            require_modifier(data, name)
        decisions = SieveDecisions(self.nuisances(data))
        require_events_in_both_arms(data)
        blips = Dictionary(data).blips(list(data.covariates) if self.modifiers is None else self.modifiers)
        coefficients, likelihood, influence = Equations(
            data, blips, decisions, to_the_end=self.horizon == "end"
        ).solve()
        average, se, by_score = average_effect(likelihood, coefficients)
        return [
            Estimate("psi", coefficients @ blips.terms, diagnostics={"terms": len(coefficients)}),
            Estimate("average_psi", average, se * decisions.design_effect(by_score @ influence)),
        ]
