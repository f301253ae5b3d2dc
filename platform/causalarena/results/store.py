"""A results folder, on disk or in an object store: the design in JSON, and every fit in Parquet parts."""

import fcntl
import json
import os
import re
import time
import zlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from pyarrow.fs import FileSelector, FileSystem
from pydantic import TypeAdapter
from pydantic_core import to_json

from causalarena.errors import InfrastructureError, InputError, describe, without_secrets
from causalarena.records import TEXT, UNFINISHED, Design, Row, RowColumns, Scores, Variant

FORMAT = 1
MANIFEST = "causalarena.json"
LOCK = ".lock"
PART = re.compile(r"fits/[^./][^/]*\.parquet")
IDENTITY = list(Row._fields[:4])
PLANNING = [*IDENTITY, "status"]
SCHEMA = pa.schema(
    (name, pa.string() if name in TEXT else pa.int32() if name == "replicate" else pa.float64())
    for name in (*Row._fields[:-1], "versions")
)
REPEATED = [name for name in TEXT if name != "data_hash"]
FIRST_COLUMNS = [name for name in SCHEMA.names if name not in ("warnings", "simulation_seconds", *Scores._fields[7:])]
"""Every release has written these."""
TRANSFERS = 8
"""This many parts may be on their way to or from another machine at once."""
CHECKSUM = re.compile(r"-[0-9a-f]{8}-([0-9a-f]{8})\.parquet$")


class FolderBusy(InputError):
    pass


class Remote(Protocol):
    """A results folder on another machine."""

    def names(self) -> list[str]: ...

    def read(self, name: str) -> bytes: ...


