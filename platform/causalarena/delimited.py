"""Reading a delimited text table as people save it: any common separator, titles above it, empty rows."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from causalarena.errors import InputError

SEPARATORS = ",;\t|"
MISSING = frozenset({"", "na", "n/a", "nan", "null", "none", "#n/a", "-", "."})


@dataclass(frozen=True)
class Table:
    file: Path
    header_line: int
    columns: list[str]
    """In lower case, with underscores for spaces."""
    rows: list[tuple[int, dict[str, str]]]
    """Each row's line number and its cells by column."""

    def fault(self, line: int, message: str) -> InputError:
        return InputError(f"{self.file}, line {line}: {message}")


def read_table(file: Path, landmarks: Collection[str]) -> Table:
    """The header is the first row that has several cells, one of them among `landmarks`."""
    try:
        text = unicodedata.normalize("NFKC", file.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as a UTF-8 CSV file") from None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{file}, line {reader.line_num}: {error}") from None
        for position, (line, cells) in enumerate(lines):
            columns = [column_name(cell) for cell in cells]
            if sum(map(bool, columns)) > 1 and not set(columns).isdisjoint(landmarks):
                return _table(file, line, columns, lines[position + 1 :])
    raise InputError(f"{file} has no header row with a column named {' or '.join(landmarks)}")


def _table(file: Path, header_line: int, columns: list[str], lines: list[tuple[int, list[str]]]) -> Table:
    table = Table(file, header_line, [column for column in columns if column], [])
    for column, count in Counter(table.columns).items():
        if count > 1:
            raise table.fault(header_line, f"the column {column!r} is repeated")
    for line, cells in lines:
        if any(cells[len(columns) :]):
            raise table.fault(line, f"the row has {len(cells)} cells and the header {len(columns)}")
        row = dict.fromkeys(table.columns, "") | {c: cell for c, cell in zip(columns, cells, strict=False) if c}
        if any(row.values()):
            table.rows.append((line, row))
    return table


def column_name(text: str) -> str:
    return re.sub(r"\s+", "_", text.strip().lower())
