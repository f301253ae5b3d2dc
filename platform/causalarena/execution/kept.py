"""What a results folder keeps besides its fits, and loading a study from that alone.

It keeps the plugins' sources and input files, the versions installed, and the results of `context.once`.
"""

import hmac
import logging
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from hashlib import sha256
from importlib import import_module
from importlib.metadata import distribution
from itertools import accumulate
from pathlib import Path
from typing import Any

from causalarena.base import Plugin
from causalarena.errors import InputError, describe, without_secrets
from causalarena.plugins.discovery import importing_from
from causalarena.plugins.external import External
from causalarena.plugins.hashing import digest
from causalarena.plugins.modules import ENGINE, is_importable
from causalarena.plugins.shipping import Input, hash_of_file, installed_packages, with_all_they_import
from causalarena.records import Design, Kept, KeptInput, PublishedValue, Variant
from causalarena.results.store import MANIFEST, Store, cache_folder
from causalarena.sweep.document import Document, bundled_sweeps
from causalarena.sweep.entries import Grid
from causalarena.sweep.loading import Sweep, load_document
from causalarena.sweep.parameters import rebuilt

MOST_INPUT_BYTES = 100_000_000

logger = logging.getLogger(__name__)


def with_copies(sweep: Sweep) -> Sweep:
    """Return the sweep with the files that its folder is to keep, and with their record in its design."""
    design, plugins = sweep.design, _plugins_of(sweep)
    stems = [Path(file).stem for file in design.plugins]
    sources = with_all_they_import(sweep.shipment.sources, stems)
    built_in = {point.module.partition(".")[0] for point in distribution(ENGINE).entry_points}
    sources = {name: source for name, source in sources.items() if name.partition(".")[0] not in built_in}
    roots = [
        Path(path).parents[name.count(".") + (Path(path).stem == "__init__")] for name, (path, _) in sources.items()
    ]
    code = {Path(path): text for path, text in sources.values()}
    for plugin in plugins.values():
        code |= plugin.carried_files() if isinstance(plugin, External) else {}
        script = Path(getattr(sys.modules["__main__"], "__file__", ""))
        if type(plugin).__module__ == "__main__" and script.is_file():
            code[script.absolute()] = _without_logins(script.read_text(errors="replace")).encode()

    # The copies lie as the originals do, so that the paths between them hold.
    top = os.path.commonpath([*roots, *(file.parent for file in code)] or [Path("/")])
    tree = f"sources/code-{digest(sorted((str(file.relative_to(top)), text) for file, text in code.items())).hex()[:8]}"

    def place(path: str | Path) -> str:
        return str(tree / Path(path).relative_to(top))

    copies: dict[str, bytes | Path] = {place(file): text for file, text in code.items()}
    files = {place(file): sha256(text).hexdigest() for file, text in code.items()}
    inputs, ordered = {}, sorted(sweep.inputs, key=lambda each: (each.size, each.given))
    for each, total in zip(ordered, accumulate(each.size for each in ordered), strict=True):
        copy = Path(f"sources/input-{digest(each.hashes).hex()[:16]}", each.path.resolve().name)
        inputs[str(each.given)] = KeptInput(str(each.path), str(copy) if total <= MOST_INPUT_BYTES else None)
        for name, hashed in each.hashes.items() if total <= MOST_INPUT_BYTES else ():
            copies[str(copy / name)], files[str(copy / name)] = each.path / name, hashed.hex()
    kept = Kept(
        {
            "replicates": sweep.precision.model_dump() if sweep.precision else design.replicates,
            "timeout": sweep.timeout,
        },
        {key: found for key, plugin in plugins.items() if (found := _import_name(type(plugin), stems))},
        [(float(method.cpus), float(method.gpus)) for method in sweep.methods],
        [place(sources[stem].path) for stem in stems if stem in sources],
        sorted(set(map(place, roots))),
        inputs,
        dict(sorted(files.items())),
    )
    return replace(sweep, design=replace(design, kept=kept), copies=copies)


def _without_logins(script: str) -> str:
    """A script also says where results go, and such an address may hold a password."""
    return re.sub(r"""\w+://[^\s'"]+""", lambda uri: without_secrets(uri[0]), script)


def _plugins_of(sweep: Sweep) -> dict[str, Plugin]:
    scenarios = {f"scenario {cell.scenario.name}": cell.scenario for cell in sweep.cells}
    estimators = {f"estimator {method.estimator.name}": method.estimator for method in sweep.methods}
    return {**scenarios, **estimators, **{f"measure {measure.name}": measure for measure in sweep.measures}}


