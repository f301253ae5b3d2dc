"""The record of one fit for one estimand, as it travels from a worker to the store."""

from collections.abc import Mapping
from typing import NamedTuple

FAILED = ("error", "timeout", "crashed")


class Scores(NamedTuple):
    estimate: float | None = None
    se: float | None = None
    lower: float | None = None
    upper: float | None = None
    truth: float | None = None
    mae: float | None = None
    mse: float | None = None


class Row(NamedTuple):
    cell: str
    method: str
    estimand: str
    replicate: int
    status: str
    estimate: float | None
    se: float | None
    lower: float | None
    upper: float | None
    truth: float | None
    mae: float | None
    mse: float | None
    seconds: float | None
    shared_seconds: float | None
    message: str | None
    device: str
    data_hash: str | None
    diagnostics: Mapping[str, float]
