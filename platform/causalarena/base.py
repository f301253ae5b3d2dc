"""What scenarios and estimators are, the records that they exchange, and the context that they are given."""

import traceback
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from hashlib import sha256
from importlib.util import find_spec
from time import perf_counter
from types import GenericAlias
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, model_validator

from causalarena.exhibits import Exhibit
from causalarena.plugins.hashing import CacheDigest, global_generators
from causalarena.plugins.modules import note_imported_sources

if TYPE_CHECKING:
    import pandas as pd

Result = TypeVar("Result")
Data = TypeVar("Data")
EVERY_REPLICATE = 2**32 - 1
"""The steps of `once` are seeded as this replicate, which no sweep reaches."""


class StepOutcome(NamedTuple):
    result: Any
    error: Exception | None
    warnings: list[str]
    seconds: float


class SharedSteps:
    """The outcomes of the shared steps so far. The engine's subclass also isolates each step from its asker."""

    def __init__(self) -> None:
        self.outcomes: dict[Any, StepOutcome] = {}
        self.lasting: dict[Any, Any] = {}
        """The outcomes of `once`, which outlast a replicate."""
        self.warnings: list[str] = []

    def once(self, key: tuple, call: tuple, compute: Callable[[], StepOutcome]) -> StepOutcome:
        """Return the outcome of a call: its settings, its step and its arguments. `key` identifies it in memory."""
        if key not in self.lasting:
            self.lasting[key] = compute()
        return self.lasting[key]

    def clock(self) -> float:
        return perf_counter()

    def apart(self, context: "Context") -> AbstractContextManager:
        """Give the work in this context a timeout of its own, and global generators that are seeded from `context`."""
        return nullcontext()