def _import_name(plugin: type, stems: list[str]) -> str | None:
    for module in (plugin.__module__, *stems):
        members = vars(sys.modules[module]) if module in sys.modules and is_importable(module) else {}
        if name := next((name for name, member in members.items() if member is plugin), None):
            return f"{module}:{name}"
    return None


def save_copies(sweep: Sweep, store: Store, with_versions: bool) -> None:
    """Write the copies that the folder lacks. `with_versions` is for a run that stores fits."""
    files = sweep.design.kept.files if sweep.design.kept else {}
    present = {f"sources/{name}" for name in store.names_in("sources")}  # An object store's cache may hold more.
    if any(isinstance(source, Path) and name not in present for name, source in sweep.copies.items()):
        logger.info("%s keeps a copy of the input files, under sources/, so whoever gets it gets those too.", store)
    for name, source in sweep.copies.items():
        if name not in present or _hash_at(store.folder / name) != files[name]:
            store.write(name, source if isinstance(source, bytes) else source.read_bytes())
            if isinstance(source, Path):  # Private data stay private.
                shutil.copymode(source, store.folder / name)
    if with_versions:
        text = "".join(f"{line}\n" for line in installed_packages())
        if (name := f"sources/requirements-{digest(text).hex()[:8]}.txt") not in present:
            store.write(name, text.encode())


def _hash_at(file: Path) -> str | None:
    return hash_of_file(file).hex() if file.is_file() else None


def is_folder(source: Any) -> bool:
    """Whether a run was given a results folder in place of a sweep. A bundled sweep's name is never taken for one."""
    if not isinstance(source, str | Path):
        return False
    return "://" in str(source) or (
        Path(os.path.expanduser(source), MANIFEST).is_file() and str(source) not in bundled_sweeps()
    )


@contextmanager
def kept_code(store: Store, kept: Kept) -> Iterator[None]:
    """Within this context the kept modules are imported, even in place of ones that this process has already."""
    for name, hashed in kept.files.items():
        if _hash_at(store.folder / name) != hashed and _hash_at(store.fetch_one(name)) != hashed:
            raise InputError(f"{store}/{name} is missing or has been changed. Run the sweep itself, which restores it.")
    roots = [store.folder.resolve() / root for root in kept.import_path]
    tops = {member.stem for root in roots for member in root.iterdir() if member.suffix in ("", ".py")}
    tops -= sys.stdlib_module_names
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}
    try:
        with importing_from([root / "__init__.py" for root in roots]):
            sys.dont_write_bytecode = True
            yield
    finally:
        sys.modules.update(hidden)


def kept_class(store: Store, kept: Kept, kind: str, name: str) -> type[Plugin]:
    if (found := kept.classes.get(f"{kind} {name}")) is None:
        raise InputError(
            f"the {kind} {name!r} was defined in a script, a notebook or a function, so {store} cannot load it by "
            "itself. Run that code again (a script's copy is under sources/), or define the plugin in a module."
        )
    module, _, member = found.partition(":")
    try:
        return getattr(import_module(module), member)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"cannot load the {kind} {name!r} from {module}: {describe(error)}. "
            f"The packages that the study ran with are listed in {store}/sources."
        ) from error


def copy_of(store: Store, given: str, kept: KeptInput) -> Path:
    if not kept.copy and not Path(kept.original).exists():
        raise InputError(f"the input {given} was too large for {store} to keep, and is no longer at {kept.original}")
    return store.folder.resolve() / kept.copy if kept.copy else Path(kept.original)


