"""New plugins that work as they are written."""

import builtins
import json
import keyword
import os
import re
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path
from string import Template
from typing import Any

from causalarena.base import Plugin
from causalarena.errors import InputError, unknown
from causalarena.plugins.discovery import GROUPS, Registry, can_meet
from causalarena.plugins.modules import ENGINE, locate
from causalarena.sweep.document import bundled_sweeps
from causalarena.sweep.loading import load_plugins

PACKAGE_TEMPLATES = Path(__file__).with_name("templates")
KINDS = ("scenario", "estimator", "package")


def new(
    kind: str, name: str, *, problem: str = "before-after", out: str | Path = ".", plugins: Sequence[str | Path] = ()
) -> list[Path]:
    """Write a plugin that works as it is, and return its files. No file is replaced.

    Args:
        kind: "estimator" or "scenario", each with a sweep, or "package" for an installable folder with both.
        name: What sweeps will call it, such as "my-method".
        problem: The kind of data that it takes or simulates.
        out: The folder to write into.
        plugins: The Python file that defines the problem, if that is not installed.

    >>> [file.name for file in new("estimator", "my-method", out="methods")]
    ['my_method.py', 'my-method.yaml']
    """
    if kind not in KINDS:
        raise InputError(unknown("kind", kind, KINDS))
    if kind == "package" and plugins:
        raise InputError("a package cannot rely on plugin files; install the problem first")
    root = Path(os.path.expanduser(out))
    with load_plugins(list(plugins)) as registry:
        found, module = registry.find("problem", problem), _module_name(name, registry)
        if kind == "package":
            texts = _package(name, module, found, registry)
        else:
            code, plugin = _plugin(kind, name, found)
            files = [json.dumps(os.path.relpath(os.path.expanduser(file), root)) for file in plugins]
            keys = [f"plugins: [{', '.join([f'{module}.py', *files])}]"]
            texts = {f"{module}.py": code, f"{name}.yaml": _sweep(name, keys, registry, **{kind: plugin})}
    for top in dict.fromkeys(root / Path(path).parts[0] for path in texts):
        if os.path.lexists(top):
            raise InputError(f"{top} exists; remove it or choose another name")
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot use {root} as a folder: {error.strerror}") from None
    for path, text in texts.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, encoding="utf-8")
    return [root / path for path in texts]


def _module_name(name: str, registry: Registry) -> str:
    module = name.lower().replace("-", "_")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name) or len(name) > 60:
        raise InputError(
            f"a name is a letter, then up to 59 letters, digits and hyphens, as in my-method; not {name!r}"
        )
    if keyword.iskeyword(module) or module in ("true", "false", "null"):
        raise InputError(f"{name!r} has a meaning of its own in Python or YAML; choose another name")
    if any(name in registry.names(kind) for kind in KINDS[:2]) or name in bundled_sweeps():
        raise InputError(f"an installed plugin or sweep is named {name!r}; choose another name")
    spec = locate(module)
    if module in sys.stdlib_module_names or (spec and spec.origin and Path(spec.origin).parent != Path.cwd()):
        raise InputError(f"Python already has a module {module!r}; choose another name")
    return module


def _template(file: Path) -> Template:
    try:
        return Template(file.read_text(encoding="utf-8"))
    except OSError as error:
        raise InputError(f"cannot read the template {file}: {error.strerror}") from None


def _plugin(kind: str, name: str, problem: Any) -> tuple[str, type[Plugin]]:
    """Fill in the problem's template. Return the code, and the class that it defines."""
    if problem.scaffolds is None:
        raise InputError(f"the problem {problem.name} declares no scaffolds")
    template = _template(Path(problem.scaffolds, f"{kind}.py.txt"))
    class_name = "".join(word[0].upper() + word[1:] for word in re.split("[-_]", name))
    if hasattr(builtins, class_name) or re.search(rf"import .*\b{class_name}\b", template.template):
        class_name += kind.title()
    code, defined = template.safe_substitute(name=name, Name=class_name), dict[str, Any](__name__=__name__)
    exec(code, defined)
    return code, defined[class_name]


def _sweep(name: str, keys: list[str], registry: Registry, scenario: Any = None, estimator: Any = None) -> str:
    """Set the new plugins against the easy cases, and the estimators that need no GPU, library or parameter."""

    def plain(kind: str) -> list[type[Plugin]]:
        plugins = [p for p in registry.sound(kind)[0] if not (p.gpus or p.optional_libraries)]
        return [p for p in plugins if not any(field.is_required() for field in p.model_fields.values())]

    family = [s for s in plain("scenario") if estimator and can_meet(s, estimator)]
    others = [s for s in family if vars(s).get("easy_case") is not None] or family
    scenarios = [scenario] * bool(scenario) + others
    if not scenarios:
        raise InputError(f"no scenario could score {name}; write one first, and name its file with --plugins")
    wanted = set((scenario or estimator).estimands)
    rivals = [e for e in plain("estimator") if wanted & set(e.estimands) and any(can_meet(s, e) for s in scenarios)]
    lines = [f"# {name} against the built-ins.", "replicates: 200", *keys, "scenarios:", *map(_entry, scenarios)]
    return "\n".join([*lines, "estimators:", *map(_entry, [estimator] * bool(estimator) + rivals)]) + "\n"


def _entry(plugin: type[Plugin]) -> str:
    parameters = [f"{key}: {json.dumps(value)}" for key, value in (vars(plugin).get("easy_case") or {}).items()]
    return f"  - {plugin.name}" + (f": {{{', '.join(parameters)}}}" if parameters else "")


def _package(name: str, module: str, problem: type[Plugin], registry: Registry) -> dict[str, str]:
    estimator_code, estimator = _plugin("estimator", name, problem)
    scenario_code, scenario = _plugin("scenario", f"{name}-scenario", problem)
    homes = [point.dist.name for point in entry_points(group=GROUPS["problem"], name=problem.name) if point.dist]
    words = {"name": name, "module": module, "scenario": scenario.name, "needs": json.dumps(sorted({ENGINE, *homes}))}
    words |= {"Name": estimator.__name__, "Scenario": scenario.__name__}
    texts = {
        path: _template(PACKAGE_TEMPLATES / f"{Path(path).name}.txt").substitute(words)
        for path in ("pyproject.toml", "README.md", "tests/test_plugins.py")
    }
    texts |= {
        f"src/{module}/__init__.py": "",
        f"src/{module}/estimators.py": estimator_code,
        f"src/{module}/scenarios.py": scenario_code,
        f"src/{module}/sweeps/__init__.py": "",
        f"src/{module}/sweeps/{name}.yaml": _sweep(name, [], registry, scenario, estimator),
    }
    return {f"{name}/{path}": text for path, text in texts.items()}
