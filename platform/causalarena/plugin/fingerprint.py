"""A plugin's code as a short hash, which changes when its results could."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import entry_points
from importlib.util import resolve_name
from pathlib import Path

from causalarena.errors import InputError, describe
from causalarena.plugin.contract import Plugin
from causalarena.plugin.definition import Definition
from causalarena.plugin.digest import digest
from causalarena.plugin.discovery import GROUPS
from causalarena.plugin.sources import ENGINE, is_own, locate, source_as_imported
from causalarena.plugin.syntax import code_of, drop_unused, parse


@dataclass(frozen=True)
class Fingerprint:
    code: str
    libraries: frozenset[str]
    """Installed packages that the code imports. Their versions are recorded and not compared."""
    by_value: frozenset[str]
    """Modules that a worker cannot import, and so must be sent."""


def fingerprint(plugin: type[Plugin]) -> Fingerprint:
    """Hash the plugin's modules and those that they import from their own project."""
    definition = Definition()
    try:
        defined = definition.of(plugin)
    except (TypeError, ValueError) as error:
        raise InputError(f"{plugin.name!r} refers to something that cannot be pickled: {error}") from None
    project = _Project(plugin)
    trees: dict[str, ast.Module] = {}
    libraries: set[str] = set()
    waiting = definition.modules | {f"{m}.{name}" for m in definition.modules for name in definition.names}
    while waiting:
        module = waiting.pop()
        if not project.holds(module):
            libraries.add(module.partition(".")[0])
        elif module not in trees and (found := _read(module)):
            trees[module], package = found
            waiting.update(_imports(trees[module], package))
    plugins = {name: _plugin_classes(name) for name in trees}
    drop_unused(trees, plugins, definition.names, project.holds)
    code = digest(defined, sorted(code_of(tree) for tree in trees.values() if tree.body)).hex()[:16]
    libraries -= {ENGINE, *sys.stdlib_module_names}
    return Fingerprint(code, frozenset(libraries), frozenset(definition.by_value - {"__main__"}))


class _Project:
    """The user's modules, and the installed distributions that the plugin and its bases come from."""

    def __init__(self, plugin: type[Plugin]) -> None:
        self._packages = {base.__module__.partition(".")[0] for base in plugin.__mro__ if issubclass(base, Plugin)}
        for group in GROUPS.values():
            for point in entry_points(group=group, name=plugin.name):
                if point.dist and point.module == plugin.__module__:
                    self._packages.update(file.parts[0].removesuffix(".py") for file in point.dist.files or ())
        self._packages.discard(ENGINE)

    def holds(self, module: str) -> bool:
        top = module.partition(".")[0]
        return top in self._packages or ((spec := locate(top)) is not None and is_own(spec))


def _read(module: str) -> tuple[ast.Module, str] | None:
    """A module's syntax and its package. A compiled module is represented by the hash of its file."""
    spec = locate(module)
    if spec is None or not spec.has_location:
        return None
    path = Path(str(spec.origin))
    source = path.read_bytes()
    if path.suffix != ".py":
        return parse(f"compiled = {digest(source)!r}".encode()), spec.parent or ""
    try:
        tree = parse(source)
    except SyntaxError as error:
        raise InputError(f"{path}: {describe(error)}") from None
    imported = source_as_imported(module)
    if imported not in (None, source) and code_of(parse(imported)) != code_of(tree):
        raise InputError(
            f"{path} was edited after Python imported it, so the code that would run is out of date. "
            "Restart Python, or use importlib.reload on it and on the modules that import it."
        )
    return tree, spec.parent or ""


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Every name that an import anywhere in `tree` could mean as a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from (alias.name, alias.name.partition(".")[0])
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (source, *(f"{source}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield from (str(arg.value) for arg in node.args[:1] if isinstance(arg, ast.Constant))


def _plugin_classes(module: str) -> set[str]:
    members = vars(sys.modules[module]) if module in sys.modules else {}
    return {name for name, value in members.items() if isinstance(value, type) and issubclass(value, Plugin)}
