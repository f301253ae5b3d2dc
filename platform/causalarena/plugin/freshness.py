"""Whether this process runs what a module's file says. If not, results would be stored under the wrong code."""

import ast
import inspect
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from causalarena.errors import InputError
from causalarena.plugin.digest import ATOMS, digest
from causalarena.plugin.sources import Source, source_as_imported
from causalarena.plugin.syntax import KEPT_MODULES, parse


class Reading(NamedTuple):
    statements: list[ast.stmt]
    bound_once: frozenset[str]
    patched: frozenset[str]
    """Names that its code may assign to in any module: as attributes, or as globals."""


@lru_cache(KEPT_MODULES)
def _reading(text: bytes) -> Reading:
    tree, bindings, patched = ast.parse(text), Counter[str](), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bindings[node.id] += 1
        elif isinstance(node, ast.alias | ast.FunctionDef | ast.ClassDef):
            bindings[getattr(node, "asname", None) or node.name] += 1
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            patched.add(node.attr)
        elif isinstance(node, ast.Global):
            patched.update(node.names)
    once = (name for name, count in bindings.items() if count == 1 and "*" not in bindings)
    return Reading(tree.body, frozenset(once), frozenset(patched))


def check_fresh(sources: dict[str, Source], held: Iterable[Any]) -> None:
    """`held` are classes and functions that a plugin refers to directly, which a reload leaves as they were."""
    patched = {name for source in sources.values() for name in _reading(source.text).patched}
    for name, source in sources.items():
        if name not in sys.modules:
            continue
        module = sys.modules[name]
        if _was_edited(name, source, [*vars(module).values(), *held]):
            raise InputError(
                f"{source.path} was edited after Python imported it, so the code that would run is out of date. "
                "Restart Python."
            )
        for variable, expected in _settled(module, _reading(source.text), sources):
            actual = getattr(module, variable, expected)
            if variable not in patched and actual is not expected and (actual != expected) is True:
                raise InputError(
                    f"{name}.{variable} is {actual!r} in this process, but {source.path} makes it {expected!r}, "
                    "as workers would. To vary it, make it a parameter; after an edit, restart Python."
                )


def _was_edited(name: str, source: Source, values: list[Any]) -> bool:
    imported = source_as_imported(name)
    if imported not in (None, source.text) and ast.dump(parse(imported)) != ast.dump(parse(source.text)):
        return True
    if type(getattr(sys.modules[name], "__loader__", None)) is not SourceFileLoader:
        return False  # an import hook may have rewritten the code
    compiled = _compiled(source)
    strangers = [code for code in _running(values) if code.co_filename == source.path and code not in compiled]
    return bool(strangers) and not set(map(digest, strangers)) <= set(map(digest, compiled))


@lru_cache(KEPT_MODULES)
def _compiled(source: Source) -> frozenset[CodeType]:
    return frozenset(_nested(compile(source.text, source.path, "exec", dont_inherit=True)))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _running(values: list[Any]) -> Iterator[CodeType]:
    for value in values:
        for member in vars(value).values() if isinstance(value, type) else (value,):
            if isinstance(member, FunctionType):
                yield getattr(inspect.unwrap(member), "__code__", member.__code__)


def _settled(module: ModuleType, reading: Reading, sources: dict[str, Source]) -> Iterator[tuple[str, Any]]:
    """The variables that the file binds once, to a literal or to a member of another of the project's modules."""
    for statement in reading.statements:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ) if name in reading.bound_once:
                with suppress(TypeError, ValueError):
                    if type(literal := ast.literal_eval(value)) in (*ATOMS, tuple):
                        yield name, literal
            case ast.ImportFrom(module=str(origin), names=aliases, level=level):
                package = str(module.__package__).rsplit(".", level - 1)[0]
                origin = f"{package}.{origin}" if level else origin
                members = vars(sys.modules[origin]) if origin in sources and origin in sys.modules else {}
                for alias in aliases:
                    # Importing a submodule replaces any member of its package that has its name.
                    member = members.get(alias.name, module)
                    if not isinstance(member, ModuleType) and (alias.asname or alias.name) in reading.bound_once:
                        yield alias.asname or alias.name, member