class Context:
    """What a plugin may draw on besides its parameters and its data. The engine makes one for each call.

    Args:
        seed: The sweep's seed.
        replicate: The replicate's number, from 0.
        level: The confidence level of intervals.
        device: "cuda" if the plugin asked for a GPU and got one, and otherwise "cpu".
        stream, steps: The engine passes these. To try a plugin by hand, leave them out.

    >>> Context(seed=1).rng.random() == Context(seed=1).rng.random()
    True
    """

    def __init__(
        self,
        seed: int = 0,
        replicate: int = 0,
        level: float = 0.95,
        device: str = "cpu",
        stream: int | None = None,
        steps: SharedSteps | None = None,
    ) -> None:
        self.level = level
        self.device = device
        self.shared_seconds = 0.0  # This counts the shared steps that were asked for, whoever computed them.
        self.waited_seconds = 0.0  # This is the time spent inside `shared`, `once` and `setting_up`.
        self._seed = seed
        self._replicate = replicate
        self._stream = seed if stream is None else stream
        self._steps = steps or SharedSteps()
        self._rng: np.random.Generator | None = None

    @property
    def replicate(self) -> int:
        """The replicate's number, from 0, for a scenario that reads its data sets rather than drawing them."""
        return self._replicate

    @property
    def rng(self) -> np.random.Generator:
        """A random generator for this call alone."""
        if self._rng is None:
            # This equals SeedSequence(stream, spawn_key=(replicate,)), and takes half the time.
            words = np.frombuffer((self._stream | self._replicate << 128).to_bytes(20, "little"), "<u4")
            self._rng = np.random.Generator(np.random.PCG64(np.random.SeedSequence(words)))
        return self._rng

    def shared(self, step: Callable[..., Result], *args: Any) -> Result:
        """Return `step(context, *args)`, computed once for all who ask for it with equal arguments in this replicate.

        The step has its own random stream, and its arguments and result are copied, so it never matters who asks first.

        >>> def draw(context, size):
        ...     return context.rng.random(size).tolist()
        >>> context = Context()
        >>> context.shared(draw, 2) == context.shared(draw, 2)
        True
        """
        steps, asked = self._steps, self._steps.clock()
        key, stream = self._key(step, args, self._replicate)
        if key not in steps.outcomes:
            steps.outcomes[key] = self._compute(step, args, stream, self._replicate)
        self.shared_seconds += steps.outcomes[key].seconds
        return self._result(steps.outcomes[key], asked)

    def once(self, step: Callable[..., Result], *args: Any) -> Result:
        """Return `step(context, *args)`, as `shared` does, but with one result for all replicates.

        A sweep keeps the result in its results folder, so this suits a truth that takes long to compute.

        >>> def median(context, size):
        ...     return float(np.median(context.rng.exponential(size=size)))
        >>> Context(replicate=0).once(median, 1000) == Context(replicate=1).once(median, 1000)
        True
        """
        asked = self._steps.clock()
        key, stream = self._key(step, args, EVERY_REPLICATE)
        compute = partial(self._compute, step, args, stream, EVERY_REPLICATE)
        settings = (stream, self.level, self.device)
        return self._result(self._steps.once((key, settings), (settings, step, args), compute), asked)

    def _key(self, step: Callable, args: tuple, replicate: int) -> tuple[tuple, int]:
        """Return what tells this call from all others in this process, and the number that seeds it."""
        function, identity = _identify(step)
        hasher = CacheDigest()
        stream = int.from_bytes(hasher.of((self._seed, identity, args)))
        return (function, stream, *hasher.distinctions, replicate, self.device), stream

    def _result(self, outcome: StepOutcome, asked: float) -> Any:
        result = deepcopy(outcome.result)
        self._steps.warnings += outcome.warnings
        self.waited_seconds += self._steps.clock() - asked
        if outcome.error is not None:
            raise outcome.error
        return result

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Wrap what a worker does once, such as loading a model. It has its own timeout, and is in no fit's time."""
        started = self._steps.clock()
        try:
            with self._steps.apart(Context(self._seed, device=self.device)):
                yield
        finally:
            self.waited_seconds += self._steps.clock() - started

    def _compute(self, step: Callable, args: tuple, stream: int, replicate: int) -> StepOutcome:
        steps = self._steps
        own = Context(self._seed, replicate, self.level, self.device, stream, steps)
        result = error = None
        started, earlier = steps.clock(), len(steps.warnings)
        with steps.apart(own):
            try:
                result = step(own, *deepcopy(args, {id(generator): generator for generator in global_generators()}))
            except Exception as raised:
                error = raised
                traceback.clear_frames(raised.__traceback__)  # They may hold the memory that ran out.
        warned, steps.warnings[earlier:] = steps.warnings[earlier:], []
        return StepOutcome(result, error, warned, steps.clock() - started - own.waited_seconds + own.shared_seconds)


def with_steps(context: Context, steps: SharedSteps) -> Context:
    """Return an unused context with the same seeds, whose shared steps are those given. `once` keeps its results."""
    steps.lasting = context._steps.lasting
    return Context(context._seed, context._replicate, context.level, context.device, context._stream, steps)


def global_seed(context: Context) -> bytes:
    """Return the bytes that seed `random`, `np.random` and torch for a call."""
    return sha256(b"%d %d" % (context._stream, context._replicate)).digest()


def _identify(step: Callable) -> tuple[Any, Any]:
    """Return what the cache tells this step by, and what seeds it: its name, or its contents if it has none."""
    if isinstance(step, partial):
        function, identity = _identify(step.func)
        return function, (identity, step.args, step.keywords)
    if not hasattr(step, "__qualname__"):
        return type(step), step
    return step, step if step.__name__ == "<lambda>" else step.__qualname__


class NotApplicable(Exception):
    """Raise this, with the reason, where a method is undefined. It counts as no failure.

    >>> str(NotApplicable("it needs 2 labelled people"))
    'it needs 2 labelled people'
    """


@dataclass(frozen=True)
class Ratio:
    """The ratio in which `estimate` also shows an estimand that is on a log scale.

    Args:
        name: The ratio's name.
        meaning: A phrase that explains it.
        sign: 1 if the ratio is exp(estimand), and -1 if it is exp(-estimand).

    >>> Estimand("log_odds_ratio", ratio=Ratio("odds_ratio", "the odds if treated over those if not")).ratio.sign
    1
    """

    name: str
    meaning: str = ""
    sign: int = 1


