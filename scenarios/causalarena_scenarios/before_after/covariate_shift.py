from typing import Annotated

from pydantic import Field

from causalarena_scenarios.before_after.process import ShiftedTreatment, Treatment
from causalarena_scenarios.before_after.surrogacy import Learner, Surrogacy


class CovariateShift(Surrogacy):
    """As `surrogacy`, but the treated start with higher measurements than the controls.

    Measurements mean the same in both groups, so weighting the controls removes the bias. The default learner is
    wrong on purpose: a good surrogate errs alike everywhere, and then even unweighted `ppi` holds.
    """

    name = "covariate-shift"
    shared_across = (*Surrogacy.shared_across, "shift")

    learner: Learner = "linear"
    shift: Annotated[float, Field(ge=-2, le=2)] = 0.4

    def treatment(self) -> Treatment:
        return ShiftedTreatment(bump=0.5, shift=self.shift)
