"""Which column of a user's table plays which role."""

from collections.abc import Collection, Iterable, Mapping

from causalarena.delimited.table import Source, Table, read_table
from causalarena.delimited.text import column_name
from causalarena.errors import InputError, unknown

SHOWN_COLUMNS = 30

Columns = Mapping[str, str] | Iterable[str]


def read_roles(
    source: Source,
    required: Collection[str],
    optional: Collection[str] = (),
    columns: Columns | None = None,
) -> tuple[Table, dict[str, str]]:
    """The table, and the column of each role that it has.

    `columns` maps roles to names, or lists `ROLE=NAME`. A role's default column is its own name.
    """
    roles = [*required, *optional]
    chosen = _chosen(columns or {}, roles)
    table = read_table(source, [chosen.get(role, role) for role in roles])
    found = {role: table.find(name) for role, name in chosen.items()}
    for role, name in found.items():
        if (first := next(other for other in found if found[other] == name)) != role:
            raise InputError(f"the column {name!r} is given for both {first} and {role}")
    taken = set(found.values())
    found |= {
        role: table.find(role)
        for role in roles
        if role not in found and table.has(role) and table.find(role) not in taken
    }
    if missing := [role for role in required if role not in found]:
        names = list(table.cells.columns)
        listed = ", ".join(names[:SHOWN_COLUMNS]) + (", ..." if len(names) > SHOWN_COLUMNS else "")
        how = (
            f"columns={{{missing[0]!r}: NAME}}"
            if isinstance(columns, Mapping | None)
            else f"--column {missing[0]}=NAME"
        )
        raise InputError(
            f"{table.source} has no column for {', '.join(missing)}; name each, as in {how}. Its columns are {listed}"
        )
    if not len(table):
        raise InputError(f"{table.source} has no rows")
    return table, found


def _chosen(columns: Columns, roles: list[str]) -> dict[str, str]:
    pairs = columns.items() if isinstance(columns, Mapping) else (text.partition("=")[::2] for text in columns)
    chosen: dict[str, str] = {}
    for written, name in pairs:
        role = column_name(written).replace("-", "_")
        if not str(name).strip():
            raise InputError(f"write a column's role as ROLE=NAME, not {written!r}")
        if role not in roles:
            raise InputError(unknown("role", written, roles))
        if role in chosen:
            raise InputError(f"the role {role} is given twice")
        chosen[role] = str(name).strip()
    return chosen
