"""What a sweep's plugins say of themselves. It is stored with the design, so a report needs no plugin code."""

import ast
import inspect
import linecache
import logging
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import is_dataclass, replace
from functools import lru_cache
from itertools import pairwise, takewhile
from typing import Any

from causalarena.base import Plugin, Scenario
from causalarena.errors import describe
from causalarena.plugins.discovery import Registry, kind_of, problem_type
from causalarena.plugins.hashing import changed_fields
from causalarena.records import Design, PluginDescription

FOR_PROGRAMMERS = re.compile(r">>>|(Args|Arguments|Attributes|Examples?|Parameters|Returns|Raises)(:|\n-+)\n")

logger = logging.getLogger(__name__)


def with_descriptions(
    design: Design, scenarios: Sequence[Scenario], estimators: Sequence[Plugin], registry: Registry
) -> Design:
    """`scenarios` has the plugin of each of the design's cells, and `estimators` that of each method."""
    settings: dict[type[Plugin], list[Plugin]] = {}
    for plugin in (*scenarios, *estimators):
        settings.setdefault(type(plugin), []).append(plugin)
    problems = registry.sound("problem")[0]
    descriptions = {f"{kind_of(each)} {each.name}": _description(own, problems) for each, own in settings.items()}
    cells, faults = [], {}
    for cell, scenario in zip(design.cells, scenarios, strict=True):
        try:
            cells.append(replace(cell, violates=_texts(scenario.violates())))
        except Exception as error:  # Only the report needs this, so it stops no sweep.
            cells.append(cell)
            faults[cell.name] = describe(error)
    for name, fault in faults.items():
        logger.warning("The report cannot name the assumptions that %s breaks: `violates` failed (%s).", name, fault)
    return replace(design, cells=cells, descriptions=descriptions)


def _description(settings: list[Plugin], problems: list[type[Plugin]]) -> PluginDescription:
    plugin, data = type(settings[0]), problem_type(type(settings[0]))
    meanings = field_docstrings(plugin) | {
        name: f.description for name, f in plugin.model_fields.items() if f.description
    }
    owners = [*(problem for problem in problems if problem_type(problem) in getattr(data, "__mro__", ())), plugin]
    records = [record for owner in owners for record in owner.estimand_records.values()]
    # A dataclass without a docstring is given its signature as one.
    is_documented = is_dataclass(data) and not (data.__doc__ or "").startswith(f"{data.__name__}(")
    return PluginDescription(
        text=paragraphs(plugin.__doc__),
        data="".join(paragraphs(data.__doc__)[:1]) if is_documented else "",
        parameters=_texts({name: text for name, text in meanings.items() if name in plugin.model_fields}),
        changed=sorted({name for each in settings for name in changed_fields(each)}),
        estimands=_texts({record.name: record.meaning for record in records if record.meaning}),
        assumes=list(map(_line, getattr(plugin, "assumes", ()))),
        biased_on=_texts(getattr(plugin, "biased_on", {})),
    )


def paragraphs(docstring: str | None) -> list[str]:
    """Return a docstring's prose, which ends where its list of arguments or its example begins."""
    parts = re.split(r"\n\s*\n", inspect.cleandoc(docstring or ""))
    return [_line(part) for part in takewhile(lambda part: part and not FOR_PROGRAMMERS.match(part + "\n"), parts)]


def _texts(mapping: Any) -> dict[str, str]:
    return {_line(name): _line(text) for name, text in mapping.items()}


def _line(text: Any) -> str:
    return " ".join(str(text).split()).encode(errors="replace").decode()  # A lone surrogate could not be stored.


def field_docstrings(model: type) -> dict[str, str]:
    """Read the string below each field.

    pydantic's `use_attribute_docstrings` would inspect every loaded module whenever a plugin class is defined. That
    makes plugins load 50% slower, and raises an error in a script that `runpy` runs from a `Path`.
    """
    found = {}
    for base in reversed(model.__mro__):
        if base.__module__ != "pydantic.main" and getattr(base, "model_fields", None):
            for pair in pairwise(_statements(base)):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        found[name] = " ".join(text.split())
    return found


@lru_cache(256)
def _statements(model: type) -> list[ast.stmt]:
    """Return the body of a class. One from a notebook has no file, but its methods know their cell's source."""
    with suppress(OSError, TypeError, SyntaxError, AttributeError):  # The last is for `runpy` with a `Path`.
        return ast.parse(textwrap.dedent(inspect.getsource(model))).body[0].body  # type: ignore[attr-defined]
    for method in filter(inspect.isfunction, vars(model).values()):
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse("".join(linecache.getlines(method.__code__.co_filename)))):
                if isinstance(node, ast.ClassDef) and node.name == model.__name__:
                    return node.body
    return []
