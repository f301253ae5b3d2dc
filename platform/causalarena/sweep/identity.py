"""What a plugin's parameters decide: its random stream, the key of its stored rows, and its label."""

import json
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from causalarena.errors import InputError
from causalarena.plugin import Plugin


def parameters_of(plugin: Plugin, *, exclude_defaults: bool = False) -> dict[str, Any]:
    # Read from the fields, since a model's own dump may leave some out.
    fields = type(plugin).model_fields
    values = {
        name: value
        for name, value in plugin
        if not (exclude_defaults and _plain(plugin, value) == _default(plugin, fields[name]))
    }
    return _plain(plugin, values)


def _default(plugin: Plugin, field: Any) -> Any:
    if field.is_required():
        return ...
    return _plain(plugin, field.get_default(call_default_factory=True, validated_data=dict(plugin)))


def _plain(plugin: Plugin, value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, dict):
        return {str(key): _plain(plugin, held) for key, held in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        members = [_plain(plugin, member) for member in value]
        return members if isinstance(value, list | tuple) else sorted(members, key=repr)
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        raise InputError(f"{plugin.name}: a parameter must be something that JSON can hold, not {value!r}") from None


def hash_of(*values: Any) -> str:
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def stream_of(seed: int, kind: str, plugin: Plugin) -> int:
    """Defaults are left out, so that a new parameter moves no seed."""
    return int(hash_of(seed, kind, plugin.name, parameters_of(plugin, exclude_defaults=True)), 16)


def label_of(name: str, parameters: dict[str, Any], shown: Iterable[str]) -> str:
    settings = [
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in parameters.items()
        if key in shown
    ]
    return f"{name}({', '.join(settings)})" if settings else name
