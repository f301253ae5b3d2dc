"""The files that an analysis writes when asked."""

import os
from pathlib import Path

from causalarena.delimited import Source
from causalarena.errors import InputError


def output_files(source: Source, *wanted: str | Path | None) -> list[Path | None]:
    """Checked before any work starts, so that neither a long bootstrap nor the table itself can be lost."""
    table = Path(os.path.expanduser(source)) if isinstance(source, str | os.PathLike) else None
    files = [None if file is None else Path(os.path.expanduser(file)) for file in wanted]
    given = [file for file in files if file is not None]
    for file in given:
        if file.is_dir() or not file.parent.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
            raise InputError(f"cannot write {file}: name a file in a folder that exists and may be written to")
        if table and table.exists() and file.exists() and file.samefile(table):
            raise InputError(f"{file} is the table being read; choose another name")
    if len({file.resolve() for file in given}) < len(given):
        raise InputError(f"{given[0]} is given for two outputs")
    return files
