"""The declarations of the problem `point`."""

from typing import TYPE_CHECKING

from causalarena.base import Estimand
from causalarena.problems.base import Problem
from causalarena.problems.point.data import Point

if TYPE_CHECKING:
    from causalarena.tables import TableReader


class PointProblem(Problem[Point]):
    """The effect of one binary treatment on an outcome, adjusted for covariates."""

    name = "point"
    estimands = (
        Estimand("ate", "the average effect of treatment in the population that the rows are drawn from"),
        Estimand("att", "the average effect in the treated part of that population"),
        Estimand("satt", "the average effect on the very units that are treated in this table"),
        Estimand("cate", "the average effect on units with the same covariates; shown as its mean over the rows"),
    )
    roles = ("treatment", "outcome")

    def read(self, reader: "TableReader") -> Point:
        import numpy as np

        covariates = np.reshape([*reader.covariates().values()], (-1, len(reader.table))).T
        return Point(covariates, reader.flags("treatment"), reader.numbers("outcome"))
