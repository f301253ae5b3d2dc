import io
import re
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from playwright.sync_api import expect, sync_playwright
from ruamel.yaml import YAML
from scipy.stats import binom, norm

import causalarena
from causalarena import InputError
from causalarena.cli import app
from causalarena.execution.search.losses import Bias
from causalarena.execution.search.region import Evidence, Region
from causalarena.execution.search.space import Axis
from causalarena.results.store import Store
from causalarena.sweep.ranges import Range
from tests.helpers import weak
from tests.helpers.weak import Elsewhere, Many, Space, Weak

UNIT = {"from": 0, "to": 1}
RANGES = {"a": UNIT, "b": UNIT, "n": {"from": 100, "to": 1000, "log": True}}
QUIET = {"workers": 0, "tracking": False, "report": False, "progress": False}
MARKUP = "</script><img src=x onerror=alert(1)>"


def search(out, *hows, parameters=RANGES, **keywords):
    keys = {"scenarios": [{Space: parameters}], "estimators": [{Weak: {"how": how, "label": how}} for how in hows]}
    return causalarena.search(**keys | QUIET | {"replicates": 100, "budget": 700, "out": out} | keywords)


def is_in_the_weakness(row):
    return 0.2 < row["scenario.b"] < 0.4 and row["scenario.n"] < 300


def fits_of(results):
    return results.export().drop(columns="seconds")


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    estimators = [{Weak: {"how": "noise", "label": MARKUP}}, {Weak: {"how": "not", "label": "sound"}}]
    return search(tmp_path_factory.mktemp("found"), estimators=estimators, budget=2400, replicates=300)


def test_the_worst_cell_has_the_planted_coverage_and_the_line_says_where(found):
    row = found.worst().iloc[0]
    assert (is_in_the_weakness(row), row.confirmed, row.replicates) == (True, True, 300)
    assert row.coverage == pytest.approx(2 * norm.cdf(1.96 / 5) - 1, abs=3 * row.coverage_mcse)
    said = re.fullmatch(r"under-covers when b is (.*)-(.*) and n is at most (.*); a does not matter", row.text)
    assert list(map(float, said.groups())) == pytest.approx([0.2, 0.4, 300], rel=0.12)


def test_where_nothing_is_found_it_says_how_hard_it_looked(found):
    row, fits = found.worst().iloc[1], found.export().query("label == 'sound' and stage == 'search'")
    assert (row.confirmed, row.verdict) == (False, "valid")
    assert (
        f"after {len(fits):,} fits in {len(fits.drop_duplicates(['scenario.a', 'scenario.b', 'scenario.n'])):,} cells"
        in row.text
    )
    assert "no proof" in row.text


def test_every_fit_is_stored_within_the_budget_and_confirmation_is_unseen(found):
    fits = causalarena.export(found.folder)
    assert len(fits) == found.fits_run
    assert fits.groupby("label").size().between(2250, 2400).all()
    searched, confirmed = (set(fits.data_hash[fits.stage == stage]) for stage in ("search", "confirmation"))
    assert (len(confirmed), searched & confirmed) == (600, set())


def test_the_entry_repeats_the_row(found, tmp_path):
    row, keys = found.worst().iloc[0], {"plugins": [Space], "estimators": [Weak], "replicates": 300}
    again = causalarena.run(scenarios=[YAML(typ="safe").load(row.entry)], out=tmp_path, **keys, **QUIET).leaderboard()
    assert again.loc[0, ["bias", "coverage"]].tolist() == row[["bias", "coverage"]].tolist()
    assert list(again) == list(found.worst())[:-3]


def test_the_report_draws_the_maps_and_users_text_stays_text(found):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page, trouble = browser.new_context(offline=True).new_page(), []
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.goto(causalarena.report(found.folder).as_uri())
        expect(page.locator("[aria-busy=true]")).to_have_count(0, timeout=120_000)
        assert (page.locator("figure svg").count(), page.locator("img").count(), trouble) == (2, 0, [])
        assert f"{MARKUP} under-covers when b" in page.locator("h3").first.inner_text()


def test_the_tiles_of_the_map_are_low_in_the_weakness_alone(found):
    tiles = pd.DataFrame(found.where(label=MARKUP).figure("map").spec["hconcat"][0]["layer"][0]["data"]["values"])
    inside, far = tiles.query("x > 0.23 and x2 < 0.37 and y2 < 270"), tiles.query("x > 0.55 or y > 450")
    assert (inside["mean"].mean(), far["mean"].mean()) == pytest.approx((0.305, 0.95), abs=0.05)
    with pytest.raises(InputError, match="one estimator and estimand"):
        found.figure("map")


