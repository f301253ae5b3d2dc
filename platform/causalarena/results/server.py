"""MLflow's user interface, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
import weakref
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

from causalarena.errors import InfrastructureError, InputError
from causalarena.results.tracking import QUIET, embedded_uri, runs_link

HOST, USUAL_PORT = "127.0.0.1", 5000
START_SECONDS = 180


class Server:
    """Serves until `stop`, the end of a `with` block, or the end of this process."""

    def __init__(self, folder: Path, experiment: str, port: int) -> None:
        self.url = runs_link(f"http://{HOST}:{port}", experiment)
        self._log = folder / "mlflow" / "server.log"
        command = [sys.executable, "-P", "-m", "mlflow", "server", "--backend-store-uri", embedded_uri(folder)]
        command += ["--host", HOST, "--port", str(port), "--workers", "1"]
        # The user's own MLflow settings could point this server elsewhere. Job execution would add a dozen processes.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
        variables |= QUIET | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self._log.parent, env=variables, start_new_session=True
            )
        self.stop = weakref.finalize(Server, _stop, self._process)
        try:
            self._wait_until_up(port)
        except BaseException:
            self.stop()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<MLflow at {self.url}>"

    def wait(self) -> None:
        """Block for as long as the server runs."""
        self._process.wait()
        raise InfrastructureError(f"the MLflow server stopped; see {self._log}")

    def _wait_until_up(self, port: int) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            connection = HTTPConnection(HOST, port, timeout=5)
            with suppress(OSError):
                connection.request("GET", "/health")
                with connection.getresponse() as response:
                    connection.close()
                    if response.status == 200:
                        return
            time.sleep(0.1)
        raise InfrastructureError(f"the MLflow server did not start; see {self._log}")


def free_port(wanted: int | None) -> int:
    for port in (USUAL_PORT, 0) if wanted is None else (wanted,):
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)) as listener:
            return listener.getsockname()[1]
    raise InputError(f"cannot listen on port {wanted}; choose another")


def _stop(process: subprocess.Popen) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    process.wait()
