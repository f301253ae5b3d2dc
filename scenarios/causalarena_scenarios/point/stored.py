"""The scenario `stored`, which replays a benchmark's own files. Its readers load pandas, and are imported on use."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import model_validator

from causalarena import Context, InputError, NotApplicable, Sample, Scenario
from causalarena.problems import Names, Point

if TYPE_CHECKING:
    import pandas as pd

    from causalarena_scenarios.point.data_sets import Key

Role = Literal["treatment", "outcome", "counterfactual", "y0", "y1", "mu0", "mu1", "effect", "id"]


class Stored(Scenario[Point]):
    """Data sets with known truths from your own files, such as those of ACIC 2016 or IHDP, one for each replicate.

    `cate` is mu1 - mu0, or the column effect; `ate` and `att` are its means over the data set's units. `satt` needs
    both of each unit's outcomes. Replicates beyond the last data set are not applicable: none is used twice.
    """

    name = "stored"
    estimands = ("ate", "att", "satt", "cate")

    file: Path
    """A table, with the columns setting and replicate if it holds several data sets; a folder with a numbered file for
    each replicate, or with such a folder for each setting; or a .npz file with the arrays x, t, yf, mu0 and mu1."""
    setting: int | float | str | None = None
    """The setting to replay. By default all are, as one cell: every setting's first replicate, then every second..."""
    covariate_file: Path | None = None
    """A table of the covariates, if all data sets share them. Rows are matched by id, or else by their order."""
    truth_file: Path | None = None
    """A table with a row for each setting and replicate, whose columns ate, att or satt replace those truths."""
    test_file: Path | None = None
    """Other units of the same data sets, laid out as `file` is. `cate` is then asked of those."""
    columns: dict[Role, str] = {}
    """The column of each role whose name is not a usual one."""
    covariates: Names = ()
    """The covariates. By default, all columns that have no role."""
    categorical: Names = ()
    """The covariates whose numbers are codes."""
    ignore: Names = ()
    """Columns that are neither covariates nor in a role."""
    header: Names = ()
    """For files with no header row, the names of the first columns. IHDP's own files need none."""
    standardise: bool = False
    """Whether to divide a data set's outcomes and truths by the SD of its outcomes, unless those are 0 or 1."""

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        """A fault in the files' layout stops the sweep before it starts, rather than failing each fit."""
        self._sample(self._keys()[0])
        return self

    def simulate(self, context: Context) -> Sample[Point]:
        if context.replicate >= len(keys := self._keys()):
            raise NotApplicable(f"there is no data set left: {self.file.name} has {len(keys):,} for this cell")
        data, truth = self._sample(keys[context.replicate])
        scale = self._scale(data)
        truth = {estimand: value / scale for estimand, value in truth.items()}
        return Sample(replace(data, outcome=data.outcome / scale), truth)

    def paired(self, answers: "str | Path | pd.DataFrame") -> "pd.DataFrame":
        """Return other software's answers on these data sets, ready for `causalarena.load([folder, table])`.

        `answers` has the files' own setting and replicate for each fit. They become this cell's replicate, and the
        columns estimate, se, lower and upper are standardised as the outcomes are. Other cells' rows are left out.
        """
        import pandas as pd

        from causalarena.tables import read_table
        from causalarena_scenarios.point.data_sets import rows_by_key

        table = read_table(answers, ("estimator", "setting", "replicate", "estimate"))
        rows_of, replicate, scale = rows_by_key(table), np.full(len(table), -1), np.ones(len(table))
        for place, key in enumerate(self._keys()):
            if key in rows_of:
                replicate[rows_of[key]] = place
                scale[rows_of[key]] = self._scale(self._sample(key)[0]) if self.standardise else 1
        if (replicate < 0).all():
            raise InputError(f"no row of {table.source} has a setting and a replicate of {self.file}")
        scaled = ("estimate", "se", "lower", "upper", "truth")
        columns = {name: table.values(name) for name in ("estimator", "estimand", "seconds") if table.has(name)}
        columns |= {name: table.numbers(name) / scale for name in scaled if table.has(name)}
        return pd.DataFrame(columns | {"replicate": replicate})[replicate >= 0]

    def _data_sets(self, file: Path) -> dict:
        from causalarena_scenarios.point.data_sets import data_sets
        from causalarena_scenarios.point.known_truths import EXPECTED

        return data_sets(file, (*self.columns.values(), *EXPECTED), self.header)

    def _keys(self) -> "list[Key]":
        """Return the setting and the replicate of each of this cell's data sets, in order."""
        from causalarena_scenarios.point.data_sets import label

        found, wanted = self._data_sets(self.file), label(self.setting)
        if keys := [key for key in found if wanted in (None, key[0])]:
            return keys
        settings = [str(setting) for setting in dict.fromkeys(setting for setting, _ in found) if setting is not None]
        shown = ", ".join(settings if len(settings) < 9 else [*settings[:3], "...", settings[-1]])
        raise InputError(f"{self.file} has no setting {self.setting}; it has {shown or 'no settings'}")

    def _sample(self, key: "Key") -> tuple[Point, dict]:
        from causalarena_scenarios.point.known_truths import Layout, sample_from, stated_truths

        def of_this(entries: dict, file: Path) -> Any:
            if key not in entries:
                named = [f"{name} {value}" for name, value in zip(("setting", "replicate"), key, strict=True)]
                raise InputError(f"{file} has nothing for {' and '.join(n for n in named if not n.endswith(' None'))}")
            return entries[key]

        columns: dict = self.columns
        layout = Layout(columns, self.covariate_file, self.covariates, self.categorical, self.ignore)
        sample = sample_from(self._data_sets(self.file)[key](), layout)
        data, truth = sample.data, dict(sample.truth)
        if self.truth_file:
            truth |= of_this(stated_truths(self.truth_file), self.truth_file)
        if self.test_file:
            test = sample_from(of_this(self._data_sets(self.test_file), self.test_file)(), layout)
            if test.data.names != data.names or "cate" not in test.truth:
                raise InputError(
                    f"{self.test_file} needs the covariates and categories of {self.file}, and the effects"
                )
            data, truth["cate"] = replace(data, new_covariates=test.data.covariates), test.truth["cate"]
        if not truth:
            raise InputError(f"{self.file} holds no truth. It needs y0 and y1, mu0 and mu1, effect, or a truth_file")
        return data, truth

    def _scale(self, data: Point) -> float:
        return (float(data.outcome.std(ddof=1)) or 1.0) if self.standardise and not data.binary else 1.0