class Store:
    """Reads and writes a results folder. For an object store's URI, `folder` is a local cache of it."""

    def __init__(self, location: str | Path) -> None:
        text = str(location)
        path = unquote(text.removeprefix("file://")) if text.startswith("file:///") else text
        self._bucket = Bucket(path) if "://" in path else None
        self.folder = self._bucket.cache if self._bucket else Path(os.path.expanduser(path))
        self.uri = path if self._bucket else None
        self._manifest = self.folder / MANIFEST
        self._uploader: ThreadPoolExecutor | None = None
        self._uploads: deque[Future] = deque()

    def __str__(self) -> str:
        return str(self._bucket or self.folder)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder against other runs on this machine."""
        self.refresh()
        self.saved_design()
        lock = FileLock(self.folder / LOCK, timeout=0.2)  # A reader holds it for an instant, to see if it is free.
        try:
            (self.folder / "fits").mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise FolderBusy(f"another run is writing to {self}") from None
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"cannot use {self.folder} as a results folder: {error.strerror}") from None
        except OSError as error:
            raise InfrastructureError(f"cannot write to {self.folder}: {error.strerror}") from error
        try:
            for unfinished in (
                () if self.uri else self.folder.glob("fits/.*.tmp")
            ):  # A run that was killed leaves these.
                unfinished.unlink()
            yield
        finally:
            lock.release()

    def is_being_written(self) -> bool:
        """Return whether a run holds the folder. Asking needs no right to write."""
        with suppress(OSError), (self.folder / LOCK).open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    @contextmanager
    def uploading_in_background(self) -> Iterator[None]:
        """Let `append` return before the object store has the part. However this ends, it waits for the uploads."""
        try:
            with ThreadPoolExecutor(TRANSFERS) as threads:
                self._uploader = threads if self._bucket else None
                yield
        finally:
            self._uploader = None
            self._await_uploads()

    def _await_uploads(self, leaving: int = 0) -> None:
        """Wait until at most that many are under way, and raise the error of any that has failed."""
        while self._uploads and (len(self._uploads) > leaving or self._uploads[0].done()):
            self._uploads.popleft().result()

    def refresh(self) -> None:
        """Make the cache match its object store."""
        if self._bucket:
            cached = {*self.parts(), MANIFEST}
            for name in cached - self.fetch(self._bucket):
                (self.folder / name).unlink(missing_ok=True)

    def fetch(self, remote: Remote) -> set[str]:
        """Copy the design and the parts that this folder lacks, and return the names of all that `remote` has."""
        names = set(remote.names())
        wanted = {name for name in names if PART.fullmatch(name)} - set(self.parts())
        with ThreadPoolExecutor(TRANSFERS) as threads:
            list(threads.map(lambda name: self.write_here(name, remote.read(name)), wanted))
        if MANIFEST in names:
            self.write_here(MANIFEST, remote.read(MANIFEST))
        return names

    def fetch_one(self, name: str) -> Path:
        """Return the path of a file that `refresh` leaves out, after bringing it from the object store."""
        if self._bucket:
            self.write_here(name, self._bucket.read(name))
        return self.folder / name

    def names_in(self, folder: str) -> list[str]:
        if self._bucket:
            return [name.removeprefix(f"{folder}/") for name in self._bucket.names() if name.startswith(f"{folder}/")]
        root = self.folder / folder
        return [str(file.relative_to(root)) for file in root.rglob("*") if file.is_file()]

    def parts(self) -> list[str]:
        self._await_uploads()
        return sorted(f"fits/{part.name}" for part in self.folder.glob("fits/[!.]*.parquet"))

    def write(self, name: str, data: bytes) -> None:
        if self._bucket:
            self._bucket.write(name, data)
        self.write_here(name, data)

    def write_here(self, name: str, data: bytes) -> None:
        path = self.folder / name
        unfinished = path.with_name(f".{uuid4().hex}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with unfinished.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        except OSError as error:
            raise InfrastructureError(f"cannot write {path}: {error.strerror}. Earlier fits are kept.") from error
        finally:
            unfinished.unlink(missing_ok=True)

    def save_design(self, design: Design) -> None:
        self.write(MANIFEST, to_json({"format": FORMAT, "design": design}, indent=1))

    def design(self) -> Design:
        self.refresh()
        if not self._manifest.is_file():
            if self.is_being_written():
                raise InputError(f"the run in {self} has stored no fit yet")
            raise InputError(f"{self} is not a results folder: it has no {MANIFEST}")
        return self._read_manifest()

    def saved_design(self) -> Design | None:
        return self._read_manifest() if self._manifest.is_file() else None

    def _read_manifest(self) -> Design:
        try:
            manifest = json.loads(self._manifest.read_bytes())
            if manifest["format"] <= FORMAT:
                return TypeAdapter(Design).validate_python(manifest["design"])
        except (KeyError, OSError, TypeError, ValueError) as error:
            raise InfrastructureError(
                f"cannot read {self}/{MANIFEST} ({type(error).__name__}). Remove it and run the sweep again, "
                "which reuses the stored fits."
            ) from error
        raise InputError(f"{self} has format {manifest['format']}, which needs a newer causalarena")

    def append(self, batch: Sequence[RowColumns], design: Design, variants: Mapping[str, Variant]) -> None:
        about = {"format": FORMAT, "seed": design.seed, "level": design.level}
        content = encode_part(batch, about, variants)
        if self._uploader:
            self._uploads.append(self._uploader.submit(self.write, part_name(content), content))
            self._await_uploads(leaving=TRANSFERS)
        else:
            self.write(part_name(content), content)

    def fits(self, design: Design, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return the rows that belong to `design`, with `cell` and `method` as positions in its lists."""
        return rows_of(self.read_rows(columns and list(dict.fromkeys([*PLANNING, *columns]))), design)

    def read_rows(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        rows = self.read_parts(columns).to_pandas(self_destruct=True, split_blocks=True)
        for name in columns or SCHEMA.names:
            if name not in rows:  # It came with a later release than any part.
                rows[name] = pd.Series(index=rows.index, dtype="category" if name in TEXT else float)
        return rows

    def read_parts(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Return every row as it is stored."""
        parts = [self._read_part(name, columns) for name in self.parts()]
        return pa.concat_tables(parts or [SCHEMA.empty_table()], promote_options="permissive")

    def _read_part(self, name: str, columns: Sequence[str] | None) -> pa.Table:
        try:
            return read_part(self.folder / name, columns)
        except (OSError, KeyError, ValueError, pa.ArrowException) as error:
            if self._bucket:  # The damage may be in the cache alone.
                (self.folder / name).unlink(missing_ok=True)
            raise InfrastructureError(
                f"cannot read {self}/{name} ({describe(error)}). Move it away and run the sweep again to redo its fits."
            ) from error


def positioned(rows: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Replace the keys in `cell` and `method` by their positions in the design, or by -1."""
    positions = {}
    for name, variants in {"cell": design.cells, "method": design.methods}.items():
        stored = rows[name].astype("category").cat
        places = pd.Index([variant.key for variant in variants]).get_indexer(stored.categories)
        positions[name] = places.astype(np.int32)[stored.codes]
    return rows.assign(**positions)


def rows_of(rows: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Pick out the rows that belong to `design`, each once."""
    fits = positioned(rows, design)
    current = (fits.method >= 0) & (fits.replicate < np.array([*design.counts, 0])[fits.cell])
    for j in (j for j, method in enumerate(design.methods) if method.only):
        runs = np.array([*(bool(design.scored(i, j)) for i in range(len(design.cells))), False])
        current &= (fits.method != j) | runs[fits.cell]
    if design.search:
        scored = [(i, j, estimand) for i, j, estimands in design.pairs() for estimand in estimands]
        current &= pd.MultiIndex.from_frame(fits[IDENTITY[:3]]).isin(scored)
    return each_once(fits if current.all() else fits[current].reset_index(drop=True))


def each_once(fits: pd.DataFrame) -> pd.DataFrame:
    if not fits.duplicated(IDENTITY).any():
        return fits
    # Retries and copied parts repeat fits. An answer outranks a failure, whatever their machines' clocks said.
    ranked = fits.iloc[np.argsort(~fits.status.isin(UNFINISHED).to_numpy(), kind="stable")]
    return ranked.drop_duplicates(IDENTITY, keep="last", ignore_index=True)


def table_of(batch: Sequence[RowColumns]) -> pa.Table:
    return pa.concat_tables([SCHEMA.empty_table(), *map(_table, batch)], promote_options="default")


def part_name(content: bytes) -> str:
    """Parquet's own checksums leave out the footer, so a part's name ends in a checksum of the whole file."""
    return f"fits/{time.time_ns()}-{uuid4().hex[:8]}-{zlib.crc32(content):08x}.parquet"


def encode_part(batch: Sequence[RowColumns], about: dict[str, Any], variants: Mapping[str, Variant]) -> bytes:
    """Return the rows as Parquet. Its metadata describe their keys, so it stays readable once they are superseded."""
    table = table_of(batch)
    keys = {*table["cell"].unique().to_pylist(), *table["method"].unique().to_pylist()}
    metadata = {"causalarena": to_json(about | {"variants": {key: variants[key] for key in keys}})}
    file = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata(metadata), file, use_dictionary=REPEATED, write_page_checksum=True)
    return file.getvalue().to_pybytes()


def merge_parts(rows: pa.Table, path: Path, whole_replicates: int | None) -> None:
    """Write the rows as one file. Of the answers in later replicates it keeps only which fits they are."""
    if whole_replicates:
        is_whole = (pc.field("replicate") < whole_replicates) | (pc.field("status") != "ok")
        brief = rows.filter(~is_whole).select([*Row._fields[:5]])
        rows = pa.concat_tables([rows.filter(is_whole), brief], promote_options="default")
    pq.write_table(rows.replace_schema_metadata(), path, compression="zstd")


def read_part(path: Path, columns: Sequence[str] | None) -> pa.Table:
    content = path.read_bytes()
    if (named := CHECKSUM.search(path.name)) and int(named[1], 16) != zlib.crc32(content):
        raise OSError("its checksum is wrong")
    metadata = pq.read_metadata(pa.BufferReader(content))
    present = metadata.schema.names
    if missing := [name for name in FIRST_COLUMNS if name not in present]:
        raise OSError(f"it has no column {missing[0]}")
    options = {"read_dictionary": [name for name in REPEATED if name in present], "page_checksum_verification": True}
    table = pq.ParquetFile(pa.BufferReader(content), metadata=metadata, **options).read(columns, use_threads=False)
    if table.num_rows != metadata.num_rows:
        raise OSError("some of its rows are missing")
    return table


def _table(columns: RowColumns) -> pa.Table:
    return pa.table(
        {
            name: pa.array(values, pa.string()) if name in TEXT else pa.array(values, from_pandas=True)
            for name, values in columns.items()
        }
    )


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "causalarena")


class Bucket:
    """A results folder in an object store. An object appears whole or not at all, so no write needs a rename."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        place = re.sub(r"/+(\?|$)", r"\1", without_secrets(uri))
        self.cache = cache_folder() / sha256(place.encode()).hexdigest()[:16]
        with self._attempting("reach"):
            try:
                self._system, root = FileSystem.from_uri(uri)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InputError(f"{self} is no URI of an object store: {without_secrets(error)}") from None
        self._root = root.rstrip("/")

    def __str__(self) -> str:
        return without_secrets(self._uri).partition("?")[0].rstrip("/")

    def names(self) -> list[str]:
        with self._attempting("list"):
            found = self._system.get_file_info(FileSelector(self._root, allow_not_found=True, recursive=True))
        return [file.path.removeprefix(f"{self._root}/") for file in found if file.size]

    def read(self, name: str) -> bytes:
        with self._attempting("read from"), self._system.open_input_stream(f"{self._root}/{name}") as stream:
            return stream.read()

    def write(self, name: str, data: bytes) -> None:
        def upload() -> None:
            with self._system.open_output_stream(f"{self._root}/{name}") as stream:
                stream.write(data)

        # Ctrl-C reaches only the main thread, where it could close the stream empty.
        with self._attempting("write to"), ThreadPoolExecutor(1) as thread:
            thread.submit(upload).result()

    @contextmanager
    def _attempting(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InfrastructureError(f"cannot {action} {self}: {without_secrets(error)}") from None