@dataclass(frozen=True)
class Estimand:
    """A quantity to estimate. In a plugin's `estimands`, a bare name stands for one with no details.

    Args:
        name: What truths and estimates call it.
        meaning: A phrase that explains it, which `estimate` and `list` print.
        null: Its value when there is no effect, which `power` tests against.
        elements: For a vector, the names of its parts, in order. Each is scored by itself, and the whole jointly.
        ratio: For an estimand on a log scale, the ratio to show beside it.
        mean_of: The individual effect of which this is the average. `estimate` shows it in place of their mean.

    >>> Estimand("risk_ratio", "risk if treated over risk if not", null=1).null
    1
    """

    name: str
    meaning: str = ""
    _: KW_ONLY
    null: float = 0
    elements: Sequence[str | int] = ()
    ratio: Ratio | None = None
    mean_of: str | None = None


@dataclass(frozen=True)
class Sample(Generic[Data]):
    """One simulated data set with its truth.

    Args:
        data: What estimators are given.
        truth: The true value of each estimand that is defined for it: a number, or an array with one for each unit.
        diagnostics: Numbers to store with every fit of this data set.

    >>> Sample([0.8, 1.3], truth={"mean": 1.0}).truth
    {'mean': 1.0}
    """

    data: Data
    truth: Mapping[str, ArrayLike]
    diagnostics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Estimate:
    """An answer for one estimand.

    Args:
        estimand: The estimand's name.
        value: A number, or one for each unit or element. A test alone has none.
        se: The standard error. Without limits, it gives a normal interval at `context.level`.
        lower, upper: The limits, which may be infinite and need no SE. Like `se`, each is one number for each unit or
            element, or else one number, for their mean.
        diagnostics: Numbers to store with the fit.
        p_value: That of a test of the estimand's null value.

    >>> Estimate("att", 0.5, se=0.1).se
    0.1
    """

    estimand: str
    value: ArrayLike | None = None
    se: Any = None
    lower: Any = None
    upper: Any = None
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    p_value: Any = None


