"""MLflow's user interface for one results folder, on loopback and behind a token.

The token is checked inside the server's own process, so there is no second port without it.
"""

import logging
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Self

from causalarena.base import Measure
from causalarena.errors import InfrastructureError, InputError
from causalarena.results.mlflow_database import DATABASE, HOME, database_lock, sqlite_uri
from causalarena.results.results import REPORT, Results, current_report, read_folder, with_measures
from causalarena.results.store import MANIFEST, Store
from causalarena.results.tracking import QUIET, SYNCED, track

HOST, USUAL_PORT, START_SECONDS = "127.0.0.1", 5000, 180
FOLLOW_SECONDS, FOLLOW_SHARE = 10, 0.04
"""The server looks for new fits this often, or so much less often that showing them takes this share of the time."""
REFUSAL = "This server needs its token. Open the whole link that causalarena ui printed."
# The page takes the token out of the address bar, and keeps MLflow's assistant from covering a third of the table.
ENTRANCE = """<!doctype html><title>MLflow</title><script>
localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
location.replace("./" + location.hash);
</script>"""

logger = logging.getLogger(__name__)


class Server:
    """Serves until `stop`, the end of a `with` block, or the end of this process.

    Attributes:
        url: The link to the leaderboard, with the token.
        token: What a client of MLflow needs in the variable MLFLOW_TRACKING_TOKEN.
    """

    def __init__(self, store: Store, measures: Sequence[Measure], port: int | None) -> None:
        self._store, self._measures, self.token = store, measures, secrets.token_hex(24)
        _wait_for_fits(store)
        started = ExitStack()
        self.stop = weakref.finalize(Server, started.close)
        try:
            with _listener(port) as listener:
                port = listener.getsockname()[1]
                self._scratch = Path(mkdtemp(prefix="causalarena-")).resolve()
                started.callback(shutil.rmtree, self._scratch, ignore_errors=True)
                self._home = self._choose_home()
                logger.info("Starting MLflow...")
                self._process = started.enter_context(self._start(listener))
                started.callback(self._process.kill)
            results, link = self._update()  # The server loads meanwhile.
            for caveat in results.caveats():
                logger.warning("%s", caveat)
            self.url = f"http://{HOST}:{port}/?token={self.token}{link}"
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
        """Block for as long as the server runs, and show it the fits that arrive meanwhile."""
        pause: float = FOLLOW_SECONDS
        while True:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(pause)
                raise InfrastructureError(f"the MLflow server stopped; see {self._log}")
            began = time.monotonic()
            try:
                self._follow()
            except (InfrastructureError, InputError, OSError) as error:
                logger.warning("%s", error)
            pause = max(FOLLOW_SECONDS, (time.monotonic() - began) / FOLLOW_SHARE)

    def _follow(self) -> None:
        """Once a run has updated the database, that is left to it, since only it may have the sweep's own measures."""
        with database_lock(self._home):
            if (self._home / SYNCED).read_bytes() == self._synced and self._contents() != self._shown:
                self._update()

    def _contents(self) -> tuple[Any, ...]:
        return self._store.design(), self._store.parts(), self._store.is_being_written()

    def _update(self) -> tuple[Results, str]:
        with database_lock(self._home):  # It is taken before reading, so that no update is replaced by an older one.
            contents = self._contents()
            results = with_measures(read_folder(self._store.uri or self._store.folder), self._measures)
            report = current_report(results)
            if not report and (results.folder / REPORT).exists():  # The folder's own is the run's to rewrite.
                with suppress(InputError):
                    report = results.report(self._scratch / REPORT)
            link = track(results, home=self._home, report=report)
            self._shown, self._synced = contents, (self._home / SYNCED).read_bytes()
        return results, link

    def _choose_home(self) -> Path:
        home = self._store.folder.resolve() / HOME
        with suppress(OSError):
            home.mkdir(exist_ok=True)
            if all(os.access(path, os.W_OK) for path in (home, *home.iterdir())):
                return home
        logger.info(f"{self._store} is read-only, so MLflow gets a temporary database, and keeps no notes.")
        return self._scratch

    def _start(self, listener: socket.socket) -> subprocess.Popen:
        self._log = self._home / "server.log"
        # The user's own MLflow settings could point this server elsewhere.
        variables = {name: value for name, value in os.environ.items() if not name.lstrip("_").startswith("MLFLOW_")}
        with self._log.open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno()), sqlite_uri(self._home / DATABASE)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                cwd=self._home,
                env=variables | QUIET,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        assert process.stdin
        process.stdin.write(f"{self.token}\n".encode())  # Other users can read a process's arguments.
        return process

    def _wait_until_up(self, port: int) -> None:
        with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=START_SECONDS)) as connection:
            headers = {"Authorization": f"Bearer {self.token}"}
            connection.request("GET", "/api/2.0/mlflow/experiments/get?experiment_id=0", headers=headers)
            with connection.getresponse() as response:
                if response.status == 200:
                    return
        said = self._log.read_text(errors="replace").strip().splitlines()
        raise InfrastructureError(f"the MLflow server did not start: {said[-1] if said else 'it does not answer'}")


def _wait_for_fits(store: Store) -> None:
    if not (store.folder / MANIFEST).exists() and store.is_being_written():
        logger.info("Waiting for the run's first fits...")
        while not store.parts() and store.is_being_written():
            time.sleep(0.5)
    store.design()


def _listener(wanted: int | None) -> socket.socket:
    for port in (USUAL_PORT, 0) if wanted is None else (wanted,):
        with suppress(OSError, OverflowError):
            return socket.create_server((HOST, port))
    raise InputError(f"cannot listen on port {wanted}; choose another")


def guarded(app: Any, token: str, port: int) -> Any:
    """Wrap an ASGI application, so that it gets only requests with the token in their query, cookie or header."""
    from starlette.requests import HTTPConnection
    from starlette.responses import HTMLResponse, PlainTextResponse

    cookie = f"causalarena-{port}"  # Browsers do not keep the cookies of different ports apart.

    def is_token(given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(errors="replace"), token.encode())

    async def guard(scope: Any, receive: Any, send: Any) -> None:
        request, answer = HTTPConnection(scope), app
        in_link, in_header = request.query_params.get("token"), request.headers.get("authorization", "")
        if not any(map(is_token, (in_link, in_header.partition(" ")[2], request.cookies.get(cookie)))):
            answer = PlainTextResponse(REFUSAL, 401)
        elif scope["path"] == "/" and is_token(in_link):
            answer = HTMLResponse(ENTRANCE, headers={"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"})
            answer.set_cookie(cookie, token, httponly=True, samesite="strict")
        await answer(scope, receive, send)

    return guard


def _serve(listener: socket.socket, uri: str, token: str) -> None:
    """Run what `mlflow server` would, in this one process. Its settings must be in place before it is imported."""
    os.environ |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool"}
    import uvicorn
    from mlflow.server import constants
    from mlflow.server.fastapi_app import app

    os.environ |= {
        constants.BACKEND_STORE_URI_ENV_VAR: uri,
        constants.REGISTRY_STORE_URI_ENV_VAR: uri,
        constants.SERVE_ARTIFACTS_ENV_VAR: "true",
        constants.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
        constants.ARTIFACTS_DESTINATION_ENV_VAR: "mlartifacts",
    }
    # The access log would hold the token.
    config = uvicorn.Config(guarded(app, token, listener.getsockname()[1]), access_log=False, lifespan="off", ws="none")
    uvicorn.Server(config).run([listener])


def _end_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    given = sys.stdin.readline().strip()
    if not given:
        sys.exit("no token was given")
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2], given)
