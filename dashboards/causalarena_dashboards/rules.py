"""How to read a study's results: its rules of validity and ranking, and its measures and remarks.

Whatever the study did not use is left out. docs/reference/ranks.md has the rules in full.
"""

from collections.abc import Iterator, Sequence

from causalarena_dashboards import summary
from causalarena_dashboards.findings import Findings
from causalarena_dashboards.formats import Docstring, Terms
from causalarena_dashboards.summary import OVERCONFIDENT, Row, listed

LENIENT = 0.1
"""If a coverage this far below the level has passed as valid, the reader is told."""
BEST = {"low": "lowest", "high": "highest", "zero": "nearest to 0", "level": "nearest to the level"}
MEASURES = {
    "bias": "The mean error, where an error is the estimate less the truth.",
    "relative_bias": "The mean of the error divided by the truth.",
    "empirical_se": "The SD of the errors.",
    "model_se": "The root mean square of the SEs that the estimator reported.",
    "model_se_error": "By how many per cent the model SE exceeds the empirical SE.",
    "relative_precision": "By how many per cent the variance of {reference} exceeds this estimator's.",
    "mse": "The mean squared error.",
    "rmse": "The root of the mean squared error.",
    "mae": "The mean absolute error.",
    "coverage": "The share of intervals that hold the truth. It should be {level}.",
    "bias_eliminated_coverage": "The coverage that the intervals would have without the estimator's bias.",
    "width": "The mean length of the intervals.",
    "interval_score": "An interval's width, plus {penalty} times the distance by which it misses the truth, averaged "
    "over the fits. It is low when intervals are short and seldom miss.",
    "power": "The share of fits that reject the null value, at {size}. Where the null is true, it is the type-I error.",
    "failure_rate": "The share of fits that failed.",
    "seconds": "The mean time of a fit.",
    "shared_seconds": "The mean time of the steps that a fit shares with others.",
    "median_absolute_error": "The median absolute error.",
    "standardized_bias": "The bias divided by the SD of the errors.",
    "simultaneous_coverage": "The share of fits whose limits hold the truth of every unit or element.",
    "size_adjusted_power": "The power once the test is made to reject in exactly {size} of the matching cell with no "
    "effect.",
    "gap": "How far an estimator's score is behind that of the best of those ranked with it, paired by replicate.",
}
REMARKS = {
    "over_covers": ("over-covers", "The intervals hold the truth significantly more often than they need to."),
    "failed": ("failed in", "These fits gave no answer. Measures leave them out, but ranks charge for them."),
    "hard_failures": (
        "counted as misses",
        "The fits seem to have failed just where their intervals would have missed.",
    ),
    "unbounded": ("unbounded in", "These intervals are infinite, and so is the mean width."),
    "outliers": ("far out in", "These errors are over 10 robust SDs from the median. They stay in the measures."),
    "not_applicable": ("not applicable", "The data did not suit the estimator. That counts against nobody."),
    "scenario_errors": ("scenario failed in", "The data could not be simulated. That counts against nobody."),
}
"""For each column of the board that can cause a remark, the remark's words and what they mean."""


