from dataclasses import dataclass


@dataclass(frozen=True)
class Design:
    """All that decides the trained surrogate."""

    leads: int
    samples: int
    blocks: tuple[int, ...]
    width: int
    n_train: int
    epochs: int
