"""What plugins say about themselves: the list, the description of one, and the JSON Schema of sweep files."""

import inspect
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from causalarena.base import Estimator, Plugin, Scenario
from causalarena.errors import InputError, unknown
from causalarena.plugins.discovery import KINDS, Registry, can_meet, expected_bias, kind_of, problem_type, takes_data
from causalarena.problems.base import Problem
from causalarena.sweep.descriptions import field_docstrings
from causalarena.sweep.document import bundled_sweeps
from causalarena.sweep.learners import in_brief, is_learner
from causalarena.sweep.loading import Settings, load_plugins, precision_targets
from causalarena.sweep.parameters import plain
from causalarena.sweep.ranges import Range

BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
TYPES = {"boolean": "true or false", "integer": "whole number", "string": "text", "object": "mapping"}
Schema = dict[str, Any]

ESTIMATOR_OPTIONS: Schema = {
    "label": {"type": "string", "minLength": 1, "description": "Its name on the leaderboard."},
    "cpus": {"type": "number", "exclusiveMinimum": 0, "description": "Cores for each task."},
    "gpus": {"type": "number", "minimum": 0, "description": "GPUs for each task."},
    "only": {"type": "object", "description": "Runs it only where each of these columns has one of the given values."},
}
LEARNER: Schema = {"type": "object", "properties": {"class": {"type": "string"}}, "required": ["class"]}
SCENARIO_OPTIONS = {"cells": {"type": "integer", "minimum": 1, "description": "How many to spread over its ranges."}}
LINKED: Schema = {"type": "array", "minItems": 1, "items": {"type": "array"}, "description": "Rows of linked values."}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Description:
    """What `describe` returns. `violates` and `biased_on` take each scenario at its default parameters."""

    kind: str
    name: str
    text: str
    source: str
    """The module and the class."""
    data: str
    roles: str
    estimands: tuple[str, ...]
    meanings: dict[str, str]
    cpus: float
    gpus: float
    partners: list[str]
    assumes: tuple[str, ...]
    violates: dict[str, str]
    biased_on: dict[str, str]
    parameters: pd.DataFrame
    """A table with the columns name, values, default and meaning."""


def description_of(plugin: type[Plugin], registry: Registry) -> Description:
    scenarios, estimators = (registry.sound(kind)[0] for kind in ("scenario", "estimator"))
    violates, biased_on = {}, dict(getattr(plugin, "biased_on", {}))
    if issubclass(plugin, Estimator):
        partners = [other for other in scenarios if can_meet(other, plugin)]
        biased_on |= {s.name: why for s in _at_defaults(partners) if (why := expected_bias(plugin, s))}
    elif issubclass(plugin, Scenario):
        partners = [other for other in estimators if can_meet(plugin, other)]
        violates = {name: why for scenario in _at_defaults([plugin]) for name, why in scenario.violates().items()}
    else:
        partners = [*(s for s in scenarios if takes_data(plugin, s)), *(e for e in estimators if takes_data(e, plugin))]
    schema = parameter_schema(plugin)
    rows = []
    for name, field in plugin.model_fields.items():
        about = schema["properties"].get(field.alias or name, {})
        default = "required"
        if not field.is_required():
            default = "computed"
            with suppress(Exception):  # A factory may need the other parameters.
                default = _default(field.get_default(call_default_factory=True))
        rows.append((field.alias or name, _values(about, schema), default, about.get("description", "")))
    return Description(
        str(kind_of(plugin)),
        plugin.name,
        inspect.cleandoc(plugin.__doc__ or ""),
        f"{plugin.__module__}.{plugin.__qualname__}",
        getattr(problem_type(plugin), "__name__", ""),
        roles_of(plugin) if issubclass(plugin, Problem) else "",
        tuple(plugin.estimands),
        {e.name: e.meaning for e in plugin.estimand_records.values() if e.meaning and e.name in plugin.estimands},
        plugin.cpus,
        plugin.gpus,
        [partner.name for partner in partners],
        tuple(getattr(plugin, "assumes", ())),
        violates,
        biased_on,
        pd.DataFrame(rows, columns=["name", "values", "default", "meaning"]),
    )


