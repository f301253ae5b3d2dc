import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import qmc

import causalarena
from causalarena import InputError
from causalarena.sweep.loading import load_sweep
from causalarena.sweep.ranges import Range
from tests.helpers.weak import Space, Weak

UNIT = {"from": 0, "to": 1}


def cells_of(parameters, cells, estimator=Weak):
    keys = {"scenarios": [{Space: parameters}], "estimators": [estimator], "replicates": 1}
    with load_sweep(keys | ({"cells": cells} if cells else {}), {}) as sweep:
        return [cell.parameters for cell in sweep.design.cells]


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e6), st.booleans(), st.floats(0, 1), st.floats(0, 1))
def test_values_stay_in_their_range_and_in_order(low, span, log, one, other):
    low = abs(low) + 1e-9 if log else low
    each = Range.model_validate({"from": low, "to": low + span, "log": log})
    assert each.at(0) == low <= each.at(min(one, other)) <= each.at(max(one, other)) <= each.at(1) == low + span


def test_cells_are_spread_more_evenly_than_random_ones_on_each_scale():
    cells = cells_of({"a": {"from": -1, "to": 3}, "n": {"from": 100, "to": 10_000, "log": True}}, 64)
    assert {type(cell["n"]) for cell in cells} == {int}
    shares = np.array([[(cell["a"] + 1) / 4, np.log10(cell["n"] / 100) / 2] for cell in cells])
    assert np.histogram(shares[:, 1], 4, (0, 1))[0] == pytest.approx([16] * 4, abs=1)
    random = [qmc.discrepancy(points) for points in np.random.default_rng(0).random((20, 64, 2))]
    assert qmc.discrepancy(shares) < min(random) / 2


def test_lists_share_the_cells_equally_and_more_cells_keep_the_earlier_ones():
    entry = {"a": UNIT, "shape": ["flat", "round", "steep"], "b, n": [[0.1, 5], [0.2, 6]]}
    cells = cells_of(entry, 12)
    combinations = [(cell["shape"], cell["b"], cell["n"]) for cell in cells]
    assert [combinations.count(each) for each in set(combinations)] == [2] * 6
    assert all(cell in cells_of(entry, 31) for cell in cells)


def test_whole_numbers_include_both_ends_and_are_not_repeated(caplog):
    assert sorted(cell["n"] for cell in cells_of({"n": {"from": 2, "to": 5}}, 9)) == [2, 3, 4, 5]
    assert "only 4 different cells" in caplog.text


def test_rejected_points_are_reported_and_replaced(caplog):
    cells = cells_of({"a": UNIT, "rejects_above": 0.5}, 10)
    assert (len(cells), max(cell["a"] for cell in cells) <= 0.5) == (10, True)
    assert "a is too large" in caplog.text


@pytest.mark.parametrize(
    ("parameters", "cells", "message"),
    [
        ({"a": UNIT}, None, "add `cells: N`"),
        ({"a": [0, 1]}, 4, "needs a range"),
        ({"a": {"from": 1, "to": 0}}, 4, "must be below"),
        ({"a": {"from": 0, "to": 1, "log": True}}, 4, "must start above 0"),
        ({"a": {"from": 0}}, 4, "'to' is missing"),
        ({"a": {"from": 0, "to": 1, "lgo": True}}, 4, "did you mean 'log'"),
        ({"a": {"from": 0, "to": float("inf")}}, 4, "in the range of a"),
        ({"n": {"from": 0.5, "to": 3}}, 4, "whole ends"),
        ({"nn": UNIT}, 4, "did you mean 'n'"),
        ({"shape": UNIT}, 4, "shape"),
        ({"b": {"from": 2, "to": 3}}, 4, "less than or equal to 1"),
        ({"a": UNIT, "shape": ["flat", "rund"]}, 4, "did you mean 'round'"),
        ({"a": UNIT, "n": [1, 2, 3]}, 2, "must be at least that"),
        ({"a": UNIT}, 10**9, "cells"),
    ],
)
def test_mistakes_are_named(parameters, cells, message):
    with pytest.raises(InputError, match=message):
        cells_of(parameters, cells)


def test_an_estimator_takes_no_range():
    with pytest.raises(InputError, match="only a scenario's parameter"):
        cells_of({"a": UNIT}, 4, {Weak: {"how": UNIT}})


def test_a_study_of_spread_cells_grows_and_repeats_from_its_folder(study):
    scenarios = "[normal: {sd: {from: 1, to: 2}}, normal: {n: 5}]"
    study.sweep(scenarios=scenarios, replicates=2, extra="cells: 3")
    assert study.run().fits_run == 8
    assert study.run(cells=5).fits_run == 4
    assert causalarena.run(study.out, replicates=3, workers=0, tracking=False, report=False).fits_run == 6


def test_the_schema_takes_ranges():
    sweep = {
        "replicates": 2,
        "cells": 4,
        "estimators": ["cox"],
        "scenarios": [{"snaftm": {"n": {"from": 50, "to": 99}}}],
    }
    jsonschema.validate(sweep, schema := causalarena.sweep_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(sweep | {"scenarios": [{"snaftm": {"n": {"from": 50}}}]}, schema)
