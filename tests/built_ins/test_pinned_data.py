"""A release never moves a built-in scenario's data. Add a line for a new scenario, and never change one."""

import json

import numpy as np
import pytest

import causalarena
from causalarena import Estimate, Estimator
from causalarena.problems import BeforeAfter, Point, Visits
from tests.helpers.paths import STORED
from tests.helpers.units import units

PINNED = [json.loads(line) for line in (STORED / "data.jsonl").read_text().splitlines()]
# Fitted models may differ a little on another CPU. A moved seed changes the first digit.
TOLERANCE = {"pred": 0.003, "truth": 1e-6, "": 1e-9}


def checksum(values):
    """A weighted mean, so that it also notices a change of order. A hash would not allow for rounding."""
    values = np.nan_to_num(np.ravel(values).astype(float), nan=7)
    return float(values @ np.cos(np.arange(len(values))) / max(1, len(values)) ** 0.5)


class BeforeAfterChecksums(Estimator[BeforeAfter]):
    name = "before-after-checksums"
    estimands = ("att",)

    def estimate(self, data, context):
        columns = ("x_pre", "x_post", "pred_pre", "pred_post", "outcome")
        sums = {f"{c} {g}": checksum(getattr(getattr(data, g), c)) for g in ("treated", "controls") for c in columns}
        return Estimate("att", 0.0, diagnostics=sums)


class VisitsChecksums(Estimator[Visits]):
    name = "visits-checksums"
    estimands = ("average_psi",)

    def estimate(self, data, context):
        columns = {c: getattr(data, c) for c in ("start", "stop", "treatment", "event", "dropout", "planned_end")}
        sums = {f"{name} visits": checksum(values) for name, values in (columns | data.covariates).items()}
        return Estimate("average_psi", 0.0, diagnostics=sums)


class PointChecksums(Estimator[Point]):
    name = "point-checksums"
    estimands = ("ate",)

    def estimate(self, data, context):
        columns = ("covariates", "treated", "outcome", "cate_covariates")
        return Estimate("ate", 0.0, diagnostics={f"{c} units": checksum(getattr(data, c)) for c in columns})


def checksums(scenario, parameters, out):
    kinds = {"BeforeAfter": BeforeAfterChecksums, "Visits": VisitsChecksums, "Point": PointChecksums}
    estimator = kinds[causalarena.describe(scenario).data]
    if "file" in parameters:
        units().assign(effect=1, replicate=lambda table: table.index % 2).to_csv(parameters["file"], index=False)
    options = {"out": out, "workers": 0, "gpus": "off", "tracking": False, "report": False, "progress": False}
    fits = causalarena.run(scenarios=[{scenario: parameters}], estimators=[estimator], seed=3, replicates=2, **options)
    row = fits.export().iloc[1]
    assert row.status == "ok", row.message
    return {"truth": row.truth} | {name.removeprefix("diagnostic."): row[name] for name in row.index if " " in name}


@pytest.mark.parametrize("pinned", PINNED, ids=lambda pinned: pinned["scenario"])
def test_the_data_are_those_of_earlier_releases(pinned, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = checksums(pinned["scenario"], pinned["parameters"], tmp_path / "out")
    for name, expected in pinned["checksums"].items():
        # The waveform's measurements are a network's features.
        kind = "pred" if pinned["scenario"] == "waveform" and name.startswith("x_") else name
        tolerance = next(tolerance for prefix, tolerance in TOLERANCE.items() if kind.startswith(prefix))
        assert found[name] == pytest.approx(expected, abs=tolerance), name


def test_every_built_in_scenario_is_pinned():
    listed = causalarena.list_plugins().query("kind == 'scenario'").name
    built_in = {name for name in listed if causalarena.describe(name, kind="scenario").source.startswith("causalarena")}
    assert built_in == {pinned["scenario"] for pinned in PINNED}
