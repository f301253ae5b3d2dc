"""What the numbers of a table of estimates would hide."""

from collections.abc import Iterator

import numpy as np

from causalarena.estimation.bootstrap import Bootstrap, Refits
from causalarena.estimation.choosing import Choice
from causalarena.estimation.fits import EVERYONE, Fit


def caveats(
    fits: list[tuple[Choice, Fit]], refits: dict[str, Refits], has_subgroups: bool, bootstrap: Bootstrap
) -> Iterator[str]:
    for choice, fit in fits:
        for (_, subgroup), cause in fit.failures.items():
            yield f"{choice.shown} gave no estimate{'' if subgroup == EVERYONE else f' for {subgroup}'}: {cause}"
        if choice.label in refits:
            yield from _failed_resamples(choice.shown, refits[choice.label], bootstrap.resamples)
    if has_subgroups:
        yield from _of_subgroups(fits)
    bare = [choice.shown for choice, fit in fits if fit.lacking_intervals and choice.label not in refits]
    if bare:
        yield f"For the intervals that {', '.join(bare)} cannot give, ask for a bootstrap (--bootstrap 999)."
    elif bootstrap.resamples and not refits:
        yield "Nothing was resampled, since no estimate lacks an interval of its own."


def _failed_resamples(name: str, refits: Refits, resamples: int) -> Iterator[str]:
    if failed := np.isnan(list(refits.values.values())).any(axis=0).sum():
        cause = min(refits.causes, key=lambda text: (-refits.causes[text], text), default="a subgroup had no fit")
        yield (
            f"{name} failed in {failed:,} of {resamples:,} resamples, most often with: {cause}. "
            "An interval from the rest may be too short."
        )


def _of_subgroups(fits: list[tuple[Choice, Fit]]) -> Iterator[str]:
    undivided = [
        choice.shown
        for choice, fit in fits
        if fit.answers and {key[1] for key in (*fit.answers, *fit.failures)} == {EVERYONE}
    ]
    if undivided:
        yield f"No subgroup rows for {', '.join(undivided)}: the fit has one effect for everyone."
    for choice, fit in fits:
        for estimand, effects in fit.effects.items():
            average = fit.answers.get((f"average_{estimand}", EVERYONE))
            if average and not np.isclose(effects.mean(), average.estimate, atol=1e-3 * np.abs(effects).mean()):
                yield (
                    f"{choice.shown} estimates average_{estimand} apart from the individual effects, whose mean is "
                    f"{effects.mean():.3g}. Compare its subgroups with that; their intervals allow for noise, but not "
                    "for differences that the fit shrinks away."
                )