@pytest.mark.parametrize(
    ("how", "measure", "says", "value"),
    [
        ("limits", "coverage", "under-covers", norm.cdf(1.96 - 3)),
        ("open", "coverage", "under-covers", norm.cdf(1.645 - 2)),
        ("bias", "bias", "is biased downwards", -3),
        ("raise", "failure_rate", "fails", 0.5),
    ],
)
def test_each_measure_and_limits_without_an_se(tmp_path, how, measure, says, value):
    row = search(tmp_path, how, measure=measure).worst().iloc[0]
    assert (is_in_the_weakness(row), row.text.startswith(f"{says} when b is")) == (True, True)
    assert row[measure] == pytest.approx(value, abs=3 * row[f"{measure}_mcse"])


def test_skewed_errors_are_seldom_taken_for_bias():
    """A plain t test rejects about 3% of these at the 1% level."""
    errors, judge = np.random.default_rng(0).lognormal(size=(1500, 200)) - np.exp(0.5), Bias(None, None).judge

    def confirmed(values):
        row = SimpleNamespace(bias=values.mean(), bias_mcse=values.std(ddof=1) / 200**0.5, mean_estimate=1)
        return judge(row, None, values[:, None], tests=1).confirmed

    assert 0.002 < np.mean(list(map(confirmed, errors))) < 0.02
    assert all(map(confirmed, errors[:20] + 1))


def test_a_limit_is_not_read_from_where_the_search_happened_to_crowd_its_fits():
    """The trouble needs a high b. The crowd is narrower in a, which explains nothing."""
    rng, worst, axes = np.random.default_rng(0), np.array([0.5, 0.98]), [Axis(n, Range(**UNIT)) for n in "ab"]
    along_a = np.column_stack([np.linspace(0, 1, 12), np.full(12, worst[1])])
    shares = np.vstack([rng.random((600, 2)), np.tile(worst, (1500, 1)), along_a])
    draws = (rng.random((20, len(shares))) < 0.05 + 0.1 * (shares[:, 1] > 0.97)) - 0.05
    regions = (Region(axes, Evidence(shares, values, np.arange(len(shares)) < 600), worst, 0.1) for values in draws)
    assert not [said for region in regions if "a is" in (said := region.in_words())]


@pytest.mark.parametrize(("how", "by"), [("noise", "interval_score"), ("bare", "rmse")])
def test_the_greatest_loss_to_a_rival(tmp_path, how, by):
    results = search(tmp_path, how, "not", measure="gap", budget=1000)
    worst = results.worst().set_index("label")
    assert (is_in_the_weakness(worst.loc[how]), set(worst.ranked_by)) == (True, {by})
    assert (worst.text[how].startswith("loses to not when b is"), worst.confirmed["not"]) == (True, False)
    assert worst.gap[how] == pytest.approx(4, abs=1) if by == "rmse" else worst.gap[how] > 30
    assert results.export().groupby("label").size().max() <= 1000


def test_each_estimand_gets_its_own_cell_in_several_scenarios(tmp_path):
    scenarios = [{Elsewhere: {"a": UNIT}}, {Space: {"b": UNIT, "n": 100}}]
    results = search(tmp_path, scenarios=scenarios, estimators=[Many], replicates=60, budget=1500)
    worst = results.worst().set_index("estimand")
    assert worst.confirmed.to_dict() == dict.fromkeys(["other", "each", "lags", "lags[2]"], True) | {
        "mean": False,
        "lags[1]": False,
    }
    assert worst.loc[["each", "lags[2]"], "scenario.b"].between(0.2, 0.4).all()
    assert re.fullmatch(r"under-covers in space when b is over 0.(79|8\d?)", worst.text["other"])
    assert len(results.export().drop_duplicates(["scenario", "scenario.a", "scenario.b", "replicate"])) <= 1500
    chance = binom.cdf(round(60 * worst.coverage["mean"]), 60, 0.95)
    assert worst.coverage_p["mean"] == pytest.approx(min(1, 6 * chance))


def test_ranges_beside_lists_and_linked_values(tmp_path):
    entry = {"b": UNIT, "shape": ["flat", "steep", "round"], "a, n": [[0, 5], [1, 6]], "tags": ["x", "no"]}
    row = search(tmp_path, "steep", parameters=entry, budget=1500).worst().iloc[0]
    assert re.fullmatch(
        r"under-covers when shape is steep and b is over 0.(69|7\d?); \(a, n\) does not matter", row.text
    )
    assert YAML(typ="safe").load(row.entry)["space"]["tags"] == ["x", "no"]


def test_points_that_the_scenario_rejects_or_fails_on_are_not_the_estimators_fault(tmp_path):
    entry = RANGES | {"rejects_above": 0.7, "fails_below": 0.3}
    results = search(tmp_path, "not", "raise", parameters=entry, measure="failure_rate")
    worst = results.worst()
    assert (worst.confirmed.tolist(), worst.scenario_errors.tolist()) == ([False, True], [0, 0])
    rejected, failed = causalarena.load(tmp_path).caveats()
    assert ("a is too large" in rejected, "a is too small" in failed) == (True, True)


