"""A plugin's code as a short hash, which changes when an edit could change its results."""

import ast
import dis
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.metadata import entry_points
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from pydantic import BaseModel

from causalarena.base import Plugin
from causalarena.errors import InputError, describe
from causalarena.plugins.discovery import GROUPS, problem_type
from causalarena.plugins.hashing import Digest, digest, function_parts
from causalarena.plugins.modules import (
    ENGINE,
    KEPT_MODULES,
    ModuleFile,
    check_fresh,
    is_importable,
    is_own,
    locate,
    parse,
)

BOOKKEEPING = ("__", "_abc_", "model_config")
ANNOTATE = ("__annotate__", "__annotate_func__")
"""From Python 3.14, a class holds its annotations as a function. They are no part of the hash in any version."""


@dataclass(frozen=True)
class Fingerprint:
    code: str
    sources: dict[str, ModuleFile]
    """The user's own modules, as they were hashed."""
    installed: dict[str, bytes]
    """The hashes of the other modules that were hashed: installed or compiled ones, which are not sent to workers."""
    libraries: frozenset[str]
    """The installed packages that the code imports. Their versions are recorded, and are no part of the hash."""
    by_value: frozenset[str]
    """Modules that a worker cannot import, and so must be sent."""


def fingerprint(plugin: type[Plugin], *parts: Any) -> Fingerprint:
    """Hash the modules of the plugin and of its `parts`, and those that they import from their own project."""
    definition = Definition()
    try:
        defined = definition.of((plugin, *parts))
    except (TypeError, ValueError) as error:
        raise InputError(f"{plugin.name!r} refers to something that cannot be pickled: {error}") from None
    reached, imported = definition.names, definition.modules
    imported.add(getattr(problem_type(plugin), "__module__", "builtins"))
    imported.update([name for name in sys.modules.copy() if _is_reachable(name, imported, reached)])

    # The packages of the plugin and of its bases count even when they are installed.
    packages = {base.__module__.partition(".")[0] for base in plugin.__mro__ if issubclass(base, Plugin)} - {ENGINE}
    # So do those of the problems, which hold statistics even where they lie inside the engine.
    problems = tuple(
        f"{point.module.rpartition('.')[0] or point.module}." for point in entry_points(group=GROUPS["problem"])
    )
    seen: set[str] = set()
    modules: list[Module] = []
    sources: dict[str, ModuleFile] = {}
    installed: dict[str, bytes] = {}
    libraries: set[str] = set()
    while imported - seen or [module for module in modules if module.keep_needed(reached, imported)]:
        for name in sorted(imported - seen):
            seen.add(name)
            top = name.partition(".")[0]
            package, _, member = name.rpartition(".")
            if package == f"{ENGINE}.problems":  # It hands on names from the problems' own modules.
                imported.add(getattr(getattr(sys.modules.get(package), member, None), "__module__", name))
            if top in packages or f"{name}.".startswith(problems) or ((spec := locate(top)) and is_own(spec)):
                modules += _read(name, sources, installed)
            elif top not in (ENGINE, *sys.stdlib_module_names):
                libraries.add(top)

    codes = sorted(filter(None, (module.code for module in modules)))
    check_fresh(sources, definition.named)
    by_value = frozenset(definition.by_value - {"__main__"})
    return Fingerprint(digest(defined, codes).hex()[:16], sources, installed, frozenset(libraries), by_value)


def _is_reachable(module: str, packages: set[str], names: set[str]) -> bool:
    """Say whether code that has imported one of `packages` could reach `module` through its attributes."""
    parent, _, leaf = module.rpartition(".")
    return bool(parent) and leaf in names and (parent in packages or _is_reachable(parent, packages, names))


def _read(name: str, sources: dict[str, ModuleFile], installed: dict[str, bytes]) -> list["Module"]:
    """Read the module called `name`, if there is one. A compiled module is represented by the hash of its file."""
    spec = locate(name)
    if spec is None or not spec.has_location:
        return []
    path = Path(str(spec.origin))
    text = path.read_bytes()
    if path.suffix == ".py" and is_own(spec):
        sources[name] = ModuleFile(str(path), text)
    else:
        installed[name] = digest(text)
    if path.suffix != ".py":
        text = f"compiled = {digest(text)!r}".encode()
    members = vars(sys.modules[name]) if name in sys.modules else {}
    plugins = {key for key, value in members.items() if isinstance(value, type) and issubclass(value, Plugin)}
    try:
        return [Module(text, spec.parent or "", plugins)]
    except SyntaxError as error:
        raise InputError(f"{path}: {describe(error)}") from None


