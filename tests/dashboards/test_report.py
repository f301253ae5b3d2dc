from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import causalarena
from causalarena import InputError
from causalarena.results.results import current_report, refresh_report
from causalarena_dashboards import findings
from causalarena_dashboards import page as pages
from causalarena_dashboards.charts import CHARTS
from tests.helpers.browser import column, drawn, opened
from tests.helpers.study import Study

MARKUP = "<img src=x onerror=alert(1)></script>\"'&amp;"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("study"))
    study.edit("toys.py", '"no luck"', f'{MARKUP!r} + f" at {{data.y[0]}}"')
    study.write("paper.csv", "scenario.n,scenario.sd,estimator,bias\n5,1,resampled,0.01\n")
    label = MARKUP.replace("'", "''")
    estimators = f"[mean: {{label: '{label}'}}, mean: {{se_factor: 0.3}}, faulty, resampled]"
    study.sweep(estimators, "[normal: {n: [5, 20], sd: [1, 2]}]", replicates=30, extra="published: paper.csv")
    return study.run()


@pytest.fixture(scope="module")
def page(results, browser):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "PLAIN_ROWS", 10)
        file = results.report()
    with opened(browser, file) as page:
        yield page


def test_every_chart_is_drawn_and_users_text_stays_text(page):
    assert page.locator("figure svg").count() == len(CHARTS)
    assert MARKUP in column(page, "estimator")
    assert MARKUP in page.locator("[data-chart=box] svg").text_content()
    page.locator("[data-chart=wins] .mark-text.role-mark text").first.hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text("outcome")
    assert page.locator("img").count() == 0


def test_failures_are_grouped_by_cause(page, results):
    (cause,) = page.locator("#causes tbody tr").all_inner_texts()
    assert cause.split("\t")[:4] == ["faulty", "error", str(results.failed), "4"]
    assert f"ZeroDivisionError: {MARKUP} at" in cause


def test_the_board_sorts_and_filters(page, results):
    expected = [f"{rmse:.3f}" for rmse in sorted(results.leaderboard().rmse)]
    for order in (expected, expected[::-1]):
        page.click("#board th span:text-is('rmse')")
        assert column(page, "rmse") == order
    page.locator("#board [type=search]").fill("Under-covers")
    assert column(page, "estimator") == ["mean(se_factor=0.3)"] * 4
    page.locator("#board select").first.select_option("20")
    assert column(page, "n") == ["20", "20"]
    page.locator("#board [type=search]").fill("")
    page.locator("#board select").first.select_option("all")


def test_a_row_leads_to_the_charts_of_its_cell(page):
    row = page.locator("#board tbody tr", has_text="resampled").filter(has=page.locator("td:first-child:text-is('20')"))
    row.filter(has=page.locator("td:nth-child(2):text-is('1.0')")).locator("a").click()
    drawn(page)
    assert "mean in normal: n=20, sd=1.0" in page.locator("[data-chart=box] svg").text_content()
    expect(page.locator("#within h2")).to_be_in_viewport()


def test_charts_follow_the_readers_choices_and_can_be_saved(page):
    page.select_option("[data-chart=heat] [name=measure]", "width")
    page.select_option("[data-chart=scatter] [name=view]", "bland-altman")
    page.select_option("#comparison", index=3)
    drawn(page)
    assert "Heat map: width" in page.locator("[data-chart=heat] svg").text_content()
    with page.expect_download() as download:
        page.locator("[data-chart=zip] .svg").click()
    assert "mean in normal: n=20, sd=2.0" in ElementTree.parse(download.value.path()).getroot().itertext()


def test_the_curve_follows_the_readers_choices(page):
    for option, value in {"measure": "width", "parameter": "n", "panels": "estimator", "scale": "log"}.items():
        page.select_option(f"[data-chart=curve] [name={option}]", value)
    drawn(page)
    shown = page.locator("[data-chart=curve] svg").text_content()
    assert all(text in shown for text in ("Width against n", MARKUP[:10], "sd = 2.0", "slope \N{MINUS SIGN}0."))


def test_the_verdict_says_who_is_invalid_where(page):
    labels, places = (page.locator(f"#verdict {tag}").all_inner_texts() for tag in ("dt", "dd"))
    verdict = dict(zip(labels, places, strict=True))
    assert "under-covers everywhere" in verdict["mean(se_factor=0.3)"]
    assert "fails everywhere" in verdict["faulty"]


def test_the_reports_sweep_file_repeats_the_study(page, results):
    again = results.folder.parent / "again.yaml"
    again.write_text(page.locator("#design pre").text_content())
    repeated = causalarena.run(again, out=again.parent / "again", workers=0, tracking=False, progress=False)
    pd.testing.assert_frame_equal(*(r.export().drop(columns="seconds") for r in (repeated, results)))


def test_figures_come_from_python_as_svg_and_pdf(results, tmp_path):
    figure = results.where(n=20, sd=1).figure("scatter", of="se", estimator=MARKUP, rival="mean(se_factor=0.3)")
    assert f"{MARKUP}: reported SE" in ElementTree.fromstring(figure._repr_svg_()).itertext()
    assert results.figure("loop", measure="bias").save(tmp_path / "loop.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(InputError, match="choose its n, sd"):
        results.figure("zip")
    with pytest.raises(InputError, match="did you mean 'bias'"):
        results.figure("heat", measure="bais")


def test_a_report_is_rewritten_only_when_stale_and_its_failure_loses_nothing(study, caplog):
    study.sweep()
    results = study.run()
    refresh_report(results)
    written = current_report(results).stat().st_mtime_ns
    refresh_report(study.run())
    assert current_report(results).stat().st_mtime_ns == written
    (study.out / "report.html").unlink()
    (study.out / "report.html").mkdir()
    refresh_report(study.run(replicates=11))
    assert "The report was not written" in caplog.text
    assert causalarena.load(study.out).fits == 11


def test_a_thinned_zip_plot_keeps_the_coverage_and_bounds_every_interval():
    estimate = np.random.default_rng(0).normal(size=20_000)
    upper = np.where(estimate > 2, np.inf, estimate + 2)
    fits = pd.DataFrame({"entry": 0, "estimate": estimate, "lower": estimate - 1, "upper": upper, "truth": 0.0})
    zips = findings.zips(fits, 1)
    covers = (zips.low <= 0) & (zips.high >= 0)
    assert covers.mean() == pytest.approx(((fits.lower <= 0) & (upper >= 0)).mean(), abs=1 / len(zips))
    assert covers.is_monotonic_decreasing
    assert np.isfinite(zips.high).all()
