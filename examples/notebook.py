# %% Plugins need no file of their own. Run this as a script, or cell by cell.
from dataclasses import dataclass

import numpy as np

import causalarena
from causalarena import Context, Estimate, Estimator, Sample, Scenario


@dataclass(frozen=True)
class Pairs:
    difference: np.ndarray


class MatchedPairs(Scenario[Pairs]):
    """Differences within pairs, with tails that grow heavier as `df` falls."""

    name = "matched-pairs"
    estimands = ("shift",)
    df: float = 5.0

    def simulate(self, context: Context) -> Sample[Pairs]:
        return Sample(Pairs(1 + context.rng.standard_t(self.df, 200)), truth={"shift": 1.0})


class TrimmedMean(Estimator[Pairs]):
    """With the winsorised SE."""

    name = "trimmed-mean"
    estimands = ("shift",)
    trim: float = 0.1

    def estimate(self, data: Pairs, context: Context) -> Estimate:
        ordered, n = np.sort(data.difference), len(data.difference)
        kept = ordered[int(self.trim * n) : n - int(self.trim * n)]
        return Estimate("shift", kept.mean(), se=ordered.clip(kept[0], kept[-1]).std(ddof=1) * n**0.5 / len(kept))


# %% Check them.
print(causalarena.check(MatchedPairs, TrimmedMean)[["plugin", "check", "status"]])

# %% Run them on Ray. A second run does only what is new, or what an edit has changed.
results = causalarena.run(
    name="pairs",
    scenarios=[MatchedPairs(df=2), MatchedPairs(df=30)],
    estimators=[{TrimmedMean: {"trim": [0.0, 0.2]}}],
    replicates=1000,
    tracking=False,
    report=False,
)
print(f"{results.fits_run} fits ran, and {results.failed} failed")
print(results.leaderboard()[["scenario.df", "label", "rank", "rmse", "coverage"]])

# %% Look at the data behind the worst fit.
fits = results.export()
worst = fits.loc[(fits.estimate - fits.truth).abs().idxmax()]
again = causalarena.replay(
    results.folder,
    scenario=f"matched-pairs(df={worst['scenario.df']})",
    estimator=worst.label,
    replicate=worst.replicate,
    plugins=[MatchedPairs, TrimmedMean],
)
print(f"{worst.label} gave {again.fit.estimate[0]:.2f}; one difference is {max(again.data.difference, key=abs):.0f}")
