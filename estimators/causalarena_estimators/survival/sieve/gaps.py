"""How long each interval would have lasted without the event."""

import numpy as np

from causalarena.problems import Visits


def planned_lengths(data: Visits, rng: np.random.Generator) -> np.ndarray:
    """From the schedule, or else drawn from the Kaplan-Meier law of the gaps between visits, given the time lived.

    Drawing assumes that gaps do not depend on history. A typical gap in place of the draw is badly biased.
    """
    end = data.require_planned_end()
    if data.schedule is not None:
        following = np.append(data.schedule[1:], np.inf)[np.searchsorted(data.schedule, data.start)]
        return np.minimum(following, end) - data.start
    lengths = data.stop - data.start
    shares = (lengths / end.max()).round(9)  # so that equal gaps tie in any unit of time
    order = np.lexsort((data.is_last, shares))
    longer = np.cumprod(1 - ~data.is_last[order] / np.arange(len(data), 0, -1))
    reached = longer[np.searchsorted(shares[order], shares[data.event], side="right") - 1]
    drawn = np.searchsorted(-longer, -reached * rng.random(len(reached)), side="right")
    lengths[data.event] = np.append(lengths[order], np.inf)[drawn]
    return np.minimum(lengths, end - data.start)