def test_estimators_with_nothing_to_search_on_still_get_a_row(tmp_path):
    results = search(tmp_path, "always", "bare", "noise", budget=120)
    worst = results.worst().set_index("label")
    assert (worst.verdict["always"], worst.replicates.tolist()) == ("fails", [100] * 3)
    assert ("no luck" in worst.text["always"], "gave no intervals" in worst.text["bare"]) == (True, True)
    assert results.export().groupby("label").size().max() <= 120


def test_an_interrupted_search_resumes_and_a_rival_changes_nothing(tmp_path, monkeypatch):
    short = partial(search, replicates=20, budget=200)
    whole, append, parts = short(tmp_path / "whole", "noise"), Store.append, iter(range(99))

    def interrupted(*arguments):
        if next(parts) == 3:
            raise KeyboardInterrupt
        append(*arguments)

    monkeypatch.setattr(Store, "append", interrupted)
    with pytest.raises(KeyboardInterrupt):
        short(out := tmp_path / "cut", "noise")
    monkeypatch.undo()
    assert "unfinished" in causalarena.report(out).read_text()
    stored, resumed = len(causalarena.export(out)), short(out, "noise")
    assert (stored > 0, stored + resumed.fits_run) == (True, whole.fits_run)
    assert_frame_equal(fits_of(resumed), fits_of(whole))
    both = short(out, "noise", "not")
    assert both.fits_run == (both.export().label == "not").sum()
    assert both.worst().loc[0, ["text", "entry"]].tolist() == whole.worst().loc[0, ["text", "entry"]].tolist()


@pytest.mark.parametrize("name", ["weak", "space"])
def test_redo_runs_every_fit_again_once(tmp_path, name):
    runs = [search(tmp_path, "not", replicates=5, budget=25, redo=redo).fits_run for redo in ((), name, ())]
    assert runs == [runs[0], runs[0], 0]


def test_a_mended_estimator_is_searched_anew_even_if_no_key_shows_it(study, monkeypatch):
    study.write("weak.py", Path(weak.__file__).read_text().replace("< 0.4 and", "< float(os.environ['END']) and"))
    study.edit("weak.py", "import numpy", "import os\nimport numpy")
    study.sweep("[weak]", "[space: {b: {from: 0, to: 1}, n: 100}]", replicates=40, plugins="[weak.py]")
    for end, confirmed in (("0.4", True), ("0.2", False)):
        monkeypatch.setenv("END", end)
        results = causalarena.search(study.folder / "study.yaml", budget=300, out=study.out, **QUIET)
        assert (results.worst().confirmed[0], results.fits_run) == (confirmed, len(results.export()))


def test_the_command(study, monkeypatch, capfd):
    monkeypatch.chdir(study.folder)
    study.sweep("[mean: {se_factor: 0.2}]", "[normal: {n: {from: 5, to: 50}}]", replicates=30)
    command = ["search", "study.yaml", "--budget", "200", "--workers", "0", "--no-tracking"]
    assert not app(command, standalone_mode=False)
    text = capfd.readouterr().out
    assert re.search(r"mean\(se_factor=0.2\) under-covers .*\n  - normal: \{n: \d+\}\n", text)
    assert not app([*command, "--format", "csv"], standalone_mode=False)
    table = pd.read_csv(io.StringIO(capfd.readouterr().out))
    assert list(table) == list(causalarena.leaderboard("results/study-search"))
    assert (len(table), table.verdict[0]) == (1, "under-covers")
    assert not app(["leaderboard", "results/study-search"], standalone_mode=False)
    assert capfd.readouterr().out == text
    again = causalarena.replay("results/study-search", replicate=3)
    assert np.array_equal(again.fit.estimate, again.stored.estimate)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"budget": 119}, "at least 120"),
        ({"budget": 0}, "whole number"),
        ({"budget": 10**9}, "whole number"),
        ({"measure": "covrage"}, "did you mean 'coverage'"),
        ({"measure": "gap"}, "two estimators"),
        ({"by": "rmse"}, "needs the measure gap"),
        ({"parameters": {"a": 1}}, "only one cell"),
        ({"parameters": {"a": UNIT, "rejects_above": -1}}, "a is too large"),
    ],
)
def test_bad_requests_change_nothing(tmp_path, keywords, message):
    with pytest.raises(InputError, match=message):
        search(tmp_path / "out", "not", **keywords)
    assert not (tmp_path / "out").exists()


def test_its_folder_is_scored_beside_others_but_not_run_as_a_sweep(found, tmp_path):
    other = causalarena.run(scenarios=[Space], estimators=[Weak], replicates=7, out=tmp_path, **QUIET)
    assert sorted(causalarena.load([found.folder, other.folder]).leaderboard().replicates) == [7, 300, 300]
    with pytest.raises(InputError, match="holds a search"):
        causalarena.run(found.folder, **QUIET)
    with pytest.raises(InputError, match="not those of a search"):
        other.worst()
