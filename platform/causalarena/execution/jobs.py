"""Running a sweep as a Ray job, which outlives the connection to it: the laptop's side, and then the head's."""

import json
import logging
import os
import pickle
import re
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlencode
from uuid import uuid4

from causalarena.base import Measure
from causalarena.environment import environment
from causalarena.errors import InfrastructureError, InputError, describe
from causalarena.execution.connection import QUIET, TOKEN_ADVICE
from causalarena.execution.kept import save_copies
from causalarena.execution.options import VIEW_OPTIONS, RunOptions, takes_options
from causalarena.execution.run import JOB_RECORD, SweepSource, job_advice, opened, run_missing, with_views
from causalarena.execution.views import LiveViews
from causalarena.plugins.discovery import Registry
from causalarena.plugins.hashing import digest
from causalarena.plugins.modules import importing_as_of
from causalarena.plugins.shipping import Input, Shipment, packed, packing
from causalarena.results.results import Results
from causalarena.results.store import MANIFEST, FolderBusy, Store, merge_parts
from causalarena.results.tracking import check_tracking_uri
from causalarena.sweep.loading import Sweep

ENTRY_POINT = '"$CAUSALARENA_PYTHON" -m causalarena.execution.jobs'
FIND_PYTHON = "import os, sys\ndef find(): os.environ['CAUSALARENA_PYTHON'] = sys.executable\n"
"""Ray runs this in the process that starts a job, since its own Python may not be the one on the head's PATH."""
EARLIER = "earlier.parquet"
"""This file tells a job which fits its results folder held already."""
REQUEST_SECONDS = 60
UNDER_WAY = ("PENDING", "RUNNING")
POLL_SECONDS, PATIENCE_SECONDS = 1.0, 60.0
MAX_UPLOAD = 100_000_000
WHOLE_REPLICATES = 32
"""A job gets the numbers of this many stored replicates, to test whether they repeat."""
PROGRESS = re.compile(r"[\d,]+/[\d,]+ fits, .*")
JOB_SPEC = "spec.pickle"
SAYS, RAN = "causalarena: ", "fits run: "
"""The lines of a job's log that `submit` reads begin with these."""
BANNER = "Running entrypoint for job "
"""Ray's own line in that log, which can come after the error of a job that fails at once."""
JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"

logger = logging.getLogger(__name__)


def folder_of(job: str) -> str:
    """Return where a job keeps its results. The dashboard serves files only from under Ray's log folder."""
    return f"causalarena/{job}"


class Job:
    def __init__(self, address: str, name: str) -> None:
        if not re.fullmatch(r"https?://[^/\s@]+(/\S*)?", str(address)):
            raise InputError("the address must be that of Ray's dashboard, as in http://127.0.0.1:8265, with no login")
        self.address, self.name = address.rstrip("/"), name
        from ray.exceptions import AuthenticationError
        from ray.job_submission import JobSubmissionClient

        # Ray prefers this variable and RAY_ADDRESS to the address that it is given.
        with self._asking(), environment({"RAY_API_SERVER_ADDRESS": self.address}):
            try:
                self._client = JobSubmissionClient(self.address)
            except AuthenticationError:
                # A cluster with authentication off refuses any token. An empty header keeps Ray from sending one.
                self._client = JobSubmissionClient(self.address, headers={"Authorization": ""})
                logger.warning(f"Ray at {self.address} has authentication off, so anyone who reaches it can use it.")
        self._node: str | None = None
        self.message = ""

    def start(self, bundle: Path) -> None:
        from ray._private.ray_constants import WORKER_PROCESS_SETUP_HOOK_ENV_VAR as SETUP_HOOK

        for chatty in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
            logging.getLogger(chatty).setLevel(logging.ERROR)
        (bundle / "find_python.py").write_text(FIND_PYTHON)
        # The public option worker_process_setup_hook reaches only the job's workers.
        runtime = {"working_dir": str(bundle), "env_vars": QUIET | {SETUP_HOOK: "find_python.find"}}
        with self._asking():
            self._client.submit_job(
                entrypoint=f"{ENTRY_POINT} {self.name}", submission_id=self.name, runtime_env=runtime
            )

    def status(self) -> str | None:
        """Return PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED, or None if the cluster does not know the job."""
        response = self._get(f"/api/jobs/{self.name}", may_lack=True)
        if response is None:
            return None
        info = response.json()
        self._node, self.message = info["driver_node_id"], info["message"]
        return info["status"]

    def log(self) -> str:
        return self._get(f"/api/jobs/{self.name}/logs").json()["logs"]

    def stop(self) -> None:
        with self._asking():
            self._client.stop_job(self.name)

    def names(self) -> list[str]:
        """List the job's result files, on the node that the last call of `status` found."""
        if self._node is None:
            return []
        query = urlencode({"node_id": self._node, "glob": f"{folder_of(self.name)}/**/*"})
        groups = self._get(f"/api/v0/logs?{query}").json()["data"]["result"].values()
        paths = (path for group in groups for path in group if not path.endswith(EARLIER))
        return [path.removeprefix(f"{folder_of(self.name)}/") for path in paths]

    def read(self, name: str) -> bytes:
        query = urlencode({"node_id": self._node, "filename": f"{folder_of(self.name)}/{name}", "lines": -1})
        return self._get(f"/api/v0/logs/file?{query}").content

    def _get(self, path: str, may_lack: bool = False) -> Any:
        # Ray's own functions for files need a route to the cluster's GCS, and none of its requests has a timeout.
        with self._asking():
            response = self._client._do_request("GET", path, timeout=REQUEST_SECONDS)
            if may_lack and response.status_code == 404:
                return None
            response.raise_for_status()
            return response

    @contextmanager
    def _asking(self) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError as error:
            raise InfrastructureError(f"Ray at {self.address} needs its token. {TOKEN_ADVICE}") from error
        except (OSError, RuntimeError, ValueError) as error:
            raise InfrastructureError(f"Ray at {self.address} did not answer: {describe(error)[:500]}") from error