def roles_of(problem: type[Problem]) -> str:
    return "; optionally ".join(", ".join(names) for names in (problem.roles, problem.optional_roles) if names)


def _at_defaults(scenarios: list[Any]) -> Iterator[Scenario]:
    for scenario in scenarios:
        with suppress(ValueError):  # It needs parameters.
            yield scenario()


class _Lenient(GenerateJsonSchema):
    """A parameter whose type JSON Schema cannot express takes anything."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}

    def is_instance_schema(self, schema: Any) -> dict[str, Any]:
        return LEARNER if is_learner(schema["cls"]) or schema["cls"].__module__ == "sklearn.base" else {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def parameter_schema(model: Any, prefix: str = "") -> dict[str, Any]:
    """Return the JSON Schema, with the string below each field as its description. `prefix` sets its $defs apart."""
    schema = model.model_json_schema(ref_template=f"#/$defs/{prefix}{{model}}", schema_generator=_Lenient)
    if "$ref" in schema:  # The model contains itself.
        schema |= schema["$defs"][schema.pop("$ref").removeprefix(f"#/$defs/{prefix}")]
    schema["$defs"] = {prefix + name: definition for name, definition in schema.get("$defs", {}).items()}
    for name, text in field_docstrings(model).items():
        if (field := model.model_fields.get(name)) and (key := field.alias or name) in schema["properties"]:
            schema["properties"][key].setdefault("description", text)
    return schema


def _values(about: dict[str, Any], schema: dict[str, Any]) -> str:
    if "$ref" in about:
        return _values(schema["$defs"][about["$ref"].removeprefix("#/$defs/")], schema)
    if options := about.get("anyOf") or about.get("oneOf"):
        return " or ".join(_values(option, schema) for option in options)
    if "enum" in about or "const" in about:
        return ", ".join(map(_written, about.get("enum") or [about["const"]]))
    if about.get("type") == "array":
        return f"list of {_values(about['items'], schema)}" if about.get("items") else "list"
    if about.get("required") == ["class"]:
        return "{class: a scikit-learn class, ...}"
    if "properties" in about:
        return "{" + ", ".join(about["properties"]) + "}"
    kind = str(about.get("type", "anything"))
    bounds = " and ".join(f"{sign} {about[key]:,}" for key, sign in BOUNDS.items() if key in about)
    return f"{TYPES.get(kind, kind)} {bounds}".strip()


def _default(value: Any) -> str:
    return in_brief(plain(value)) if is_learner(type(value)) else _written(to_jsonable_python(value, fallback=repr))


def _written(value: Any) -> str:
    """Write a value as a sweep file would."""
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def schema_of(registry: Registry) -> Schema:
    schema = parameter_schema(Settings)
    properties, known_only = schema["properties"], Schema()
    schema["$defs"]["Range"] = Range.model_json_schema()
    properties["plugins"]["items"] = {"type": "string", "pattern": r"\.py$"}
    for kind in ("scenario", "estimator"):
        plugins = registry.sound(kind)[0]
        entries = {p.name: _entry(p, f"{kind}.{i}.", kind, schema["$defs"]) for i, p in enumerate(plugins)}
        bare = [{"const": name, "description": e["description"]} for name, e in entries.items() if "then" not in e]
        mapping = {"type": "object", "minProperties": 1, "maxProperties": 1, "properties": entries}
        properties[f"{kind}s"]["items"] = {"anyOf": [*bare, {"type": "string"}, mapping]}
        named = {"type": "object", "propertyNames": {"enum": list(entries)}}
        known_only[f"{kind}s"] = {"items": {"anyOf": [{"enum": [entry["const"] for entry in bare]}, named]}}
    targets = {"propertyNames": {"enum": precision_targets(registry.measures())}}
    known_only["replicates"] = {"properties": {"mcse": targets}}
    return schema | {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A causalarena sweep",
        "required": [key for key in schema["required"] if key != "name"],  # The name defaults to the file's stem.
        "additionalProperties": False,
        # A sweep's own plugin files may hold names that this schema has not seen.
        "if": {"required": ["plugins"]},
        "else": {"properties": known_only},
    }


def _entry(plugin: type[Plugin], prefix: str, kind: str, definitions: Schema) -> Schema:
    model = parameter_schema(plugin, prefix)
    definitions |= model["$defs"]
    required = model.get("required")
    parameters = {name: _or_grid(about) for name, about in model["properties"].items()}
    for name, about in model["properties"].items() if kind == "scenario" else ():
        if any(option.get("type") in ("integer", "number") for option in about.get("anyOf", [about])):
            parameters[name]["anyOf"].append({"$ref": "#/$defs/Range"})
    return {
        "description": inspect.cleandoc(plugin.__doc__ or ""),
        "type": "object" if required else ["object", "null"],
        "properties": (ESTIMATOR_OPTIONS if kind == "estimator" else SCENARIO_OPTIONS) | parameters,
        "patternProperties": {",": LINKED},
        "additionalProperties": False,
        # A required parameter may be among linked ones.
        **({"if": {"propertyNames": {"pattern": "^[^,]*$"}}, "then": {"required": required}} if required else {}),
    }


def _or_grid(about: Schema) -> Schema:
    notes = {key: about[key] for key in ("description", "default") if key in about}
    value = {key: held for key, held in about.items() if key not in notes}
    return notes | {"anyOf": [value, {"type": "array", "minItems": 1, "items": value}]}


def list_plugins(plugins: Sequence[str | Path] = ()) -> pd.DataFrame:
    """Return a table of the installed problems, scenarios, estimators and sweeps.

    Args:
        plugins: Python files whose plugins to list as well.

    >>> list_plugins().set_index("name").kind["quickstart"]
    'sweep'
    """
    rows = []
    with load_plugins(list(plugins)) as registry:
        for kind in KINDS:
            sound, faults = registry.sound(kind)
            for fault in faults:
                logger.warning("%s", fault)
            for plugin in sound:
                summary = inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0]
                rows.append((kind, plugin.name, ", ".join(plugin.estimands), ", ".join(plugin.model_fields), summary))
    for name, file in bundled_sweeps().items():
        first_line = file.read_text(encoding="utf-8").partition("\n")[0]
        rows.append(("sweep", name, "", "", first_line.removeprefix("# ") if first_line.startswith("#") else ""))
    return pd.DataFrame(rows, columns=["kind", "name", "estimands", "parameters", "summary"])


def describe(name: str, plugins: Sequence[Any] = (), *, kind: str | None = None) -> Description:
    """Return a plugin's description, parameters, estimands, assumptions and resources.

    Args:
        name: The plugin's name.
        plugins: Python files to look in, besides the installed plugins.
        kind: "problem", "scenario", "estimator" or "measure", where two plugins have the name.

    >>> describe("dim").estimands
    ('att',)
    """
    if kind not in (None, *KINDS):
        raise InputError(unknown("kind", kind, KINDS))
    with load_plugins(list(plugins)) as registry:
        plugin, *others = [registry.find(kind, name)] if kind else registry.named(name)
        if others:
            raise InputError(f"a scenario and an estimator are both named {name!r}; choose one with --kind")
        return description_of(plugin, registry)


def sweep_schema(plugins: Sequence[Any] = ()) -> dict[str, Any]:
    """Return a JSON Schema of sweep files, for completion in an editor.

    Args:
        plugins: Python files whose plugins it should know, besides the installed ones.

    >>> sweep_schema()["required"]
    ['replicates', 'scenarios', 'estimators']
    """
    with load_plugins(list(plugins)) as registry:
        return schema_of(registry)