@contextmanager
def load_kept(store: Store, overrides: Mapping[str, Any]) -> Iterator[Sweep]:
    """Load the study that last ran in a folder, from the folder's own copies. This runs the code that they hold."""
    stored = store.design()
    if stored.search:
        raise InputError(f"{store} holds a search. To run a cell that it found, put that cell's entry in a sweep file.")
    if (kept := stored.kept) is None:
        raise InputError(
            f"{store} was written by a release that kept no plugin sources. Run its sweep with --out {store}: "
            "that reuses the fits, and keeps the sources from then on."
        )
    with kept_code(store, kept):
        places = {Path(given): copy_of(store, given, each) for given, each in kept.inputs.items()}

        def grids(kind: str, variants: list[Variant], options: Sequence[Mapping[str, Any]]) -> Iterator[Grid]:
            for i, (variant, more) in enumerate(zip(variants, options, strict=True)):
                plugin = kept_class(store, kept, kind, variant.name)
                built = rebuilt(plugin, variant, places, "Run the code that made it again")
                yield Grid(Document({}), (f"{kind}s", i), plugin, {}, {"label": variant.label, **more}, built)

        content = {"name": stored.name, "seed": stored.seed, "level": stored.level, **kept.settings, **overrides}
        content["plugins"] = [*(store.folder / file for file in kept.plugins), *overrides.get("plugins", ())]
        measures = (key.removeprefix("measure ") for key in kept.classes if key.startswith("measure "))
        content["plugins"] += [kept_class(store, kept, "measure", name) for name in measures]
        if "scenarios" not in overrides:
            content["scenarios"] = list(grids("scenario", stored.cells, [{}] * len(stored.cells)))
        if "estimators" not in overrides:
            needs = zip(stored.methods, kept.resources, strict=True)
            options = [{"only": method.only, "cpus": cpus, "gpus": gpus} for method, (cpus, gpus) in needs]
            content["estimators"] = list(grids("estimator", stored.methods, options))
        inputs = {given: Input.read(given, place) for given, place in places.items()}
        with load_document(Document(content), inputs) as sweep:
            yield _as_stored(sweep, stored, kept, overrides)


def _as_stored(sweep: Sweep, stored: Design, kept: Kept, overrides: Mapping[str, Any]) -> Sweep:
    """Give the sweep what only the stored design knows: the published values, and where the originals were."""
    codes = {(variant.name, variant.stream): variant.code for variant in stored.variants}
    for name in sorted({v.name for v in sweep.design.variants if codes.get((v.name, v.stream), v.code) != v.code}):
        logger.warning(f"Installed code or a large input of {name} has changed, so its fits run again.")
    sweep = with_copies(sweep)
    design = sweep.design
    assert design.kept
    inputs = {g: replace(each, original=kept.inputs.get(g, each).original) for g, each in design.kept.inputs.items()}
    design = replace(
        design,
        plugins=[*stored.plugins, *design.plugins[len(kept.plugins) :]],
        published=design.published if "published" in overrides else list(_published(stored, design)),
        kept=replace(design.kept, inputs=inputs),
    )
    return replace(sweep, design=design, from_folder=True)


def _published(stored: Design, design: Design) -> Iterator[PublishedValue]:
    cells, methods = ({v.label: i for i, v in enumerate(variants)} for variants in (design.cells, design.methods))
    for value in stored.published:
        cell, method = cells.get(stored.cells[value.cell].label), methods.get(stored.methods[value.method].label)
        if cell is not None and method is not None:
            yield replace(value, cell=cell, method=method)


def stored_once(store: Store, design: Design) -> dict[str, bytes]:
    """Return the stored results of these plugins' `context.once`.

    Loading a pickle can run code, so only those count that this user's own runs have signed.
    """
    codes, results = {variant.code for variant in design.variants}, {}
    for name in store.names_in("once"):
        if name.partition("-")[0] in codes:
            signed = store.fetch_one(f"once/{name}").read_bytes()
            if hmac.compare_digest(signed[:32], _signature(name, signed[32:])):
                results[name] = signed[32:]
    return results


def save_once(store: Store, results: dict[str, bytes]) -> None:
    while results:
        name, content = results.popitem()
        store.write(f"once/{name}", _signature(name, content) + content)


def forget_once(store: Store, design: Design) -> None:
    """Empty the earlier results of each plugin whose fits are being redone, so that no new cell takes them up."""
    saved = {variant.key for variant in last.variants} if (last := store.saved_design()) else set()
    renewed = [variant for variant in design.variants if "." in variant.key and variant.key not in saved]
    codes, scopes = {v.code for v in renewed}, {(v.code, v.key.partition(".")[2]) for v in renewed}
    for name in store.names_in("once") if renewed else ():
        if (scope := tuple(name.split("-")[:2]))[0] in codes and scope not in scopes:
            store.write(f"once/{name}", b"")


def _signature(name: str, content: bytes) -> bytes:
    file, secret = cache_folder() / "once.key", b""
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600, exist_ok=False)
        file.write_bytes(os.urandom(32))
    with suppress(OSError):  # Without a key, no signature matches, and steps are computed again.
        secret = file.read_bytes()
    return hmac.digest(secret or os.urandom(32), name.encode() + content, "sha256")
