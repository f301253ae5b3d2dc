"""Reading a user's file once in each process, however many cells and replicates need it."""

import os
from collections.abc import Callable
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")


def until_changed(read: Callable[..., Result]) -> Callable[..., Result]:
    """Keep the last few results of a function whose first argument is a path, for as long as that is unchanged."""
    kept = lru_cache(maxsize=8)(lambda path, stamp, *more: read(path, *more))

    @wraps(read)
    def cached(path: Path, *more: Any) -> Result:
        path = Path(os.path.expanduser(path)).absolute()
        if not path.exists():  # The reader says so, unless this names a sheet of a workbook.
            return read(path, *more)
        stamps = (place.stat() for place in (path, *sorted(path.glob("*/"))))
        return kept(path, tuple((stamp.st_mtime_ns, stamp.st_size) for stamp in stamps), *more)

    return cached