@takes_options(but=("address", "progress"))
def submit(sweep: SweepSource = None, *, address: str, detach: bool = False, **keywords: Any) -> Results | None:
    """Run a sweep as a job on a Ray cluster, and fetch its fits as they finish.

    If a job for the same sweep is under way already, this follows it.

    Args:
        sweep: As for `run`.
        address: The cluster's dashboard, such as http://127.0.0.1:8265.
        detach: Return None at once. `attach` fetches the results later.
        {options}
        **keywords: Keys of a sweep file, which replace the sweep's own.

    >>> submit("quickstart", address="127.0.0.1:6379")
    Traceback (most recent call last):
    causalarena.errors.InputError: the address must be that of Ray's dashboard, ...
    """
    if keywords.get("workers") == 0:
        raise InputError("a job needs at least 1 worker")
    job = Job(address, f"causalarena-{uuid4().hex[:12]}")
    with opened(sweep, keywords) as (loaded, store, options), store.writing():
        asked = digest(loaded.design, loaded.precision, options.redo).hex()
        if earlier := _under_way(store, job.address, asked):
            job = earlier
        else:  # Even with no fit missing, only the cluster can tell whether the stored ones still repeat there.
            _start(job, loaded, store, options, asked)
        return None if detach else _follow_to_the_end(job, store, options, loaded.measures)


@takes_options(*VIEW_OPTIONS)
def attach(out: str | Path, **keywords: Any) -> Results:
    """Follow a submitted job until it ends, and fetch its results.

    Args:
        out: The results folder that the job was submitted for.
        {options}

    >>> attach("results/other")
    Traceback (most recent call last):
    causalarena.errors.InputError: no job is waiting to be fetched into results/other
    """
    options, store = RunOptions(**keywords), Store(out)
    check_tracking_uri(options.tracking_uri)
    job = _job_of(store)
    with store.writing():
        return _follow_to_the_end(job, store, options, Registry().measures())


def stop(out: str | Path) -> None:
    """End a submitted job, and fetch the fits that it finished.

    Args:
        out: The results folder that the job was submitted for.

    >>> stop("results/other")
    Traceback (most recent call last):
    causalarena.errors.InputError: no job is waiting to be fetched into results/other
    """
    store = Store(out)
    job = _job_of(store)
    if job.status() in UNDER_WAY:
        job.stop()
    with suppress(FolderBusy), store.writing():  # Whoever holds the folder is following the job.
        _follow(job, store, aloud=False)


def _record(store: Store) -> dict[str, str] | None:
    file = store.folder / JOB_RECORD
    return json.loads(file.read_bytes()) if file.exists() else None


def _job_of(store: Store) -> Job:
    if record := _record(store):
        return Job(record["address"], record["job"])
    raise InputError(f"no job is waiting to be fetched into {store}")


def _under_way(store: Store, address: str, asked: str) -> Job | None:
    """Return the folder's job if it is running. If it has ended, fetch its fits and return None."""
    if (record := _record(store)) is None:
        return None
    if record["address"] != address:
        raise InputError(f"{store} waits for a job at {record['address']}. {job_advice(store)}")
    job = _job_of(store)
    if (status := job.status()) not in UNDER_WAY:
        if status:
            _follow(job, store, aloud=False)
        return None
    if record["sweep"] != asked:
        raise InputError(f"a job for another version of this sweep is writing to {store}; attach to it or stop it")
    logger.info("The job %s is under way already.", job.name)
    return job


