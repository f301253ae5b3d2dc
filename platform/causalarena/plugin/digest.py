"""A hash of what a value holds, equal in every process.

A pickle will not do: its bytes depend on which equal objects happen to be identical, and on set order.
Seeds derive from these hashes, so a change to the encoding changes every simulated data set.
"""

import copyreg
import dis
import sys
from collections.abc import Iterator
from hashlib import sha256
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})


def digest(*values: Any) -> bytes:
    """A 16-byte hash of the contents of `values`."""
    return Digest().of(values)


class Digest:
    def __init__(self) -> None:
        self._hash = sha256()
        self._open: list[int] = []

    def of(self, value: Any) -> bytes:
        outer, self._hash = self._hash, sha256()
        self._feed(value)
        inner, self._hash = self._hash, outer
        return inner.digest()[:16]

    def _feed(self, value: Any) -> None:
        kind = type(value)
        if kind in ATOMS:
            self._hash.update(f"{value!r};".encode())
        elif kind is np.ndarray and not value.dtype.hasobject:
            self._hash.update(f"{value.dtype.str}{value.shape}".encode())
            self._hash.update(value.tobytes())
        elif isinstance(value, np.number | np.bool_ | np.str_) and type(value.item()) in ATOMS:
            self._feed(value.item())
        elif id(value) in self._open:
            self._hash.update(f"cycle {self._open.index(id(value))};".encode())
        else:
            self._open.append(id(value))
            self._hash.update(f"{kind.__name__}(".encode())
            for part in self.parts(value):
                self._feed(part)
            self._hash.update(b")")
            self._open.pop()

    def parts(self, value: Any) -> Any:
        """The values that `value` is made of."""
        kind = type(value)
        if kind is tuple or kind is list:
            return value
        if kind is dict:
            return value.items()
        if hasattr(kind, "__dataclass_fields__"):
            return [getattr(value, name, None) for name in kind.__dataclass_fields__]
        if isinstance(value, set | frozenset):
            return sorted(self.of(member) for member in value)
        if isinstance(value, BaseModel):
            return [kind.__qualname__, changed_fields(value), value.__pydantic_private__ or None]
        if isinstance(value, type):
            return [value.__qualname__]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, FunctionType):
            return function_parts(value) if "<" in value.__qualname__ else [value.__qualname__]
        if isinstance(value, CodeType):
            steps = [(step.opname, step.argval) for step in dis.get_instructions(value)]
            return [value.co_varnames, value.co_exceptiontable, *steps]
        return _library_parts(value)


def changed_fields(model: BaseModel) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    values, changed = vars(model), {}
    for name, field in type(model).model_fields.items():
        value, default = values[name], field.get_default(call_default_factory=True, validated_data=values)
        if field.is_required() or not _equal(value, default):
            changed[name] = value
    return changed


def _equal(value: Any, default: Any) -> bool:
    if isinstance(value, list | tuple) and isinstance(default, list | tuple):
        return len(value) == len(default) and all(map(_equal, value, default))
    same = value == default
    return same if isinstance(same, bool) else digest(value) == digest(default)


def function_parts(function: FunctionType) -> list[Any]:
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, captured]


def _library_parts(value: Any) -> list[Any]:
    # The pickles of these two depend on memory layout and addresses.
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame):
        return [value.index.to_numpy(), *((name, column.to_numpy()) for name, column in value.items())]
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return [value.numpy(force=True)]
    if isinstance(value, np.random.RandomState) and value is np.random.random.__self__:  # type: ignore[attr-defined]
        return []  # SciPy's distributions hold the global generator, whose state is the process's and not theirs
    reducer = copyreg.dispatch_table.get(type(value))
    recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return [recipe]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]
