"""Rules such as `x2 > 0`, on a measurement before treatment."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

RULE = re.compile(r"\s*x([12])\s*([<>])=?\s*([-+]?(?:\d+\.?\d*|\.\d+))\s*", re.IGNORECASE)
WIDEST_CUT = 2


@dataclass(frozen=True)
class Subgroup:
    column: int
    sign: int
    cut: float

    @classmethod
    def parse(cls, rule: str) -> Self:
        match = RULE.fullmatch(rule)
        if not match or abs(float(match[3])) > WIDEST_CUT:
            raise ValueError(f"compare x1 or x2 with a number from -{WIDEST_CUT} to {WIDEST_CUT}, as in 'x2 > 0'")
        return cls(int(match[1]) - 1, 1 if match[2] == ">" else -1, float(match[3]))

    def __str__(self) -> str:
        return f"x{self.column + 1} {'>' if self.sign > 0 else '<'} {self.cut + 0:.15f}".rstrip("0").rstrip(".")

    def excess(self, measurement: np.ndarray) -> np.ndarray:
        return self.sign * (measurement - self.cut)

    def holds(self, x_pre: np.ndarray) -> np.ndarray:
        return self.excess(x_pre[:, self.column]) > 0
