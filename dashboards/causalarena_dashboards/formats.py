"""Any table, in any of the formats that commands offer."""

from collections.abc import Callable
from typing import TextIO

import pandas as pd

from causalarena_dashboards import data, documents, terminal
from causalarena_dashboards.columns import Column, of_any

FOR_PROGRAMS = {"csv": data.write_csv, "json": data.write_json}
FOR_READERS = {"table": terminal.table, "markdown": documents.markdown, "latex": documents.latex}


def write(
    table: pd.DataFrame, format: str, stream: TextIO, shown: Callable[[pd.DataFrame], list[Column]] = of_any
) -> None:
    """Programs get every column at full precision, and readers those that `shown` makes."""
    if format in FOR_PROGRAMS:
        FOR_PROGRAMS[format](table, stream)
    else:
        print(FOR_READERS[format](shown(table)), file=stream)
