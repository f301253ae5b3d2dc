"""What a plugin may draw on besides its parameters and its data."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from causalarena.plugin.digest import digest

Result = TypeVar("Result")


@dataclass(slots=True)
class SharedSteps:
    """The outcomes of shared steps, and their costs in seconds."""

    outcomes: dict[Any, tuple[Any, Exception | None, float]] = field(default_factory=dict)
    off_the_clock: Callable[[], AbstractContextManager] = nullcontext


class Context:
    """Randomness, the confidence level, the device, and work shared with other plugins.

    The engine makes one for each call. To try a plugin by hand, `Context(seed=1)` will do.
    """

    __slots__ = (
        "_replicate",
        "_rng",
        "_seed",
        "_steps",
        "_stream",
        "device",
        "level",
        "shared_seconds",
        "waited_seconds",
    )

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
        self.shared_seconds = 0.0  # what the shared steps asked for cost, whoever computed them
        self.waited_seconds = 0.0  # how long this caller spent inside `shared` and `setting_up`
        self._seed = seed
        self._replicate = replicate
        self._stream = seed if stream is None else stream
        self._steps = steps or SharedSteps()
        self._rng: np.random.Generator | None = None

    @property
    def rng(self) -> np.random.Generator:
        if self._rng is None:
            # Equal to SeedSequence(stream, spawn_key=(replicate,)), in half the time.
            words = np.frombuffer((self._stream | self._replicate << 128).to_bytes(20, "little"), "<u4")
            self._rng = np.random.Generator(np.random.PCG64(np.random.SeedSequence(words)))
        return self._rng

    def shared(self, step: Callable[..., Result], *args: Any) -> Result:
        """Return `step(context, *args)`, computed once for everyone who asks alike in this replicate.

        The step has its own random stream, and arguments and results are copied, so it never matters who
        asks first.
        """
        asked = perf_counter()
        function, identity = _identify(step)
        stream = int.from_bytes(digest(self._seed, identity, args))
        key = (function, stream, self._replicate, self.device)
        if key not in self._steps.outcomes:
            self._steps.outcomes[key] = self._compute(step, args, stream)
        result, error, seconds = self._steps.outcomes[key]
        result = deepcopy(result)
        self.shared_seconds += seconds
        self.waited_seconds += perf_counter() - asked
        if error is not None:
            raise error
        return result

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """For what a worker does once, such as starting a program: it has its own timeout, and is no fit's time."""
        started = perf_counter()
        try:
            with self._steps.off_the_clock():
                yield
        finally:
            self.waited_seconds += perf_counter() - started

    def _compute(self, step: Callable, args: tuple, stream: int) -> tuple[Any, Exception | None, float]:
        own = Context(self._seed, self._replicate, self.level, self.device, stream, self._steps)
        result = error = None
        started = perf_counter()
        with self._steps.off_the_clock():
            try:
                result = step(own, *deepcopy(args))
            except Exception as raised:
                error = raised
                traceback.clear_frames(raised.__traceback__)  # they may hold the memory that ran out
        return result, error, perf_counter() - started - own.waited_seconds + own.shared_seconds


def _identify(step: Callable) -> tuple[Any, Any]:
    """What the cache tells steps apart by, and what seeds this one: its name, or its contents if it has none."""
    if isinstance(step, partial):
        function, identity = _identify(step.func)
        return function, (identity, step.args, step.keywords)
    if not hasattr(step, "__qualname__"):
        return type(step), step
    return step, step if step.__name__ == "<lambda>" else step.__qualname__