def _start(job: Job, sweep: Sweep, store: Store, options: RunOptions, asked: str) -> None:
    with packing(sweep.fingerprints):
        shipment = sweep.shipment.with_inputs(sweep.inputs, MAX_UPLOAD // 2)
        spec = JobSpec(
            shipment, packed(replace(sweep, copies={})), replace(options, tracking_uri=None, progress=True), store.uri
        )
    with TemporaryDirectory(prefix="causalarena-") as bundle:
        Path(bundle, JOB_SPEC).write_bytes(pickle.dumps(spec))
        if store.parts() and not store.uri:
            # Only a precision target needs the numbers of all the stored fits.
            merge_parts(store.read_parts(), Path(bundle, EARLIER), None if sweep.precision else WHOLE_REPLICATES)
            if store.saved_design():
                shutil.copy(store.folder / MANIFEST, bundle)
        if sum(file.stat().st_size for file in Path(bundle).iterdir()) > MAX_UPLOAD:
            raise InputError(f"the job is past the {MAX_UPLOAD:,} bytes that Ray takes; give --out an object store")
        save_copies(sweep, store, with_versions=True)
        # The job is recorded first, so that an interruption cannot leave one that nobody knows of.
        store.write_here(JOB_RECORD, json.dumps({"address": job.address, "job": job.name, "sweep": asked}).encode())
        job.start(Path(bundle))
    logger.info("Submitted the job %s.", job.name)


def _follow_to_the_end(job: Job, store: Store, options: RunOptions, measures: Sequence[Measure]) -> Results:
    with LiveViews(store, options, measures, in_thread=True):
        status, log = _follow(job, store, aloud=True)
    if status != "SUCCEEDED":
        cause = "was stopped" if status == "STOPPED" else f"failed: {_last_words(log, job.message)}"
        raise InfrastructureError(f"the job {cause.rstrip('.')}. What it finished is in {store}; submit resumes.")
    ran = re.findall(rf"^{RAN}(\d+)$", log, re.MULTILINE)
    return with_views(store, int(ran[-1]), options, measures)


def _last_words(log: str, message: str) -> str:
    """Return the last line that a job wrote, or else the first of what Ray says about it."""
    written = [line for line in log.splitlines() if line.strip() and not line.startswith(BANNER)]
    return written[-1] if written else message.strip().partition("\n")[0]


def _follow(job: Job, store: Store, aloud: bool) -> tuple[str, str]:
    """Fetch fits until the job has ended, and return its last status and its log."""
    said, heard = 0, time.monotonic()
    while True:
        try:
            if (status := job.status()) is not None:
                log = job.log()
                if not store.uri:
                    store.fetch(job)
        except InfrastructureError as error:
            if time.monotonic() - heard > PATIENCE_SECONDS:
                raise InfrastructureError(f"{error}. The job is left as it is; attach to it again.") from error
        else:
            if status is None:
                raise InfrastructureError(
                    f"Ray at {job.address} does not know the job. If its cluster is gone, "
                    f"remove {store.folder / JOB_RECORD}; submit or run then resumes the sweep."
                )
            if status not in UNDER_WAY:
                store.refresh()
                (store.folder / JOB_RECORD).unlink()
            heard, lines = time.monotonic(), log.split("\n")[:-1]
            if aloud:
                _relay(lines[said:])
            said = len(lines)
            if status not in UNDER_WAY:
                return status, log
        time.sleep(POLL_SECONDS)


def _relay(lines: list[str]) -> None:
    """Show the job's own messages, and the latest line of its progress."""
    for line in lines:
        if line.startswith(SAYS):
            logger.info("%s", line.removeprefix(SAYS))
    if progress := [found[0] for line in lines if (found := PROGRESS.search(line))]:
        logger.info("%s", progress[-1])


class JobSpec(NamedTuple):
    shipment: Shipment
    sweep: bytes
    """The sweep is pickled apart, because its plugins can be imported only once the shipment is unpacked."""
    options: RunOptions
    uri: str | None


def main(job: str) -> None:
    import ray

    from causalarena.execution.worker import session_folder

    spec = pickle.loads(Path(JOB_SPEC).read_bytes())
    # Workers would each fetch the uploaded folder, which only this process needs.
    os.environ[JOB_CONFIG] = json.dumps(json.loads(os.environ[JOB_CONFIG]) | {"runtime_env": {}})
    ray.init("auto", logging_level=logging.ERROR, log_to_driver=False)
    folder = session_folder() / "logs" / folder_of(job)
    with environment({"XDG_CACHE_HOME": str(session_folder())}):  # The user's own cache may be in this home too.
        store = Store(spec.uri or folder)
    with importing_as_of(spec.shipment.unpack(session_folder())), store.writing():
        for name, place in ((EARLIER, folder / "fits"), (MANIFEST, folder)):
            if Path(name).exists():
                shutil.copy(name, place)
        # The plugins keep the paths that the user gave, and the files go on to the workers from the head's copies.
        sweep = pickle.loads(spec.sweep)
        inputs = [replace(Input.read(each.place(session_folder())), given=each.given) for each in spec.shipment.inputs]
        ran = run_missing(replace(sweep, inputs=inputs), store, spec.options)
    print(f"{RAN}{ran}")


if __name__ == "__main__":
    logging.basicConfig(format=f"{SAYS}%(message)s")
    logging.getLogger("causalarena").setLevel(logging.INFO)
    try:
        main(sys.argv[1])
    except (InfrastructureError, InputError) as error:
        sys.exit(" ".join(str(error).split()))  # `submit` shows the last line.
