"""A Ray job, from the machine that submits it. All goes through the dashboard's address, with Ray's token."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from causalarena.environment import environment
from causalarena.errors import InfrastructureError, InputError, describe
from causalarena.execution.local_ray import QUIET

TOKEN_ADVICE = "Put the cluster's token in RAY_AUTH_TOKEN or in the file ~/.ray/auth_token."
ENTRY_POINT = "python -m causalarena.api.on_head"
EARLIER = "earlier.parquet"
"""What a job is told of the fits that its results folder held already."""
REQUEST_SECONDS = 60


def folder_of(job: str) -> str:
    """Where a job keeps its results, under Ray's log folder: the one place from which the dashboard serves files."""
    return f"causalarena/{job}"


class Job:
    def __init__(self, address: str, name: str) -> None:
        if not re.fullmatch(r"https?://[^/\s@]+(/\S*)?", str(address)):
            raise InputError("the address must be that of Ray's dashboard, as in http://127.0.0.1:8265, with no login")
        self.address, self.name = address.rstrip("/"), name
        from ray.job_submission import JobSubmissionClient

        # Ray prefers this variable and RAY_ADDRESS to the address that it is given.
        with self._asking(), environment({"RAY_API_SERVER_ADDRESS": self.address}):
            self._client = JobSubmissionClient(self.address)
        self._node: str | None = None
        self.message = ""

    def start(self, bundle: Path) -> None:
        for chatty in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
            logging.getLogger(chatty).setLevel(logging.ERROR)
        runtime = {"working_dir": str(bundle), "env_vars": QUIET}
        with self._asking():
            self._client.submit_job(
                entrypoint=f"{ENTRY_POINT} {self.name}", submission_id=self.name, runtime_env=runtime
            )

    def status(self) -> str | None:
        """PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED; None where the cluster does not know the job."""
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
        """Its results, as of the last `status`."""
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
