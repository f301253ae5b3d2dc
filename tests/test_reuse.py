"""Seeds depend on the sweep alone, nothing is stale, and nothing is done twice."""

import importlib
import sys
import types

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import causalarena
from causalarena import InputError

SHIFTED = """
    from causalarena import Estimate, Estimator
    from toys import Draws

    class Shifted(Estimator[Draws]):
        name = "shifted"
        estimands = ("mean",)

        def estimate(self, data, context):
            from tools.helper import shift
            return Estimate("mean", data.y.mean() + shift())
"""
NOTEBOOK = """
from dataclasses import dataclass
from functools import cache
import numpy as np
from pydantic import field_validator
from causalarena import Estimate, Estimator, Sample, Scenario

@dataclass(frozen=True)
class Draws:
    y: np.ndarray

SHIFT = 0.5

@cache
def shift():
    return SHIFT

class Normal(Scenario[Draws]):
    name = "normal"
    estimands = ("mean",)
    def simulate(self, context):
        return Sample(Draws(context.rng.normal(size=5)), {"mean": 0.0})

class Mean(Estimator[Draws]):
    name = "mean"
    estimands = ("mean",)
    scale: float = 1
    @field_validator("scale")
    @classmethod
    def keep(cls, scale):
        return scale
    def estimate(self, data, context):
        return Estimate("mean", np.mean(data.y) + shift())
"""


def timeless(results):
    return results.export().drop(columns="seconds")


@pytest.fixture
def shifted(study):
    study.write("mine.py", SHIFTED)
    study.write("tools/helper.py", "from .deep import SHIFT\ndef shift():\n    return SHIFT\n")
    study.write("tools/deep.py", "SHIFT = 1\n")
    study.sweep("[mean, shifted]", plugins="[toys.py, mine.py]")
    assert study.run().fits_run == 20
    return study


def test_a_sweep_grown_in_steps_runs_only_what_is_new_and_equals_one_run_at_once(study):
    study.sweep("[resampled]", replicates=5)
    assert [study.run().fits_run, study.run().fits_run, study.run(replicates=8).fits_run] == [5, 0, 3]
    study.sweep("[resampled, mean]", "[normal: {n: [20, 30]}]", replicates=10)
    grown = study.run()
    assert grown.fits_run == 40 - 8
    study.sweep("[mean, resampled]", "[normal: {n: [20, 30]}]", replicates=10)
    at_once = study.run(out=study.folder / "other")
    assert_frame_equal(timeless(grown), timeless(at_once), check_exact=True)


def test_fewer_replicates_hide_the_rest_and_lose_nothing(study):
    study.sweep()
    study.run()
    assert list(study.run(replicates=4).export().replicate) == [0, 1, 2, 3]
    assert study.run().fits_run == 0


def test_seed_and_level_supersede_fits_and_only_the_seed_moves_data(study):
    study.sweep()
    first, other_level, other_seed = study.run(), study.run(level=0.8), study.run(seed=1)
    assert (other_level.fits_run, other_seed.fits_run) == (10, 10)
    assert list(first.export().estimate) == list(other_level.export().estimate)
    assert not set(first.export().estimate) & set(other_seed.export().estimate)


def test_a_new_parameter_or_a_spelt_out_default_moves_no_seed(study):
    study.sweep()
    before = study.run().export()
    study.edit("toys.py", "    sd: float = 1.0\n", "    sd: float = 1.0\n    unused: int = 3\n")
    study.sweep(scenarios="[normal: {sd: 1}]")
    after = study.run()
    assert after.fits_run == 10
    assert list(after.export().estimate) == list(before.estimate)


def test_seeds_are_those_of_earlier_releases(study):
    study.sweep("[resampled]", replicates=1)
    row = study.run().export().iloc[0]
    assert (row.estimate, row.data_hash) == (pytest.approx(0.653937330562666), "56855ebc6c237f38")


def test_editing_a_helper_recomputes_its_fits_alone_and_undoing_the_edit_costs_nothing(shifted):
    shifted.edit("tools/deep.py", "1", "2")
    results = shifted.run()
    bias = results.leaderboard().set_index("label").bias
    assert (results.fits_run, results.fits) == (10, 20)
    assert bias["shifted"] - bias["mean"] == pytest.approx(2)
    shifted.edit("tools/deep.py", "2", "1")
    assert shifted.run().fits_run == 0


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("tools/deep.py", "SHIFT = 1", "# why\n\nSHIFT   =   (1)"),
        ("mine.py", '    name = "shifted"', "    'Documented.'\n    name = 'shifted'"),
        ("toys.py", "time.sleep(0.05)", "time.sleep(0.5)"),
        (
            "mine.py",
            "class Shifted",
            "import json\nclass New(Estimator[Draws]):\n    x: str = json.dumps(1)\nclass Shifted",
        ),
    ],
)
def test_comments_formatting_and_other_plugins_recompute_nothing(shifted, file, old, new):
    shifted.edit(file, old, new)
    assert shifted.run().fits_run == 0


def test_editing_a_base_class_recomputes_the_plugins_built_on_it(study):
    study.sweep("[mean, stacked]")
    study.run()
    study.edit("toys.py", "no luck", "bad luck")
    assert study.run().fits_run == 10


def test_a_module_edited_after_its_import_is_not_scored_under_its_new_code(study, monkeypatch):
    study.write("by_hand.py", (study.folder / "toys.py").read_text())
    monkeypatch.syspath_prepend(study.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = importlib.import_module("by_hand")
    study.sweep(plugins="[]")
    study.edit("by_hand.py", "normal(1,", "normal(2,")
    with pytest.raises(InputError, match=r"by_hand\.py was edited after Python imported it"):
        study.run(scenarios=[module.Normal()], estimators=[module.Mean()])
    importlib.reload(module)
    results = study.run(scenarios=[module.Normal()], estimators=[module.Mean()])
    assert results.leaderboard().bias[0] == pytest.approx(1, abs=0.3)


def test_a_notebook_plugin_is_compared_by_its_definition(tmp_path, monkeypatch):
    def run_cell(source, number):
        notebook = types.ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", notebook)
        exec(compile(source, f"<cell {number}>", "exec"), vars(notebook))
        plugins = {"scenarios": [notebook.Normal()], "estimators": [notebook.Mean]}
        return causalarena.run(**plugins, replicates=4, out=tmp_path, workers=0, tracking=False).fits_run

    assert run_cell(NOTEBOOK, 1) == 4
    assert run_cell("# a comment\n" + NOTEBOOK.replace("    return SHIFT", "    'Doc.'\n    return SHIFT"), 2) == 0
    assert run_cell(NOTEBOOK.replace("0.5", "0.6"), 3) == 4
    assert run_cell(NOTEBOOK.replace("np.mean", "np.median"), 4) == 4


def test_superseded_rows_stay_on_disk(shifted):
    shifted.edit("tools/deep.py", "1", "2")
    shifted.run()
    assert len(pd.read_parquet(shifted.out / "fits")) == 30
