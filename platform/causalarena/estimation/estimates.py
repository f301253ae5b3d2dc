"""The result of applying estimators to a table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from causalarena.estimation.bootstrap import Bootstrap, Refits
from causalarena.estimation.caveats import caveats
from causalarena.estimation.choosing import Choice
from causalarena.estimation.estimands import MEANINGS, RATIOS
from causalarena.estimation.fits import EVERYONE, Answer, Fit, Key
from causalarena.estimation.study import Study
from causalarena_dashboards import estimates as shown


@dataclass(frozen=True, repr=False)
class Estimates:
    """`table` holds the estimates, and `effects` the individual ones. Printing this explains the estimands."""

    study: Study
    fits: list[tuple[Choice, Fit]]
    refits: dict[str, Refits]
    bootstrap: Bootstrap

    @property
    def table(self) -> pd.DataFrame:
        """One row per estimator and estimand, and per subgroup if any was asked for. A failed fit's are empty."""
        return self.details.drop(columns=["resamples", "failed_resamples", "message"])

    @cached_property
    def details(self) -> pd.DataFrame:
        """`table`, with the number of resamples behind each interval, how many failed, and why a row is empty."""
        subgroups = [EVERYONE, *self.study.cohort.subgroups]
        rows = []
        for choice, fit in self.fits:
            for key in sorted([*fit.answers, *fit.failures], key=lambda key: subgroups.index(key[1])):
                answer, *remarks = self._answer(choice, fit, key)
                rows.append((choice.shown, *key, *answer, *remarks))
                if ratio := RATIOS.get(key[0]):
                    rows.append((choice.shown, ratio.name, key[1], *ratio.of_answer(answer), *remarks))
        columns = ["estimator", "estimand", "subgroup", *Answer._fields, "resamples", "failed_resamples", "message"]
        table = pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(Answer._fields, float))
        return table if len(subgroups) > 1 else table.drop(columns="subgroup")

    @cached_property
    def effects(self) -> pd.DataFrame:
        """One row for each estimator that gives individual effects, and each interval or treated person."""
        tables = []
        for choice, fit in self.fits:
            if fit.effects:
                ratios = {RATIOS[name].name: RATIOS[name].of(x) for name, x in fit.effects.items() if name in RATIOS}
                tables.append(self.study.units.assign(estimator=choice.shown, **fit.effects, **ratios))
        return pd.concat(tables or [self.study.units[:0].assign(estimator="")], ignore_index=True)

    @property
    def diagnostics(self) -> pd.DataFrame:
        rows = [(choice.shown, *entry) for choice, fit in self.fits for entry in fit.diagnostics.items()]
        return pd.DataFrame(rows, columns=["estimator", "diagnostic", "value"])

    @property
    def resamples(self) -> pd.DataFrame:
        """Each resample's estimates, empty where its fit failed."""
        rows = [
            (choice.shown, *key, *entry)
            for choice, _ in self.fits
            for key, values in self.refits.get(choice.label, Refits({})).values.items()
            for entry in enumerate(values)
        ]
        return pd.DataFrame(rows, columns=["estimator", "estimand", "subgroup", "resample", "estimate"])

    @property
    def failed(self) -> bool:
        """Whether any fit gave no answer, on the table, a subgroup or a resample."""
        return bool(self.details.message.notna().any() or self.details.failed_resamples.any())

    @property
    def meanings(self) -> dict[str, str]:
        return {estimand: MEANINGS[estimand] for estimand in self.details.estimand if estimand in MEANINGS}

    def caveats(self) -> list[str]:
        return list(dict.fromkeys(caveats(self.fits, self.refits, bool(self.study.cohort.subgroups), self.bootstrap)))

    def text(self, width: int = 100) -> str:
        return shown.text(self.details, self.study.description, self.meanings, self.bootstrap.level, width)

    def __repr__(self) -> str:
        return self.text()

    def _answer(self, choice: Choice, fit: Fit, key: Key) -> tuple[Answer, int, int, str | None]:
        if key in fit.failures:
            return Answer(np.nan), 0, 0, fit.failures[key]
        values = self.refits[choice.label].values.get(key) if choice.label in self.refits else None
        if values is None:
            return fit.answers[key], 0, 0, None
        answer = Answer(fit.answers[key].estimate, *self.bootstrap.interval(values) or ())
        return answer, len(values), int(np.isnan(values).sum()), None
