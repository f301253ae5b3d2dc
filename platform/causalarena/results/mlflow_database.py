"""MLflow's SQLite databases: creating one whole or not at all, and rebuilding a results folder's own."""

import json
import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import BaseFileLock, FileLock

from causalarena.errors import InfrastructureError, describe
from causalarena.results.store import Store, cache_folder

HOME, DATABASE = "mlflow", "mlflow.db"
BUSY_SECONDS = 60

logger = logging.getLogger(__name__)


def sqlite_uri(file: Path) -> str:
    """SQLAlchemy 2.1 expects a path to be percent-encoded and 2.0 does not, so it writes the URI itself."""
    from sqlalchemy import URL, __version__, make_url

    uri = URL.create("sqlite", database=str(file)).render_as_string()
    if make_url(uri).database != str(file):
        raise InfrastructureError(f"SQLAlchemy {__version__} cannot open a path with a question mark, as 2.1 can")
    return uri


def sqlite_file(uri: str) -> Path | None:
    """Return the file that a tracking URI names by its path, if it does."""
    if not uri.startswith("sqlite"):
        return None
    from sqlalchemy import make_url

    name = make_url(uri).database
    return Path(name) if name and not name.startswith((":memory:", "file:")) else None


def database_lock(home: Path) -> BaseFileLock:
    """Return the lock that whoever updates a folder's own database holds. Its holder may take it again."""
    home.mkdir(exist_ok=True)
    return FileLock(home / ".lock", is_singleton=True)


def create_if_empty(file: Path) -> None:
    """Give a new database its tables in one transaction.

    MLflow takes seconds and many transactions for it, so an interruption or a second process would leave half of them.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(file, timeout=BUSY_SECONDS, isolation_level=None)) as database:
        if _has_tables(database):
            return
        statements = _empty_database()
        database.execute("BEGIN EXCLUSIVE")
        if not _has_tables(database):
            for statement in statements:
                database.execute(statement)
        database.execute("COMMIT")


def _has_tables(database: sqlite3.Connection) -> bool:
    return bool(database.execute("SELECT name FROM sqlite_master").fetchall())


@cache
def _empty_database() -> list[str]:
    """Return the statements that make MLflow's tables. Finding them takes seconds, so the user's cache keeps them."""
    name = f"mlflow-{version('mlflow')}.json"
    with suppress(OSError, ValueError):
        return json.loads((cache_folder() / name).read_bytes())
    with TemporaryDirectory(prefix="causalarena-") as folder:
        _engine(file := Path(folder, DATABASE)).dispose()
        with closing(sqlite3.connect(file, isolation_level=None)) as database:
            database.execute("DELETE FROM experiments")  # The default one names the working folder. MLflow adds it.
            statements = [each for each in database.iterdump() if each not in ("BEGIN TRANSACTION;", "COMMIT;")]
    with suppress(InfrastructureError, OSError):
        Store(cache_folder()).write_here(name, json.dumps(statements).encode())
    return statements


def _engine(file: Path) -> Any:
    """Have MLflow open a database, which checks its schema. All its clients of one database share the engine."""
    from mlflow.store.tracking import DEFAULT_LOCAL_FILE_AND_ARTIFACT_PATH
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    return SqlAlchemyStore(sqlite_uri(file), DEFAULT_LOCAL_FILE_AND_ARTIFACT_PATH).engine


@contextmanager
def own_database(home: Path) -> Iterator[str]:
    """Yield the URI of a folder's own database, which is made anew if MLflow cannot use it."""
    file = home / DATABASE
    uri = sqlite_uri(file)
    try:
        create_if_empty(file)
        with closing(sqlite3.connect(file, timeout=BUSY_SECONDS)) as database:
            if (found := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(found)
        engine = _engine(file)
    except Exception as error:
        if _is_passing(error):
            raise
        shutil.copy(file, kept := home / f"unusable-{time.time_ns()}.db")
        os.truncate(file, 0)  # It stays the same file, which a server may have open.
        create_if_empty(file)
        engine, cause = _engine(file), describe(error).splitlines()[0][:100]
        logger.warning(f"MLflow's database was unusable ({cause}), so it is rebuilt. The old one is kept as {kept}.")
    # Connections must not outlast their use, since the folder may be removed and made again while this process lives.
    engine.dispose()
    try:
        yield uri
    finally:
        engine.dispose()


def _is_passing(error: Exception) -> bool:
    """Return whether the fault is the machine's, such as a full disk or a lock, rather than the database's."""
    cause: BaseException = error
    while cause.__cause__:  # MLflow wraps SQLAlchemy's error, which wraps SQLite's.
        cause = cause.__cause__
    code = getattr(cause, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
    of_the_file = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT)
    return code not in of_the_file or isinstance(cause, OSError | ImportError | MemoryError)
