"""Source code reduced to what can change a plugin's results."""

import ast
from collections.abc import Callable, Iterable, Mapping


def parse(source: bytes) -> ast.Module:
    """The syntax of `source`, without docstrings."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [
                statement
                for statement in node.body
                if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
                and not isinstance(statement, ast.Pass)
            ]
    tree.body = [
        statement
        for statement in tree.body
        if not (isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'")
        or statement.orelse
    ]
    return tree


def code_of(tree: ast.Module) -> str:
    return ast.unparse(tree)


def drop_unused(
    trees: Mapping[str, ast.Module], plugins: Mapping[str, set[str]], used: set[str], in_project: Callable[[str], bool]
) -> None:
    """Remove the plugin classes that no remaining code names, and the library imports that it does not need.

    So adding an estimator to a file leaves the stored fits of its neighbours valid.
    """
    spare = [
        statement
        for module, tree in trees.items()
        for statement in tree.body
        if isinstance(statement, ast.ClassDef) and statement.name in plugins[module]
    ]
    used = used | _names(node for tree in trees.values() for node in tree.body if node not in spare)
    while needed := [statement for statement in spare if statement.name in used]:
        spare = [statement for statement in spare if statement not in needed]
        used |= _names(needed)
    for tree in trees.values():
        for statement in tree.body:
            if isinstance(statement, ast.Import):
                statement.names = [
                    alias for alias in statement.names if in_project(alias.name) or _binds(alias) in used
                ]
            elif isinstance(statement, ast.ImportFrom):
                statement.names = [alias for alias in statement.names if _binds(alias) in used | {"*"}]
        tree.body = [node for node in tree.body if node not in spare and getattr(node, "names", True)]


def _binds(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _names(statements: Iterable[ast.stmt]) -> set[str]:
    """Every word by which the statements could reach a class or an import."""
    names: set[str] = set()
    for statement in statements:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                names.add(node.id)
            elif isinstance(node, ast.Attribute):
                names.add(node.attr)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                names.add(node.value)
            elif isinstance(node, ast.alias) and node.asname:
                names.add(node.name)
    return names
