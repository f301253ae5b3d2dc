"""Connecting to Ray: to a cluster that the user names or has joined, or to a local one that contacts no other host."""

import logging
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from textwrap import shorten
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from causalarena.environment import environment
from causalarena.errors import InfrastructureError, InputError, describe
from causalarena.execution.options import RunOptions
from causalarena.execution.placement import FOR_GPU_FITS, RESERVED_LABEL, ReservedNode, Resources, usable_cpus

CONNECT_SECONDS = 10
TOKEN_ADVICE = "Put the cluster's token in RAY_AUTH_TOKEN or the file ~/.ray/auth_token, and leave RAY_AUTH_MODE unset."
NO_TOKEN_ADVICE = "If the cluster has authentication off, set RAY_AUTH_MODE=disabled instead."
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    # Under `uv run`, Ray would upload the working folder and build a second environment.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
# Despite its name this works on Linux: no route look-up towards 8.8.8.8, and loopback as the node's address.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
NOTICES = ("A worker died or was killed", "There are tasks with infeasible resource requests")
"""Ray's notices that are not shown. A fit's row says more than the first, and a full cluster repeats the second."""


@contextmanager
def connected(options: RunOptions) -> Iterator[bool]:
    """Connect, and yield whether this Ray is someone else's, which may be shared and may grow."""
    import ray

    if ray.is_initialized():
        if options.address:
            raise InputError("this process is connected to Ray already: leave out the address, or call ray.shutdown()")
        yield True
    elif options.address:
        with _joined(options.address):
            yield True
    else:
        with local_ray(options.workers or usable_cpus()):  # Ray's own count ignores CPU affinity.
            yield False


def nodes(anywhere: bool = False) -> list[Resources]:
    """Return what each node offers. With `anywhere`, none counts as reserved."""
    import ray

    def offer(node: dict) -> Resources:
        kind = Resources if anywhere or node["Labels"].get(RESERVED_LABEL) != FOR_GPU_FITS else ReservedNode
        return kind(node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0))

    return [offer(node) for node in ray.nodes() if node["Alive"]]


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    def join() -> None:
        try:
            if address != "auto":  # Ray would keep trying a closed port for minutes.
                place = urlsplit(address if "://" in address else f"//{address}")
                socket.create_connection((place.hostname, place.port or 0), CONNECT_SECONDS).close()
            ray.init(address, logging_level=logging.ERROR)
        except Exception as error:
            if isinstance(error, ray.exceptions.AuthenticationError):
                cause = f"authentication failed. {TOKEN_ADVICE} {NO_TOKEN_ADVICE}"
            else:  # Ray lists the versions of a mismatch on several lines.
                cause = shorten(describe(error), 500)
            raise InfrastructureError(f"cannot join Ray at {address}: {cause}") from error

    with ray_session(join):
        yield


@contextmanager
def local_ray(cpus: int, gpus: int | None = None) -> Iterator[None]:
    import ray
    from ray._private import node, ray_constants

    def start() -> None:
        # The dashboard process probes cloud metadata addresses even when it and usage statistics are off.
        with patch.object(node.Node, "start_api_server", lambda *args, **kwargs: None):
            try:
                ray.init("local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False, logging_level=logging.ERROR)
            except Exception as error:
                raise InfrastructureError(
                    f"Ray did not start: {describe(error)}. With --workers 0 the sweep runs without it."
                ) from error

    # Ray reads its variables on import, which may have happened long ago.
    with environment(LOOPBACK), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False), ray_session(start):
        yield


@contextmanager
def ray_session(connect: Callable[[], object]) -> Iterator[None]:
    """Call `connect`, and disconnect afterwards. Ray reports nothing meanwhile, and leaves signals as they were."""
    import ray
    from ray._private import ray_constants, utils, worker

    with ExitStack() as stack:
        stack.enter_context(environment(QUIET))
        stack.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        stack.enter_context(patch.object(worker, "print_to_stdstream", _without_notices(worker.print_to_stdstream)))
        stack.callback(ray.shutdown)
        on_terminate = signal.getsignal(signal.SIGTERM)
        connect()
        if callable(on_terminate):  # Ray has replaced the program's own handler.
            utils.set_sigterm_handler(on_terminate)
        yield


def _without_notices(show: Callable[..., None]) -> Callable[..., None]:
    def filtered(message: dict, *args: Any, **kwargs: Any) -> None:
        if not (message.get("pid") == "raylet" and any(text in "".join(message["lines"]) for text in NOTICES)):
            show(message, *args, **kwargs)

    return filtered