def measures(findings: Findings, names: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Return the title and the definition of each. A measure of the user's is defined by its docstring."""
    alpha = 1 - findings.level
    numbers = {"level": _percent(findings.level), "size": _percent(alpha), "penalty": f"{2 / alpha:.4g}"}
    references = findings.board.reference.dropna().unique().tolist()
    numbers["reference"] = references[0] if len(references) == 1 else "each cell's reference estimator"
    texts = [MEASURES.get(name, "").format(**numbers) or Docstring(findings.style(name).meaning) for name in names]
    return [(findings.title(name), [text] if text else []) for name, text in zip(names, texts, strict=True)]


def remarks(findings: Findings) -> Terms:
    found = [said for column, said in REMARKS.items() if findings.board[column].any()]
    return Terms([(words, [meaning]) for words, meaning in found], "The remarks")


def ranking(findings: Findings) -> list[str]:
    """State the rules of validity and of ranking, as paragraphs."""
    if not (rows := [row for row in findings.rows if row["replicates"]]):
        return []
    ranks, scored = [], [row for row in rows if summary.answered(row)]
    if any(len(groups) > 1 for groups in findings.groups.values()):
        kinds = {summary.kind(row) for row in scored}
        whom = [f"those {words}" for key, words in summary.KINDS.items() if key in kinds]
        ranks.append(f"Of the estimators, {listed(whom)} are ranked apart.")
    if scored and not findings.pairs.empty:
        ranks += [*_in_a_cell(findings, rows, scored), *_across_cells(findings, rows)]
    return [_validity(findings, rows), *([" ".join(ranks)] if ranks else [])]


def legend(findings: Findings) -> list[str]:
    """Define the scores that rank, and the columns of the verdict's tables."""
    scored = dict.fromkeys(row["ranked_by"] for row in findings.rows if summary.answered(row))
    defined = [(title, texts[0]) for title, texts in measures(findings, list(scored)) if texts]
    columns = "An estimator is first in a cell where it has rank 1 and no fault that costs rank. "
    columns += "In the tables, “valid in” and “first in” are shares of the cells"
    if findings.overall.relative_score.notna().any():
        columns += ", “score / best” is the mean of the score as a multiple of each cell's best"
    if findings.overall.gap.notna().any():
        columns += ", “gap to best” is the mean distance of the score behind each cell's best"
    columns += ", and a number in brackets is a Monte Carlo SE: the error from having only so many replicates."
    return [*(Docstring(f"{title[:1].upper()}{title[1:]}: {text}") for title, text in defined), columns]


def _percent(share: float) -> str:
    return f"{share * 100:.6g}%"


def _validity(findings: Findings, rows: list[Row]) -> str:
    level, size, faults = _percent(findings.level), _percent(1 - findings.level), []
    if any(row["intervals"] for row in rows):
        faults.append(f"its intervals hold the truth significantly less than {level} of the time (it under-covers)")
    has_p_values = findings.spread.has_p_value.to_numpy()
    if any(row["under_null"] and has_p_values[row["entry"]] for row in rows):
        faults.append(f"it rejects a true null significantly more than {size} of the time (it over-rejects)")
    tests = f" Significance is at {_percent(findings.study.significance)}." * bool(faults)
    faults.append(f"it loses more than {_percent(findings.study.most_lost)} of its fits (it fails)")
    valid = [row for row in rows if row["verdict"] == "valid"]
    if (least := min((row["coverage"] for row in valid if row["intervals"]), default=1)) < findings.level - LENIENT:
        tests += f" With so few replicates that is lenient: a coverage of {least:.0%} has passed."
    if faults[1:] and any(row["coverage_p"] is None for row in valid):
        tests += " Where neither coverage nor size can be tested, an estimator is unchecked, and counts as valid."
    return f"An estimator is valid in a cell unless {', or '.join(faults)}.{tests}"


def _in_a_cell(findings: Findings, rows: list[Row], scored: list[Row]) -> Iterator[str]:
    on_validity_alone = [row["under_null"] and row["ranked_by"] in summary.POWERS for row in scored]
    used = list(
        dict.fromkeys(row["ranked_by"] for row, alone in zip(scored, on_validity_alone, strict=True) if not alone)
    )
    for measure in used:
        own, style = [row for row in scored if row["ranked_by"] == measure], findings.style(measure)
        order = f"{findings.title(measure)}, {BEST[style.best]} first"
        whom_ranked = "Estimators" if len(used) == 1 else _ranked_on(findings, own, used)
        yield f"{whom_ranked} are ranked by {'validity and then by ' * style.needs_validity}{order}."
        if not style.needs_validity and (found := [v for v in OVERCONFIDENT if any(r["verdict"] == v for r in own)]):
            yield f"One that {listed(found, 'or')} loses no rank for it."
    if any(on_validity_alone):
        yield "Where the null is true, rejecting it earns no rank, so tests are ranked on validity alone."
    if any(row["verdict"] == "fails" for row in rows):
        yield "One that fails ranks last."
    yield "Those that a paired test over the replicates cannot tell apart share a rank, which is marked =."


def _ranked_on(findings: Findings, rows: list[Row], used: list[str]) -> str:
    """Name those that one of several measures ranks. These are their rows."""
    measure, has_units = rows[0]["ranked_by"], findings.spread.has_units.to_numpy()
    of_units = [row["estimand"] for row in rows if has_units[row["entry"]]]
    whom = [f"estimators of {listed(list(dict.fromkeys(of_units)))}"] if of_units else []
    if len(of_units) < len(rows):
        whom.append(f"estimators {summary.KINDS[summary.kind(rows[0]) or '']}")
    if measure == summary.POWERS[1] and "power" in used:
        return f"Where a cell with no effect shows their size, {listed(whom)}"
    return "E" + listed(whom)[1:]


def _across_cells(findings: Findings, rows: list[Row]) -> Iterator[str]:
    if not (findings.overall.cells > 1).any():
        return
    needs_validity = {findings.style(row["ranked_by"]).needs_validity for row in rows}
    if needs_validity == {True}:
        yield "Across cells, the share of cells in which an estimator is valid comes first, and then its mean score."
    elif True in needs_validity or any(row["verdict"] == "fails" for row in rows):
        yield "Across cells, fewer cells with a fault that costs rank come first, and then the mean score."
    else:
        yield "Across cells, the mean score decides."
