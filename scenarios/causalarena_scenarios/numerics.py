"""The numerical tools that several families of scenarios use."""

import numpy as np


def expit(x: np.ndarray) -> np.ndarray:
    """Turn log odds into probabilities. SciPy's own would add its import to the start of every worker."""
    return 1 / (1 + np.exp(-x))
