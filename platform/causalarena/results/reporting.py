"""What the dashboards get for a report, a figure or a table. It is imported late, since they are slow to load."""

import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from causalarena.base import Measure
from causalarena.errors import InputError, unknown
from causalarena.records import DIAGNOSTIC, Design, Variant
from causalarena.scoring.measures import MEASURES, Fits, MeasureSpec
from causalarena.scoring.validity import MAX_FAILURE_RATE, VALIDITY_ALPHA
from causalarena.sweep.descriptions import paragraphs
from causalarena_dashboards import ademp, charts, columns, formats, paper, summary
from causalarena_dashboards.figure import Figure
from causalarena_dashboards.findings import Description, Findings, MeasureStyle, Study

if TYPE_CHECKING:
    from causalarena_dashboards.report import Provenance

CHARTED = ("replicate", "status", "estimate", "se", "lower", "upper", "truth", "p_value", "message", "warnings")


def findings(
    design: Design,
    study: Study,
    cells: pd.DataFrame,
    fits: Fits,
    own: Sequence[Measure],
    board: pd.DataFrame,
    overall: pd.DataFrame,
    pairs: pd.DataFrame,
) -> Findings:
    if board.empty:
        raise InputError("no fit is stored yet")
    meanings = {measure.name: " ".join(paragraphs(type(measure).__doc__)) for measure in own}
    measures = enumerate(fits.measures.items())
    return Findings(
        name=design.name,
        level=design.level,
        study=study,
        styles={name: _style(each, design.level, i, meanings.get(name, "")) for i, (name, each) in measures},
        varied=summary.parameters(cells)[0],
        estimators=[method.label for method in design.methods],
        board=board.assign(comparison=fits.comparisons.codes[board.entry]),
        overall=overall,
        pairs=pairs.reset_index(),
        fits=fits.rows[[*CHARTED]].assign(entry=fits.entries.codes, has_units=fits.has_units),
    )


def study(
    design: Design, by: str | None, chosen: Sequence[Mapping[str, Any]], versions: Mapping[str, list[str]]
) -> Study:
    """`chosen` has the conditions that cut the results down to a part of the design."""

    def described(kind: str, variants: list[Variant]) -> dict[str, Description]:
        # A table's variants have no key, and may merely share a plugin's name.
        found = {variant.name: design.descriptions.get(f"{kind} {variant.name}") for variant in variants if variant.key}
        return {name: Description(**vars(said)) for name, said in found.items() if said}

    def written(name: str, values: Any) -> str:
        listed = values if pd.api.types.is_list_like(values) else [values]
        return f"{name.removeprefix('scenario.')}={' or '.join(map(summary.setting, listed))}"

    return Study(
        scenarios=described("scenario", design.cells),
        estimators=described("estimator", design.methods),
        violates=[cell.violates for cell in design.cells],
        vectors={element: name for cell in design.cells for element, name in cell.vectors.items()},
        nulls=design.nulls,
        seed=design.seed if any(cell.key for cell in design.cells) else None,
        imported=[method.label for method in design.methods if not method.key],
        software=", ".join(f"{library} {' and '.join(seen)}" for library, seen in versions.items()),
        by=by,
        where=", ".join(written(*condition) for conditions in chosen for condition in conditions.items()),
        most_lost=MAX_FAILURE_RATE,
        significance=VALIDITY_ALPHA,
    )


def _style(measure: MeasureSpec, level: float, place: int, meaning: str) -> MeasureStyle:
    built_in = measure.name in MEASURES
    guide = 0 if measure.signed and built_in else measure.ideal(level)
    title, field = measure.title or measure.name.replace("_", " "), "" if built_in else f"measure{place}"
    return MeasureStyle(title, guide, measure.share_of, measure.best, field, measure.rewards_overconfidence, meaning)


def methods_section(findings: Findings, caveats: Sequence[str], format: str) -> str:
    if format not in formats.FOR_PAPERS:
        raise InputError(unknown("format", format, formats.FOR_PAPERS))
    return formats.FOR_PAPERS[format](ademp.TITLE, ademp.Ademp(findings).for_a_paper(caveats))


def own_measures(board: pd.DataFrame) -> list[str]:
    """Return the board's measures that are neither built in nor diagnostics."""
    scored = [name for name in board if f"{name}_mcse" in board and name not in (*MEASURES, "gap")]
    return [name for name in scored if not name.startswith((DIAGNOSTIC, "published."))]


