"""A results folder: the design in JSON, and every fit ever made there in Parquet parts."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from pydantic_core import to_json

from causalarena.design import Design, Variant
from causalarena.errors import InfrastructureError, InputError, describe
from causalarena.rows import TEXT, Columns, Row

FORMAT = 1
SCHEMA = pa.schema(
    (name, pa.string() if name in TEXT else pa.int32() if name == "replicate" else pa.float64())
    for name in (*Row._fields[:-1], "versions")
)


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(os.path.expanduser(folder))
        self._manifest = self.folder / "causalarena.json"
        self._parts = self.folder / "fits"

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder against other runs."""
        if self._manifest.exists():
            self._read_manifest()
        lock = FileLock(self.folder / ".lock", blocking=False)
        try:
            self._parts.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(f"another run is writing to {self.folder}") from None
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"cannot use {self.folder} as a results folder: {error.strerror}") from None
        except OSError as error:
            raise InfrastructureError(f"cannot write to {self.folder}: {error.strerror}") from error
        try:
            yield
        finally:
            lock.release()

    def save_design(self, design: Design) -> None:
        with _atomically(self._manifest) as file:
            file.write(to_json({"format": FORMAT, "design": design}, indent=1))

    def design(self) -> Design:
        if not self._manifest.is_file():
            raise InputError(f"{self.folder} is not a results folder: it has no {self._manifest.name}")
        return self._read_manifest()

    def _read_manifest(self) -> Design:
        try:
            manifest = json.loads(self._manifest.read_bytes())
            if manifest["format"] <= FORMAT:
                return TypeAdapter(Design).validate_python(manifest["design"])
        except (KeyError, OSError, TypeError, ValueError) as error:
            raise InfrastructureError(
                f"cannot read {self._manifest} ({type(error).__name__}). Remove it and run the sweep again, "
                "which reuses the stored fits."
            ) from error
        raise InputError(f"{self.folder} has format {manifest['format']}, which needs a newer causalarena")

    def append(self, batch: Sequence[Columns], design: Design, variants: Mapping[str, Variant]) -> None:
        """Write one part. Its metadata describes its keys, so it stays readable once they are superseded."""
        table = pa.concat_tables(map(_table, batch), promote_options="default")
        keys = {*table["cell"].unique().to_pylist(), *table["method"].unique().to_pylist()}
        described = {key: variants[key] for key in keys}
        about = {"format": FORMAT, "seed": design.seed, "level": design.level, "variants": described}
        with _atomically(self._parts / f"{time.time_ns()}-{uuid4().hex[:8]}.parquet") as file:
            pq.write_table(
                table.replace_schema_metadata({"causalarena": to_json(about)}),
                file,
                use_dictionary=[name for name in TEXT if name != "data_hash"],
                write_page_checksum=True,
            )

    def fits(self, design: Design, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """The rows that belong to `design`. `cell` and `method` are positions in its lists."""
        keys = {"cell": design.cells, "method": design.methods}
        parts = [self._read_part(part, columns) for part in sorted(self._parts.glob("[!.]*.parquet"))]
        empty = SCHEMA.empty_table().select(columns or SCHEMA.names)
        table = pa.concat_tables(parts or [empty], promote_options="permissive")
        fits = table.filter(pc.field("replicate") < design.replicates).to_pandas()
        for name, variants in keys.items():
            stored = fits[name].astype("category").cat
            positions = pd.Index([variant.key for variant in variants]).get_indexer(stored.categories)
            fits[name] = positions.astype(np.int32)[stored.codes]
        current = fits[(fits.cell >= 0) & (fits.method >= 0)]
        # Parts copied in from another folder may repeat fits.
        return current.drop_duplicates([c for c in Row._fields[:4] if c in current], keep="last", ignore_index=True)

    def _read_part(self, part: Path, columns: Sequence[str] | None) -> pa.Table:
        repeated = [name for name in TEXT if name != "data_hash"]
        try:
            with pq.ParquetFile(part, read_dictionary=repeated, page_checksum_verification=True) as file:
                return file.read(columns, use_threads=False)
        except (OSError, KeyError, pa.ArrowException) as error:
            raise InfrastructureError(
                f"cannot read {part} ({describe(error)}). Move it away and run the sweep again to redo its fits."
            ) from error

    def done(self, design: Design) -> dict[tuple[int, int], np.ndarray]:
        """The replicates already stored, by the position of the cell and of the method."""
        fits = self.fits(design, ["cell", "method", "replicate"])
        replicates = fits.replicate.to_numpy()
        return {pair: replicates[rows] for pair, rows in fits.groupby(["cell", "method"]).indices.items()}


def _table(columns: Columns) -> pa.Table:
    return pa.table(
        {
            name: pa.array(values, pa.string()) if name in TEXT else pa.array(values, from_pandas=True)
            for name, values in columns.items()
        }
    )


@contextmanager
def _atomically(path: Path) -> Iterator[BinaryIO]:
    unfinished = path.with_name(f".{path.name}.tmp")
    try:
        with unfinished.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        raise InfrastructureError(f"cannot write {path}: {describe(error)}. Earlier fits are kept.") from error
    finally:
        unfinished.unlink(missing_ok=True)
