"""New plugins that work as they are written."""

import builtins
import json
import keyword
import os
import re
import sys
from pathlib import Path
from string import Template

from causalarena import problems
from causalarena.errors import InputError, unknown
from causalarena.plugin import Plugin
from causalarena.plugin.declarations import can_meet, problem_type
from causalarena.plugin.discovery import KINDS, Registry
from causalarena.plugin.sources import locate
from causalarena.sweep.document import bundled_sweeps

TEMPLATES = Path(__file__).with_name("templates")
PROBLEMS = {
    "before-after": (problems.BeforeAfter, ("att",)),
    "visits": (problems.Visits, ("psi", "average_psi", "log_hazard_ratio")),
}
"""Each has a template for either kind of plugin. These are its data, and the estimands that its scenario has."""


def scaffold(kind: str, name: str, problem: str, folder: str | Path) -> list[Path]:
    for noun, choice, choices in (("kind", kind, (*KINDS, "package")), ("problem", problem, PROBLEMS)):
        if choice not in choices:
            raise InputError(unknown(noun, choice, choices))
    registry = Registry()
    module = _module_name(name, registry)
    if kind == "package":
        texts = _package(name, module, problem, registry)
    else:
        own = {f"{kind}s": [name]}
        sweep = _sweep(f"{name} against the built-ins.", [f"plugins: [{module}.py]"], own, problem, registry)
        texts = {f"{module}.py": _plugin(kind, name, problem), f"{name}.yaml": sweep}
    root = Path(os.path.expanduser(folder))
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
    if any(name in registry.names(kind) for kind in KINDS) or name in bundled_sweeps():
        raise InputError(f"an installed plugin or sweep is named {name!r}; choose another name")
    spec = locate(module)
    if module in sys.stdlib_module_names or (spec and spec.origin and Path(spec.origin).parent != Path.cwd()):
        raise InputError(f"Python already has a module {module!r}; choose another name")
    return module


def _class_name(name: str, kind: str, problem: str) -> str:
    words = "".join(word[0].upper() + word[1:] for word in re.split("[-_]", name))
    taken = hasattr(builtins, words) or re.search(rf"import .*\b{words}\b", _template(f"{problem}-{kind}.py").template)
    return words + kind.title() if taken else words


def _template(name: str) -> Template:
    return Template((TEMPLATES / f"{name}.txt").read_text(encoding="utf-8"))


def _plugin(kind: str, name: str, problem: str) -> str:
    return _template(f"{problem}-{kind}.py").substitute(name=name, Name=_class_name(name, kind, problem))


def _sweep(title: str, keys: list[str], own: dict[str, list[str]], problem: str, registry: Registry) -> str:
    """The user's plugins, with the family's easy cases and the estimators that need no GPU and no parameters."""
    data, estimands = PROBLEMS[problem]

    def is_plain(plugin: type[Plugin]) -> bool:
        required = any(field.is_required() for field in plugin.model_fields.values())
        return problem_type(plugin) is data and not (
            required or plugin.gpus or set(estimands).isdisjoint(plugin.estimands)
        )

    easy = [s for s in registry.sound("scenario")[0] if is_plain(s) and vars(s).get("easy_case") is not None]
    rivals = [e for e in registry.sound("estimator")[0] if is_plain(e) and any(can_meet(s, e) for s in easy)]
    scenarios = own.get("scenarios", []) + [
        f"{s.name}: {_flow(vars(s)['easy_case'])}" for s in easy if "estimators" in own
    ]
    lines = [f"# {title}", "replicates: 200", *keys, "scenarios:", *(f"  - {entry}" for entry in scenarios)]
    lines += ["estimators:", *(f"  - {entry}" for entry in own.get("estimators", []) + [e.name for e in rivals])]
    return "\n".join(lines) + "\n"


def _flow(parameters: dict) -> str:
    return "{" + ", ".join(f"{key}: {json.dumps(value)}" for key, value in parameters.items()) + "}"


def _package(name: str, module: str, problem: str, registry: Registry) -> dict[str, str]:
    scenario = f"{name}-scenario"
    words = {"name": name, "module": module, "scenario": scenario}
    words |= {"Name": _class_name(name, "estimator", problem), "Scenario": _class_name(scenario, "scenario", problem)}
    own = {"scenarios": [scenario], "estimators": [name]}
    texts = {
        "pyproject.toml": _template("pyproject.toml").substitute(words),
        "README.md": _template("README.md").substitute(words),
        f"src/{module}/__init__.py": "",
        f"src/{module}/estimators.py": _plugin("estimator", name, problem),
        f"src/{module}/scenarios.py": _plugin("scenario", scenario, problem),
        f"src/{module}/sweeps/__init__.py": "",
        f"src/{module}/sweeps/{name}.yaml": _sweep(f"{name} against the built-ins.", [], own, problem, registry),
        "tests/test_plugins.py": _template("test_plugins.py").substitute(words),
    }
    return {f"{name}/{path}": text for path, text in texts.items()}
