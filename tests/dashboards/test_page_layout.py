"""The report on paper, on a phone and with awkward labels. Nothing here depends on the sizes of a font's letters."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import causalarena
from causalarena_dashboards.charts import CHARTS
from tests.helpers.browser import column, drawn, opened

LONG = [f"weibull(time_dependent=true, covariates=all of them, adjusted={flag})" for flag in ("true", "false")]
LABELS = [*LONG, "constructor", "__proto__"]
SIZES = list(range(10, 150, 10))
KINDS = ["plain", "x2 > 0, or so"]


@pytest.fixture(scope="module")
def results():
    """112 rows. `constructor` under-covers where n is 100 or more, and every fit of one cell fails."""
    levels = {"n": SIZES, "kind": KINDS, "estimator": LABELS, "replicate": range(20)}
    fits = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    estimate = np.random.default_rng(0).uniform(-1, 1, len(fits)) + 3 * fits.eval(
        "estimator == 'constructor' & n >= 100"
    )
    estimate = estimate.mask((fits.n == 10) & (fits.kind == KINDS[1]))
    return causalarena.load(
        fits.assign(estimate=estimate, se=1, rho=0.5, seconds=1), truth=0, group=["n", "kind", "rho"]
    )


@pytest.fixture(scope="module")
def page(results, browser, tmp_path_factory):
    with opened(browser, results.report(tmp_path_factory.mktemp("page") / "report.html")) as page:
        yield page


def poppler(program, *arguments, pdf):
    if not shutil.which(program):
        pytest.skip("needs Poppler")
    return subprocess.run([program, *arguments], input=pdf, capture_output=True, check=True).stdout


def letters(text):
    """Lines may break anywhere, so compare only the visible characters."""
    return re.sub(r"[\s\N{WORD JOINER}]", "", text)


def test_every_chart_shows_long_and_awkward_labels_whole(page, results):
    assert page.locator("figure svg").count() == len(CHARTS) - 1  # There are no published values.
    for figure in page.locator("figure:not([data-chart=scatter]) svg").all():
        assert all(letters(label) in letters(figure.text_content()) for label in LABELS)
    saved = letters("".join(ElementTree.fromstring(results.figure("head-to-head").svg()).itertext()))
    assert all(letters(label) in saved for label in LABELS)


@pytest.mark.parametrize(
    "words, count",
    [
        ("n=10", 8),
        ("N = 10.0, rho=0.5", 8),
        ("rho=0.6", 0),
        ("n>=130", 16),
        ("kind=x2 > 0, or so, n≤20", 8),
        ("under-covers in 10 of 28 cells: all 10 with n≥100", 10),
        ("both with n=20; 1 with kind=plain, n=30", 12),
        (f"estimator={LONG[0]}", 28),
        ("adjusted=false n=20", 2),
    ],
)
def test_the_filter_takes_the_verdicts_words(page, words, count):
    page.fill("#board [type=search]", words)
    assert len(column(page, "estimator")) == count
    page.fill("#board [type=search]", "")


def test_paper_gets_every_row_with_its_headings_and_remarks(page):
    expect(page.locator("#board output")).to_have_text("100 of 112 rows")
    pages = poppler("pdftotext", "-layout", "-", "-", pdf=page.pdf(format="A4")).decode().split("\f")
    rows = [re.findall(r"^ *\d+ +(?:plain|x2 > 0, or so) +\S.*", text, re.MULTILINE) for text in pages]
    rows = [
        own if re.search(r"coverage +width +\S+ +gap +remarks", text) else []
        for own, text in zip(rows, pages, strict=True)
    ]
    assert sum(map(len, rows)) == 112
    assert sum(map(bool, rows)) > 1
    assert sum(row.endswith("under-covers") for own in rows for row in own) == 10
    assert letters("The mean squared error.") in letters("".join(pages))  # It is folded away on the screen.
    expect(page.locator("#board output")).to_have_text("100 of 112 rows")

    page.fill("#board [type=search]", "n=20")
    page.emulate_media(media="print")
    expect(page.locator("#board .omitted")).to_have_text("8 of the 112 rows match the filter “n=20”.")
    expect(page.locator("#board .omitted")).to_be_visible()
    page.emulate_media(media="null")
    page.fill("#board [type=search]", "")


@pytest.mark.parametrize("chart", ["heat", "wins"])
def test_a_saved_figure_has_its_colour_bar(page, chart):
    with page.expect_download() as download:
        page.click(f"[data-chart={chart}] .svg")
    svg = download.value.path().read_text()
    (gradient,) = re.findall(r'fill="url\(#([^)]+)\)"', svg)
    assert f'<linearGradient id="{gradient}"' in svg

    page.evaluate("() => { window.print = () => {} }")
    page.click(f"[data-chart={chart}] .pdf")
    page.wait_for_selector("#printed", state="attached")
    pdf = page.pdf(prefer_css_page_size=True)
    assert poppler("pdftotext", "-", "-", pdf=pdf).count(b"\f") == 1
    _, size, _, content = poppler("pdftoppm", "-r", "60", "-", pdf=pdf).split(b"\n", 3)
    pixels = np.frombuffer(content, np.uint8).reshape(*map(int, size.split()[::-1]), 3).astype(int)
    # Only the bar has a long run of colours that each differ a little from the last.
    steps = np.abs(np.diff(pixels if chart == "wins" else pixels.swapaxes(0, 1), axis=0)).max(axis=2)
    assert np.lib.stride_tricks.sliding_window_view((steps > 0) & (steps < 20), 25, axis=0).all(axis=2).any()
    expect(page.locator("#printed")).to_have_count(0)


def test_an_empty_chart_says_why(page, results):
    assert "no value in this cell" not in page.text_content("[data-chart=forest] svg")
    page.select_option("#comparison", label=f"estimate in table: n=10, kind={KINDS[1]}")
    drawn(page)
    assert page.locator("#within svg").count() == 0
    assert "because no estimator gives estimates in this cell" in page.inner_text("[data-chart=box]")
    expect(page.locator("[data-chart=box] .svg")).to_be_disabled()
    with pytest.raises(causalarena.InputError, match="no estimator gives estimates in this cell"):
        results.where(n=10).where(kind=KINDS[1]).figure("ridge")
    page.select_option("#comparison", index=0)


def test_a_phone_gets_legible_charts_and_no_wider_page(page):
    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_selector("[aria-busy=true]", state="attached")
    drawn(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    sizes = "texts => texts.map(t => parseFloat(t.getAttribute('font-size')) * t.ownerSVGElement.getScreenCTM().a)"
    assert min(page.eval_on_selector_all("figure svg text", sizes)) >= 8
    panels = "all => all.map(panel => panel.getBoundingClientRect().x)"
    lefts = page.eval_on_selector_all("[data-chart=zip] .cell > g > .background", panels)
    assert len(lefts) == len(LABELS)
    assert len(set(lefts)) == 1
