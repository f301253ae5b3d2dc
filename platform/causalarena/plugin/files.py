"""Importing the plugin files that a sweep names."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType

from causalarena.errors import InputError, describe
from causalarena.plugin.sources import is_own, locate


@contextmanager
def importing_from(files: Sequence[Path]) -> Iterator[None]:
    """Put the files' folders on `sys.path`, and afterwards forget what was imported from them.

    A later run in the same process therefore sees edits, and may use the same stems in other folders.
    """
    folders = [str(folder) for folder in dict.fromkeys(file.parent for file in files)]
    known, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path[:0] = folders
    invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        added = [name for name in sys.modules.copy() if name not in known]
        for name in [name for name in added if _found_in(name.partition(".")[0], folders)]:
            del sys.modules[name]
        for folder in folders:
            if folder in sys.path:
                sys.path.remove(folder)


def import_file(file: Path, others: Sequence[Path]) -> ModuleType:
    """Import one of a sweep's plugin files by its stem, inside `importing_from`."""
    if not file.is_file() or file.suffix != ".py" or "." in file.stem:
        raise InputError(f"{file} is not a Python file" if file.exists() else f"there is no file {file}")
    if twin := next((other for other in others if other.stem == file.stem and other != file), None):
        raise InputError(f"{file} and {twin} would both be imported as {file.stem!r}; rename one")
    spec = getattr(sys.modules.get(file.stem), "__spec__", None) or locate(file.stem)
    if file.stem in sys.stdlib_module_names or spec is None or Path(str(spec.origin)).resolve() != file:
        raise InputError(f"{file} has the name of another module, {file.stem!r}; rename the file")
    # Bytecode is matched to its source by size and whole seconds, which a quick edit can leave unchanged.
    sys.dont_write_bytecode = True
    try:
        module = import_module(file.stem)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        place = f"{file}, line {lines[-1]}" if lines else file
        raise InputError(f"cannot import {place}: {describe(error)}") from error
    for other in others:
        for helper in file.parent.glob("*.py") if other.parent != file.parent else ():
            if helper.stem in sys.modules and (twin := other.with_name(helper.name)).exists():
                raise InputError(f"{helper} and {twin} would both be imported as {helper.stem!r}; rename one")
    return module


def _found_in(top: str, folders: Sequence[str]) -> bool:
    spec = getattr(sys.modules.get(top), "__spec__", None)
    if spec is None or not is_own(spec) or not str(spec.origin or ".py").endswith(".py"):
        return False
    places = spec.submodule_search_locations or [spec.origin]
    return any(str(Path(place).parent) in folders for place in places)