def figure(findings: Findings, name: str, choices: Mapping[str, str]) -> Figure:
    """Check that the chart applies and that the choices are its own, and then draw it."""
    if (chart := charts.CHARTS.get(name)) is None:
        raise InputError(unknown("chart", name, charts.CHARTS))
    if findings.entries.empty or not chart.applies(findings):
        raise InputError(f"the chart {name} needs {chart.needs}")
    cells = findings.comparisons.drop(columns="title")
    fixed = {"study": [], "estimand": ["estimand"], "comparison": list(cells)}[chart.scope]
    if unchosen := ", ".join(column.removeprefix("scenario.") for column in fixed if cells[column].nunique() > 1):
        one = "cell and estimand" if chart.scope == "comparison" else "estimand"
        how = "with --where, or in Python with .where()"
        raise InputError(f"the chart {name} shows one {one}; choose its {unchosen} {how}")

    labels = findings.entries.label.tolist()
    pair = {"estimator": labels, "rival": labels[1:] + labels[:1]} if chart.of_a_pair else {}
    offered = {**chart.options(findings), **pair}
    for option, value in choices.items():
        if option not in offered:
            raise InputError(unknown(f"option of {name}", option, offered))
        if value not in offered[option] and option not in chart.free_options:
            raise InputError(unknown(option, value, offered[option]))
    options = {option: choices.get(option, values[0]) for option, values in offered.items()}
    chosen_pair = {role: options.pop(role) for role in pair}
    try:
        return charts.figure(chart, findings, options, chosen_pair)
    except charts.Unsuitable as reason:
        raise InputError(f"the chart {name} cannot be drawn: {reason}") from None


def table(
    board: pd.DataFrame, design: Design, format: str, measures: str | Sequence[str], across: str | None, mcse: bool
) -> str:
    """Check the choices of `Results.table`, and then lay the table out."""
    if format not in formats.FOR_READERS:
        raise InputError(f"a choice of measures or columns needs the format markdown, latex or table, not {format}")
    if board.empty:
        raise InputError("no fit is stored yet")
    write, asked = formats.FOR_READERS[format], [measures] if isinstance(measures, str) else measures
    if not asked and across is None and mcse:
        return write(columns.of_board(board, own_measures(board)))
    offered = [c for c in board.select_dtypes("number") if not c.startswith(("scenario.", "estimator."))]
    offered = [c for c in offered if not (c.endswith("_mcse") and c.removesuffix("_mcse") in offered)]
    names = [name.strip() for text in asked for name in ([text] if text in offered else text.split(","))]
    for name in names:
        if name not in offered:
            raise InputError(unknown("measure", name, offered))
        if board[name].isna().all():
            raise InputError(f"no estimator here has a value of {name}")
    names = list(dict.fromkeys(names)) or summary.shown_measures(summary.records(board), own_measures(board))
    if across is None:
        return write(paper.long(board, names, mcse))
    naming = {c.removeprefix("scenario."): c for c in board if c.startswith("scenario.") and board[c].notna().any()}
    naming |= {"estimator": "label", "scenario": "scenario", "estimand": "estimand"}
    if (column := naming.get(across.removeprefix("scenario."))) is None:
        raise InputError(unknown("column", across, naming))
    return write(paper.wide(board, names, mcse, column, [method.label for method in design.methods]))


def provenance(design: Design, study: Study, fits: int, failed: int) -> "Provenance":
    """Return the facts that end the report, and a sweep file for the fits that were run here."""
    from causalarena_dashboards.report import Provenance

    facts, sweep = {"fits": f"{fits:,}, of which {failed:,} failed"}, ""
    if study.software:  # a table from other software has none
        codes = dict.fromkeys(f"{variant.name} {variant.code}" for variant in design.variants if variant.key)
        facts |= {"fits made with": study.software, "code fingerprints": ", ".join(codes)}
        sweep = _sweep_file(design)
        if not design.descriptions:
            facts["descriptions"] = "The release that ran this study stored none. Running its sweep again adds them."
    facts["report made with"] = f"causalarena {version('causalarena')}"
    repeats = "the whole study" if study.where else "the study"
    return Provenance(facts, sweep, repeats + ", less the fits of other software" * bool(study.imported))


def _sweep_file(design: Design) -> str:
    """Values are written as JSON, which is valid YAML."""

    def entry(variant: Variant, **more: Any) -> str:
        return f"  - {json.dumps(variant.name)}: {json.dumps(variant.parameters | more)}"

    settings = {"name": design.name, "seed": design.seed, "replicates": design.replicates, "level": design.level}
    lines = [f"{key}: {json.dumps(value)}" for key, value in settings.items()]
    if design.stops:
        lines[2] += f"  # the most; a precision target stopped the cells below at {', '.join(map(str, design.stops))}"
    if design.plugins:  # without their folders, since the report is for mailing
        lines.append(f"plugins: {json.dumps([Path(file).name for file in design.plugins])}")
    if design.kept and design.kept.settings.get("timeout"):
        lines.append(f"timeout: {design.kept.settings['timeout']}")
    lines.append("estimators:")
    lines += [entry(m, label=m.label, **({"only": m.only} if m.only else {})) for m in design.methods if m.key]
    return "\n".join([*lines, "scenarios:", *(entry(cell) for cell in design.cells if cell.key)])
