from dataclasses import replace

from causalarena_scenarios.before_after.process import Process, Treatment
from causalarena_scenarios.before_after.surrogacy import Surrogacy


class Confounded(Surrogacy):
    """As `surrogacy`, with a hidden cause of both treatment and the outcome.

    The hidden cause acts through the second latent coordinate, so the measurements reveal it only when
    `rho_x2` is 1. `as_published` restarts every treated person's first coordinate from zero: the paper's
    text does not, but its tables do.
    """

    name = "confounded"
    shared_across = (*Surrogacy.shared_across, "as_published")

    as_published: bool = False

    def process(self) -> Process:
        return replace(super().process(), confounding=0.5)

    def treatment(self) -> Treatment:
        return Treatment(bump=0.8 if self.dynamics == "linear" else 0.5, reset=self.as_published)
