"""A replicate's data as one table in a file."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from causalarena.errors import InputError
from causalarena.plugin.tabular import tables_of
from causalarena_dashboards.data import save_table


def check_destination(path: str | Path) -> Path:
    file = Path(os.path.expanduser(path))
    if file.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"the file to save to must end in .csv or .parquet, and {file} does not")
    if file.exists():
        raise InputError(f"{file} exists; remove it or choose another name")
    if not file.parent.is_dir():
        raise InputError(f"there is no folder {file.parent}")
    return file


def save_data(data: Any, file: Path) -> None:
    try:
        table = _as_one({name: pd.DataFrame(columns) for name, columns in tables_of(data).items()})
    except (TypeError, ValueError) as error:
        raise InputError(f"the data cannot be saved: {error}. From Python, replay(...).data holds them") from None
    save_table(table, file)


def _as_one(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Side by side if they have the same rows and other columns, or else stacked under the column `table`."""
    columns = [column for table in tables.values() for column in table]
    if len({len(table) for table in tables.values()}) == 1 and len(set(columns)) == len(columns):
        return pd.concat(tables.values(), axis=1)
    return pd.concat(tables, names=["table", None]).reset_index("table").reset_index(drop=True)
