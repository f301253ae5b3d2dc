"""The hash of code that has no module to import: from a notebook, a script, or inside a function.

It covers what cloudpickle would send to a worker, less file names, line numbers and docstrings.
"""

import dis
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from pydantic import BaseModel

from causalarena.plugin.digest import Digest, function_parts
from causalarena.plugin.sources import is_importable, is_own, locate

BOOKKEEPING = ("__", "_abc_", "model_config")


class Definition(Digest):
    """Hashes importable classes and functions by name, and notes where their source is to be found."""

    def __init__(self) -> None:
        super().__init__()
        self.modules: set[str] = set()
        self.names: set[str] = set()
        self.by_value: set[str] = set()
        self.named: list[type | FunctionType] = []

    def parts(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            return self._code_parts(value)
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, property):
            return [value.fget]
        elif isinstance(value, cached_property):
            return [value.func]
        elif hasattr(type(value), "__get__") and hasattr(value, "__wrapped__"):  # a decorated function
            return [value.__wrapped__]
        elif hasattr(value, "__dataclass_fields__") or isinstance(value, BaseModel):
            return [type(value), *super().parts(value)]
        return super().parts(value)

    def _code_parts(self, value: type | FunctionType) -> list[Any]:
        module = value.__module__ or "builtins"
        spec = locate(module) if is_importable(module) else None
        if spec is None:
            self.by_value.add(module)
        elif "<" not in value.__qualname__ or not is_own(spec):
            self.modules.add(module)
            self.named.append(value)
            self.names.update(value.__qualname__.split("."))
            return [value.__qualname__]
        if isinstance(value, type):
            return _class_parts(value)
        if hasattr(value, "__wrapped__") and value.__globals__.get("__name__") != module:
            # A library's wrapper under the name of the user's function; that of singledispatch has a registry.
            return [value.__wrapped__, dict(getattr(value, "registry", {}))]
        steps = list(_instructions(value.__code__))
        self.modules.update(step.argval for step in steps if step.opname == "IMPORT_NAME" and step.argval)
        self.names.update(step.argval for step in steps if step.opcode in dis.hasname)
        read = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        return [*function_parts(value), {name: value.__globals__.get(name) for name in read}]


def _class_parts(defined: type) -> list[Any]:
    members = {
        name: member
        for name, member in vars(defined).items()
        if isinstance(member, FunctionType) or not name.startswith(BOOKKEEPING)
        if not isinstance(member, MemberDescriptorType)
    }
    private = getattr(defined, "__private_attributes__", {})
    defaults = {name: (held.default, held.default_factory) for name, held in private.items()}
    return [defined.__name__, defined.__bases__, members, defaults]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield from _instructions(step.argval) if isinstance(step.argval, CodeType) else [step]
