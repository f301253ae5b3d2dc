import numpy as np

from causalarena import Estimate, NotApplicable


def sum_of_means(terms: dict[str, np.ndarray]) -> Estimate:
    """The ATT as a sum of the means of independent samples, each named for the people in it."""
    for people, values in terms.items():
        if len(values) < 2:
            raise NotApplicable(f"needs at least 2 {people}, and there are {len(values)}")
    variance = sum(values.var(ddof=1) / len(values) for values in terms.values())
    return Estimate("att", sum(values.mean() for values in terms.values()), se=variance**0.5)
