"""What the report and the methods section say in words."""

import html
import re
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import causalarena
from causalarena.cli.reading import print_board
from causalarena_dashboards import report
from causalarena_dashboards.charts import CHARTS, specification
from causalarena_dashboards.grid import Grid
from causalarena_dashboards.verdict import verdicts
from tests.helpers.fits import results_of, table_of
from tests.helpers.paths import TOYS
from tests.helpers.study import Study

PLUGINS = """
import numpy as np
from causalarena import Estimand, Estimate, Estimator, Sample, Scenario

class Offset(Scenario[np.ndarray]):
    "Readings with an `offset` of 5% & more, <b>in</b> μ units."
    name = "offset"
    estimands = (Estimand("level", "the level without the offset"),)
    offset: float = 0
    "What the gauge adds."

    def simulate(self, context):
        return Sample(context.rng.normal(self.offset, 1, 50), truth={"level": 0})

    def violates(self):
        return {"a true gauge": "the gauge reads high"} if self.offset else {}

class Average(Estimator[np.ndarray]):
    "The average reading."
    name = "average"
    estimands = ("level",)
    assumes = ("A true gauge",)
    se: float = 0.15

    def estimate(self, data, context):
        return Estimate("level", data.mean(), se=self.se)
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The plugins' code is gone by the time that the folder is read."""
    study = Study(tmp_path_factory.mktemp("study"))
    study.write("toys.py", PLUGINS)
    study.sweep("[average: {se: [0.15, 0.03]}]", "[offset: {offset: [0, 1]}]", replicates=40)
    study.run()
    (study.folder / "toys.py").unlink()
    return causalarena.load(study.out)


@pytest.fixture
def text_of(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "CHARTS", {})

    def text(results, **options):
        page = results.report(tmp_path / "report.html", **options).read_text()
        page = re.sub(r"</?code>", "", page[page.index("<main>") : page.index("</main>")])
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())

    return text


def test_the_page_explains_its_terms_and_why_an_estimator_fails(results, text_of):
    text = text_of(results)
    for words in (
        "2 cells of the scenario offset",
        "level An estimand. The level without the offset.",
        "Readings with an offset of 5% & more, <b>in</b> μ units.",
        "set to 0.0 or 1.0. What the gauge adds.",
        "The average reading.",
        "under-covers in 1 of 2 cells: offset=1.0 Its intervals cover 0% of the time. The main cause is a bias of",
        "It assumes “A true gauge”, but the gauge reads high.",
        "ranked by validity and then by interval score",
        "width, plus 40 times the distance",
    ):
        assert words in text
    assert not re.search("over-rejects|p-values|ranked apart|without intervals|part of the study", text)


def test_the_page_says_how_it_was_ranked_and_cut_down(results, text_of):
    by_rmse = text_of(results, by="rmse")
    assert "ranked by RMSE, lowest first. One that under-covers loses no rank for it." in by_rmse
    assert "by validity" not in by_rmse
    part = text_of(results.where(offset=0))
    assert "only the part of the study with offset=0: 1 of its 2 cells." in part
    assert "repeats the whole study" in part
    assert "reads high" not in part


def test_nothing_is_claimed_of_fits_that_were_made_elsewhere(results, text_of):
    table = results.where(label="average(se=0.15)").export()[["scenario.offset", "replicate", "estimate", "se"]]
    table = table.rename(columns={"scenario.offset": "offset"}).assign(estimator="theirs")
    alone = text_of(causalarena.load(table, truth=0, group=["offset"]))
    assert not re.search("seed|sweep file|warning is stored|the scenario table", alone)
    both = text_of(causalarena.load([results.folder, table], group=["offset"]))
    assert "theirs Its fits come from other software." in both
    assert "less the fits of other software" in both
    assert "see the same data" in text_of(results)
    assert "see the same data" not in both


def test_a_folder_without_descriptions_says_so_and_blames_no_assumption(text_of):
    text = text_of(causalarena.load(TOYS.parents[1] / "stored" / "0.1.0"))
    assert "The release that ran this study stored none." in text
    assert not re.search("assum|at their defaults", text)


def test_the_design_is_exported_as_a_methods_section(results, tmp_path):
    markdown, latex = results.methods_section(), results.methods_section("latex")
    headings = ["Aims", "Data", "Estimands", "Methods", "Performance measures", "Software"]
    assert re.findall(r"^### (.*)", markdown, re.MULTILINE) == re.findall(r"subsection\{(.*)\}", latex) == headings
    assert r"an `offset` of 5% \& more, \<b\>in\</b\> μ units." in markdown
    assert r"an \texttt{offset} of 5\% \& more, \textless{}b\textgreater{}in" in latex
    assert "- **a true gauge**: The gauge reads high (where offset=1.0)." in markdown
    assert latex.isascii()
    links = re.findall(r"base64,([^\"]*)\">save as", results.report(tmp_path / "report.html").read_text())
    assert [b64decode(link).decode() for link in links] == [markdown, latex]


