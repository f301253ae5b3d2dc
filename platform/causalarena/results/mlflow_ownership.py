"""Which of an experiment's runs belong to a results folder. A moved folder keeps its runs, and a copy gets its own."""

import getpass
import json
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from pydantic import TypeAdapter

from causalarena.results.store import Store
from causalarena.sweep.grid import hash_of

ORIGIN = "origin"
"""This file holds a random name, which a folder shares only with its copies."""
RECORD = "mlflow.causalarena.study."
"""An experiment has a tag with this prefix for each study. MLflow's pages hide the tags that start with "mlflow."."""
EMBEDDED = "own"
"""The id of a folder's study in its own database, which goes wherever the folder does."""


@dataclass(frozen=True)
class Place:
    """Where a results folder is."""

    origin: str
    user: str
    host: str
    path: str
    device: int = 0
    inode: int = 0

    @classmethod
    def of(cls, store: Store) -> "Place":
        if store.uri:
            return cls(str(store), user_name(), "", str(store))
        if not (store.folder / ORIGIN).exists():
            store.write_here(ORIGIN, uuid4().hex.encode())
        origin, folder = (store.folder / ORIGIN).read_text().strip(), store.folder.stat()
        return cls(origin, user_name(), socket.gethostname(), str(store.folder.resolve()), folder.st_dev, folder.st_ino)

    @property
    def owner(self) -> str:
        """How colleagues know the study."""
        return f"{self.user}, {Path(self.path).name}"

    def is_folder_from(self, earlier: "Place") -> bool:
        """Return whether this is the folder that was at `earlier`, and not a copy of it."""
        same_host, same_path = self.host == earlier.host, self.path == earlier.path
        if self.origin != earlier.origin:
            return False
        if same_path:  # A shared disk looks the same from every host.
            return same_host or self.inode == earlier.inode
        if self.inode == earlier.inode and self.device == earlier.device and same_host:  # Renaming keeps the inode.
            return True
        # Otherwise only a move to another disk, or one seen from another host, can have changed these numbers.
        moved = self.inode == earlier.inode or (same_host and self.device != earlier.device)
        return moved and self.user == earlier.user and not os.path.lexists(earlier.path)


@dataclass(frozen=True)
class StudyRecord:
    """What an experiment keeps about one of its studies."""

    place: Place | None
    links: str
    """The study's line in the experiment's description."""
    started: int
    """When it was first logged, in milliseconds."""

    def __str__(self) -> str:
        return json.dumps(RECORDS.dump_python(self))


RECORDS = TypeAdapter(StudyRecord)


def records_in(tags: Mapping[str, str]) -> dict[str, StudyRecord]:
    """Return an experiment's studies by their ids, the latest first."""
    found = {key.removeprefix(RECORD): RECORDS.validate_json(tags[key]) for key in tags if key.startswith(RECORD)}
    return dict(sorted(found.items(), key=lambda item: (-item[1].started, item[0])))


def study_at(place: Place, records: Mapping[str, StudyRecord]) -> str:
    """Return the id of the study that the folder has in an experiment, or else a new id."""
    own = {study: each.place for study, each in records.items() if each.place and place.is_folder_from(each.place)}
    if own:
        return max(own, key=lambda study: (own[study].inode == place.inode, own[study].path == place.path))
    # Two machines that write to one object store must pick the same id.
    first = hash_of(place.origin, place.host, place.path, place.inode)[:10]
    return uuid4().hex[:10] if first in records else first


def user_name() -> str:
    try:
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return str(os.getuid())
