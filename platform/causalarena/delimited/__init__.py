"""Reading users' tables: delimited text as people save it, Parquet, or a DataFrame."""

from causalarena.delimited.numerals import MISSING
from causalarena.delimited.roles import Columns, read_roles
from causalarena.delimited.spelling import respelled
from causalarena.delimited.table import Source, Table, read_table
from causalarena.delimited.text import column_name

__all__ = ["MISSING", "Columns", "Source", "Table", "column_name", "read_roles", "read_table", "respelled"]
