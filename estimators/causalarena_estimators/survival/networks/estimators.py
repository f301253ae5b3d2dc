"""The estimators `ge-score`, `ge-mimic` and `ge-basis`, which differ in their contrast of treatment."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from causalarena import Context, Estimate, Estimator
from causalarena.exhibits import Exhibit
from causalarena.problems import Visits
from causalarena_estimators.survival.nuisance import Nuisances
from causalarena_estimators.survival.treatment import overlap, treatment_exhibits

DEFAULTS = {"starts": 5, "epochs": 500, "penalty": None, "batches": 1, "as_published": False}
PUBLISHED = {"starts": 20, "epochs": 300, "penalty": 10.0}


class BlipNetwork(Estimator[Visits]):
    """A recurrent network for psi, trained until untreated lifetime is uncorrelated with a contrast of treatment.

    A contrast is the treatment minus what its model expects. The assumptions are those of G-estimation. One moment
    condition for each visit cannot identify the weights, so except in `ge-basis` the data determine about one level of
    psi for each visit, and little more.
    """

    estimands = ("psi", "average_psi")
    gpus = 0.25
    mimics: ClassVar[int] = 0
    basis: ClassVar[bool] = False

    cell: Literal["rnn", "lstm"] = "rnn"
    """The kind of recurrent cell."""
    hidden: Annotated[int, Field(ge=1, le=256)] = 1
    """The number of hidden units."""
    starts: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The number of random starts: 5 by default, or 20 as published."""
    epochs: Annotated[int, Field(ge=1)] | None = None
    """The number of passes over the training data: 500 by default, or 300 as published."""
    penalty: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """The weight in the loss of the variance of psi at each visit. A larger one makes psi more nearly constant. By
    default it is 10 for each input and at least 30, or 10 as published."""
    inputs: Annotated[list[str], Field(min_length=1)] | None = None
    """What psi may depend on, among the covariates and `previous_treatment`; all of them by default."""
    dependence: Literal["linear", "distance"] = "linear"
    """How the loss measures dependence. Distance covariance is a little more accurate, and much slower."""

    def defaults(self) -> dict[str, Any]:
        """Return the settings of training that hold where no parameter gives one."""
        return DEFAULTS

    def estimate(self, data: Visits, context: Context) -> list[Estimate]:
        return self.estimate_many([data], [context])[0]

    def estimate_many(self, datasets: Sequence[Visits], contexts: Sequence[Context]) -> list[list[Estimate]]:
        from causalarena_estimators.survival.networks.blip import Settings, fit_blips

        parameters: dict[str, Any] = {field.name: getattr(self, field.name, None) for field in fields(Settings)}
        unset = {name: value for name, value in self.defaults().items() if parameters[name] is None}
        return fit_blips(datasets, contexts, Settings(**parameters | unset))

    def explain(self, data: Visits, context: Context) -> list[Exhibit]:
        return treatment_exhibits(Nuisances(data))


class PaperNetwork(BlipNetwork):
    """A network that the paper describes, and that can be trained exactly as it says."""

    published_batches: ClassVar[int] = 1

    as_published: bool = False
    """Whether to use the paper's loss, exposure network and training. They give no interval, and invent harm where
    events are few."""

    @model_validator(mode="after")
    def _one_loss(self) -> Self:
        if self.as_published and self.dependence != "linear":
            raise ValueError("the published loss is linear; leave out either as_published or dependence")
        return self

    def defaults(self) -> dict[str, Any]:
        return PUBLISHED | {"batches": self.published_batches} if self.as_published else DEFAULTS

    def explain(self, data: Visits, context: Context) -> list[Exhibit]:
        if not self.as_published:
            return super().explain(data, context)
        from causalarena_estimators.survival.networks.exposure import exposures
        from causalarena_estimators.survival.networks.panel import Panel

        return [overlap(data, exposures([data], [context])[0].probability[Panel(data).cells])]


class GeScore(PaperNetwork):
    """Neural G-estimation against the residual of treatment."""

    name = "ge-score"
    published_batches = 4


class GeMimic(PaperNetwork):
    """Neural G-estimation against 100 treatments redrawn from their model."""

    name = "ge-mimic"
    mimics = 100


class GeBasis(BlipNetwork):
    """Neural G-estimation against the residual of treatment times each input, which identifies how psi varies."""

    name = "ge-basis"
    basis = True