class Definition(Digest):
    """The hash of code that has no module to import, as in a notebook, a script or a function.

    It covers what cloudpickle would send to a worker, without file names, line numbers and docstrings. Classes and
    functions that can be imported are hashed by name, and their modules are noted.
    """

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
        elif hasattr(type(value), "__get__") and hasattr(value, "__wrapped__"):  # This is a decorated function.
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
            # A library has wrapped the user's function under its name. The wrapper of singledispatch has a registry.
            return [value.__wrapped__, dict(getattr(value, "registry", {}))]
        steps = list(instructions(value.__code__))
        self.modules.update(step.argval for step in steps if step.opname == "IMPORT_NAME" and step.argval)
        self.names.update(step.argval for step in steps if step.opcode in dis.hasname)
        read = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        return [*function_parts(value), {name: value.__globals__.get(name) for name in read}]


def _class_parts(defined: type) -> list[Any]:
    members = {
        name: member
        for name, member in vars(defined).items()
        if (isinstance(member, FunctionType) and name not in ANNOTATE) or not name.startswith(BOOKKEEPING)
        if not isinstance(member, MemberDescriptorType)
    }
    private = getattr(defined, "__private_attributes__", {})
    defaults = {name: (held.default, held.default_factory) for name, held in private.items()}
    return [defined.__name__, defined.__bases__, members, defaults]


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield from instructions(step.argval) if isinstance(step.argval, CodeType) else [step]


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.stmt
    code: str
    names: frozenset[str]
    words: frozenset[str]
    """The attributes and imported names through which the statement could use another module's classes."""
    modules: frozenset[str]
    """The modules that the statement could import."""


@lru_cache(KEPT_MODULES)
def statements_of(source: bytes, package: str) -> tuple[Statement, ...]:
    """Split a module into statements. This is cached, since the plugins of a sweep share most of their modules."""
    return tuple(_statement(statement, package) for statement in _one_import_each(parse(source).body))


def _statement(statement: ast.stmt, package: str) -> Statement:
    names, words, modules = set(), set(), set[str]()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            words.add(node.attr)
        elif isinstance(node, ast.Import | ast.ImportFrom | ast.Call):
            modules.update(imports(node, package))
            if isinstance(node, ast.ImportFrom):
                words.update(alias.name for alias in node.names)
    return Statement(statement, ast.unparse(statement), frozenset(names), frozenset(words), frozenset(modules))


class Module:
    """The statements of a module that one plugin depends on.

    Other plugin classes are left out unless the kept code names them, and so are the imports that only they need.
    Adding an estimator to a file therefore leaves the stored fits of its neighbours valid.
    """

    def __init__(self, source: bytes, package: str, plugins: set[str]) -> None:
        self._statements = statements_of(source, package)
        mentioned = {name for statement in self._statements for name in statement.names}
        self._spare = {s: name for s in self._statements if (name := _spare_name(s.node, plugins, mentioned))}
        self._kept: set[Statement] = set()
        self._names: set[str] = set()

    def keep_needed(self, reached: set[str], modules: set[str]) -> bool:
        """Keep the statements that are now needed, and say whether there were any.

        Their words are added to `reached`, and their imports to `modules`.
        """
        wanted = self._names | reached | {""}
        needed = [s for s in self._statements if s not in self._kept and self._spare.get(s, "") in wanted]
        self._kept.update(needed)
        for statement in needed:
            self._names |= statement.names
            reached |= statement.words
            modules |= statement.modules
        if "*" in reached:
            reached |= self._names
        return bool(needed)

    @property
    def code(self) -> str:
        return "\n".join(statement.code for statement in self._statements if statement in self._kept)


def imports(node: ast.AST, package: str) -> Iterator[str]:
    """Yield every name that `node` could import as a module."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield from (alias.name, alias.name.partition(".")[0])
    elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
        source = resolve_name("." * node.level + (node.module or ""), package)
        yield from (source, *(f"{source}.{alias.name}" for alias in node.names))
    elif isinstance(node, ast.Call) and _last_name(node.func).endswith(("import_module", "__import__")):
        yield from (str(arg.value) for arg in node.args[:1] if isinstance(arg, ast.Constant))


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _one_import_each(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names)
        else:
            yield statement


def _spare_name(statement: ast.stmt, plugins: set[str], mentioned: set[str]) -> str | None:
    """Return the name that a plugin class or an import binds, if the statement can be left out when that is unused."""
    if isinstance(statement, ast.ClassDef):
        return statement.name if statement.name in plugins else None
    if not isinstance(statement, ast.Import | ast.ImportFrom) or statement.names[0].name == "*":
        return None
    (alias,) = statement.names
    name = alias.asname or alias.name.partition(".")[0]
    source = alias.name if isinstance(statement, ast.Import) else "." * statement.level + (statement.module or "")
    # An import that the file never mentions must be there for its side effects.
    inert = alias.asname or source.partition(".")[0] in (ENGINE, *sys.stdlib_module_names)
    return name if inert or name in mentioned else None
