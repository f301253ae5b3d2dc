"""What `Estimator.explain` may show of a fit, in the report of `causalarena estimate`."""

from collections.abc import Mapping
from dataclasses import dataclass

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Histogram:
    """The distribution of a quantity in one or more groups. The report holds only the counts in its bins."""

    title: str
    caption: str
    quantity: str
    groups: Mapping[str, ArrayLike]
    logarithmic: bool = False


@dataclass(frozen=True)
class Line:
    """`y` against `x`, with a horizontal rule at `threshold`. The line breaks where `y` is not finite."""

    title: str
    caption: str
    x_name: str
    x: ArrayLike
    y_name: str
    y: ArrayLike
    threshold: float | None = None


Exhibit = Histogram | Line