A, B = np.random.default_rng(0).normal(size=(2, 3, 200))


@pytest.mark.parametrize(
    "a, b, headline",
    [
        ((A, np.nan), (2 * B, 1), "b is the only estimator with intervals. No estimator with intervals is valid."),
        ((A, np.nan), (2 * B, np.nan), "a ranks first across 3 cells. There are no intervals, so coverage is untested"),
        ((2 * A, 2), (B + np.c_[[0, 0, 2]], 1), "a ranks first across 3 cells. b is first more often, but valid in"),
        ((A * np.nan, 1), (B * np.nan, 1), "No estimator has a score to rank by."),
    ],
)
def test_the_headline_claims_no_more_than_is_known(a, b, headline):
    (verdict,) = verdicts(results_of({"a": a, "b": b})._findings(None))
    assert verdict.headline.startswith(headline)


@pytest.mark.parametrize("by", [None, "rmse"])
def test_each_cell_is_counted_once_and_on_the_base_of_the_table(by):
    rng = np.random.default_rng(0)
    methods = {label: (rng.normal(rng.uniform(size=(30, 1)), 1, (30, 60)), 1) for label in "abc"}
    table = table_of(methods).query("estimator != 'c' or cell < 20")
    results = causalarena.load(table, group=["cell"])
    ((group,),) = (verdict.groups for verdict in verdicts(results._findings(by)))
    for row in results.overall(by).itertuples():
        counts = [(p.standing, *map(int, re.findall(r"\d+", p.where)[:2])) for p in group.places[row.label]]
        shared = {standing: count for standing, count, base in counts if base == row.cells == 20}
        assert sum(shared.values()) == 20
        assert sum(count for _, count, _ in counts) == (20 if row.label == "c" else 30)
        assert sum(n for standing, n in shared.items() if "first" in standing) == round(20 * row.first_share)
        assert sum(n for standing, n in shared.items() if "under-covers" not in standing) == round(20 * row.valid_share)


CELLS = pd.MultiIndex.from_product(
    [["s"], [10, 20, 30, 40], ["a", "b", "c"], [0.1, 0.2, 0.3]],
    names=["scenario", "scenario.n", "scenario.kind", "scenario.rho"],
).to_frame(index=False)


def test_a_set_of_cells_is_named_by_its_settings():
    chosen = ((CELLS["scenario.n"] >= 30) & (CELLS["scenario.kind"] == "b")).to_numpy()
    assert Grid(CELLS).describe(chosen, np.ones(len(CELLS), dtype=bool)) == ["all 6 with kind=b, n≥30"]


@given(st.sets(st.integers(0, 35), min_size=3, max_size=35))
def test_the_counts_that_name_a_set_of_cells_add_up(places):
    clauses = Grid(CELLS).describe(np.isin(np.arange(36), list(places)), np.ones(36, dtype=bool))
    counts = [2 if clause.startswith("both") else int(re.search(r"\d+", clause)[0]) for clause in clauses]
    assert not clauses or sum(counts) == len(places)


@pytest.mark.parametrize("cells, estimators", [(260, 2), (12, 50), (510, 1)])
def test_a_long_board_is_cut_to_a_screenful_that_says_how_to_see_more(capsys, cells, estimators):
    estimates = np.random.default_rng(0).normal(size=(estimators, cells, 3))
    results = results_of({f"m{j}": (own, 1) for j, own in enumerate(estimates)})
    print_board(results, "table")
    assert len(lines := capsys.readouterr().out.splitlines()) < 45
    assert f"has {cells * estimators} rows" in " ".join(lines)
    assert "--all" in " ".join(lines)
    print_board(results, "table", whole=True)
    assert capsys.readouterr().out.count("estimate in table") == cells


def test_the_charts_of_pairs_and_of_single_fits_do_not_grow_with_many_estimators():
    estimates = np.random.default_rng(0).normal(size=(40, 2, 5))
    whole = results_of({f"m{j}": (own, 1) for j, own in enumerate(estimates)})._findings(None)
    cut = replace(whole, most_drawn=30)
    assert (len(whole.pair_results), len(cut.pair_results)) == (2 * 40 * 39, 2 * 30 * 29)
    assert set(cut.sample.entry) == set(cut.zips.entry) == set(cut.entries.entry[cut.entries.place < 30])
    assert "only the best 30 estimators" in str(specification(CHARTS["wins"], cut, None, {})["title"])
    assert "only the best" not in str(specification(CHARTS["wins"], whole, None, {})["title"])