class Plugin(BaseModel):
    """Fields are parameters: typed, validated and frozen. Class variables are declarations."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_default=True, protected_namespaces=(), arbitrary_types_allowed=True
    )

    name: ClassVar[str]
    estimands: ClassVar[tuple[Any, ...]]
    """A class may declare `Estimand` records here. They move to `estimand_records`, and leave their names."""
    estimand_records: ClassVar[Mapping[str, Estimand]] = {}
    cpus: ClassVar[float] = 1
    gpus: ClassVar[float] = 0
    optional_libraries: ClassVar[Mapping[str, str]] = {}
    """The modules that it needs and that may be absent, each with what pip must install to give it."""

    @model_validator(mode="after")
    def _has_its_libraries(self) -> Self:
        for module, requirement in self.optional_libraries.items():
            if find_spec(module) is None:
                raise ValueError(f"it needs the library {module}. Install that with: pip install '{requirement}'")
        return self

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        note_imported_sources()
        declared = getattr(cls, "estimands", None)
        if isinstance(declared, tuple | list) and (records := {e.name: e for e in declared if isinstance(e, Estimand)}):
            cls.estimand_records = {**cls.estimand_records, **records}
            cls.estimands = tuple(e.name if isinstance(e, Estimand) else e for e in declared)
        if cls.__pydantic_complete__:
            # A class defined in a function would otherwise take all of that function's variables to the workers.
            cls.__pydantic_parent_namespace__ = None

    if not TYPE_CHECKING:
        # pydantic would make `Estimator[Draws]` a new class, which exists on the driver and on no worker.
        __class_getitem__ = classmethod(GenericAlias)


class Scenario(Plugin, Generic[Data]):
    """Simulates data and knows the truth. Annotated fields are its parameters.

    Attributes:
        name: What sweeps call it.
        estimands: The names, or `Estimand` records, of its truths.
        shared_across: Cells that differ only in these parameters run together, and so share `context.shared` steps.
        easy_case: Parameters that make it a cheap and fair test, on which `check` tries every estimator of such data.
            Like `name`, it counts only in the class that sets it.
        cpus, gpus: What a task asks Ray for.

    >>> class Normal(Scenario[list]):
    ...     name, estimands = "normal", ("mean",)
    ...     n: int = 100
    ...     def simulate(self, context):
    ...         return Sample(list(context.rng.normal(1, 1, self.n)), truth={"mean": 1.0})
    >>> len(Normal(n=5).simulate(Context(seed=1)).data)
    5
    """

    shared_across: ClassVar[tuple[str, ...]] = ()
    easy_case: ClassVar[Mapping[str, Any] | None] = None

    @abstractmethod
    def simulate(self, context: Context) -> Sample[Data]:
        """Draw one data set, taking all randomness from `context`."""

    def oracle(self, context: Context) -> Mapping[str, float] | None:
        """Find the mean of each truth by brute force from `context.rng`, so that `check` can test the stated one."""
        return None

    def violates(self) -> Mapping[str, str]:
        """Return the assumptions that fail at these parameters, each with the reason."""
        return {}


class Estimator(Plugin, Generic[Data]):
    """Estimates from the data alone. Annotated fields are its parameters.

    Attributes:
        name: What sweeps and `estimate` call it.
        estimands: The names, or `Estimand` records, of what it estimates.
        assumes: The names of its assumptions. `check` expects no calibration on a scenario that violates one.
        biased_on: By scenario name, why it is biased on one that does not declare the violation.
        uses_covariates: If False, `estimate` says that the result is not adjusted for those that the user gave.
        cpus, gpus: What a task asks Ray for.

    >>> class Mean(Estimator[list]):
    ...     name, estimands = "mean", ("mean",)
    ...     def estimate(self, data, context):
    ...         return Estimate("mean", sum(data) / len(data))
    >>> Mean().estimate([1, 2], Context()).value
    1.5
    """

    assumes: ClassVar[tuple[str, ...]] = ()
    biased_on: ClassVar[Mapping[str, str]] = {}
    uses_covariates: ClassVar[bool] = True

    @abstractmethod
    def estimate(self, data: Data, context: Context) -> Estimate | Sequence[Estimate]:
        """Fit one data set, taking all randomness from `context`."""

    def reports(self) -> Sequence[str]:
        """Return the declared estimands that these parameters give. Override this if that is not all of them."""
        return self.estimands

    def estimate_many(
        self, datasets: Sequence[Data], contexts: Sequence[Context]
    ) -> Sequence[Estimate | Sequence[Estimate]]:
        """Fit several replicates of one cell. Override this where fitting them together is faster."""
        return [self.estimate(data, context) for data, context in zip(datasets, contexts, strict=True)]

    def explain(self, data: Data, context: Context) -> Sequence[Exhibit]:
        """Return charts of a fit, such as its weights, for the report of `estimate`. Sweeps never call this."""
        return ()


class Measure(Plugin):
    """A performance measure of your own. It is ranked, charted and logged as the built-in ones are.

    Attributes:
        name: Its column on the leaderboard.
        best: Which values win: "low", "high" or "zero".

    >>> class MedianError(Measure):
    ...     name, best = "median_error", "zero"
    ...     def score(self, fits):
    ...         return (fits.estimate - fits.truth).median()
    >>> from causalarena import leaderboard
    >>> "median_error_mcse" in leaderboard("results/example", plugins=[MedianError], by="median_error")
    True
    """

    estimands = ()
    best: ClassVar[Literal["low", "high", "zero"]] = "low"

    @abstractmethod
    def score(self, fits: "pd.DataFrame") -> float:
        """Score the successful fits of one cell, estimator and estimand, which have the export's columns."""
