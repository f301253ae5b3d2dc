"""A plugin's parameters: as JSON holds them, and the code and the files that they refer to."""

import dataclasses
from collections.abc import Iterator, Mapping
from copy import deepcopy
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from causalarena.errors import InputError, describe
from causalarena.plugins.hashing import ATOMS, changed_fields
from causalarena.records import Variant
from causalarena.sweep.document import learners_for
from causalarena.sweep.learners import is_learner, names_learner, public_name, settings_of

Value = TypeVar("Value")


def parameters_of(model: BaseModel, *, exclude_defaults: bool = False) -> dict[str, Any]:
    """Return the parameters as JSON would hold them, or raise ValueError for one that it cannot."""
    fields = changed_fields(model) if exclude_defaults else _fields(model)
    return {name: plain(value, exclude_defaults) for name, value in fields.items()}


def _fields(value: Any) -> dict[str, Any]:
    # The model's own dump may leave fields out.
    names = type(value).model_fields if isinstance(value, BaseModel) else [f.name for f in dataclasses.fields(value)]
    return {name: getattr(value, name) for name in names}


def plain(value: Any, exclude_defaults: bool = False) -> Any:
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, BaseModel):
        return {"class": type(value).__name__, **parameters_of(value, exclude_defaults=exclude_defaults)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain({"class": type(value).__name__, **_fields(value)}, exclude_defaults)
    if isinstance(value, dict):
        return {str(key): plain(held, exclude_defaults) for key, held in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        members = [plain(member, exclude_defaults) for member in value]
        return members if isinstance(value, list | tuple) else sorted(members, key=repr)
    if is_learner(type(value)):
        return {"class": public_name(type(value)), **plain(_named(settings_of(value)), exclude_defaults)}
    held = to_jsonable_python(value.item() if isinstance(value, np.generic) else value)
    return held.encode().decode() if isinstance(held, str) else held  # A lone surrogate could not be stored.


def _named(value: Any) -> Any:
    """Write the functions among a learner's parameters by name, and its arrays as lists."""
    if isinstance(value, dict):
        return {key: _named(held) for key, held in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return list(map(_named, value))
    return {"function": public_name(value)} if callable(value) and not is_learner(type(value)) else value


def parts_of(value: Any) -> Iterator[Any]:
    """Yield what a plugin's fingerprint covers: its class, the classes of its parameters, and their private state."""
    if isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        yield type(value)
        yield from (getattr(value, "__pydantic_private__", None) or {}).values()
        value = _fields(value)
    elif is_learner(type(value)):
        yield type(value)
        value = settings_of(value)
    if isinstance(value, Enum):
        yield type(value)
    elif callable(value):
        yield value
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from parts_of(member)


def values_in(value: Any) -> Iterator[Any]:
    """Yield the objects among a plugin's parameters, however deep they lie, apart from numbers and text."""
    yield value
    if isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        value = _fields(value)
    elif is_learner(type(value)):
        value = settings_of(value)
    if isinstance(value, dict | list | tuple | set | frozenset):
        for member in value.values() if isinstance(value, dict) else value:
            if type(member) not in ATOMS:
                yield from values_in(member)


def paths_in(value: Any) -> list[Path]:
    return [each for each in values_in(value) if isinstance(each, Path)]


def with_paths(value: Value, places: Mapping[Path, Path]) -> Value:
    """Return a copy that has other paths in place of some, or the value itself if it holds none of them."""
    swaps = {id(path): places[path] for path in paths_in(value) if path in places} if places else None
    return deepcopy(value, swaps) if swaps else value


def rebuilt(plugin: type[BaseModel], variant: Variant, places: Mapping[Path, Path], advice: str) -> Any:
    """Build a plugin with its stored parameters. One that it has gained since takes its default.

    `places` says where its input files are now, for validators that look at them.
    """
    fault, keys = "", variant.number_keys
    for moved in (places, {}) if places else (places,):
        texts, fields = {str(given): str(place) for given, place in moved.items()}, plugin.model_fields
        try:
            values = {
                name: learners_for(fields[name].annotation if name in fields else None, as_input(value, texts, keys))
                for name, value in variant.parameters.items()
            }
            built = plugin.model_validate(values, by_name=True, by_alias=False)
        except Exception as error:
            fault = f"{variant.label} no longer takes its stored parameters: {describe(error)}"
            continue
        now = parameters_of(built := with_paths(built, {place: given for given, place in moved.items()}))
        changed = [
            k for k, value in variant.parameters.items() if now.get(k) != value and repr(now.get(k)) != repr(value)
        ]
        if not changed:
            return built
        fault = f"the parameter {changed[0]} of {variant.label} cannot be rebuilt from what is stored"
    raise InputError(f"{fault}. {advice}")


def as_input(value: Any, texts: Mapping[str, str], keys: Mapping[str, Any]) -> Any:
    """Replace some texts and keys, and remove the class names with which nested models are stored."""
    if isinstance(value, dict):
        fields = [key for key in value if key != "class" or names_learner(value)]
        return {keys.get(key, key): as_input(value[key], texts, keys) for key in fields}
    if isinstance(value, list):
        return [as_input(member, texts, keys) for member in value]
    return texts.get(value, value) if isinstance(value, str) else value
