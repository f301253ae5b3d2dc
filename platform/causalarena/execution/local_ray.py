"""Starting a Ray that listens on loopback only and contacts no other host."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from causalarena.environment import environment
from causalarena.errors import InfrastructureError, describe

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    # Under `uv run`, Ray would upload the working folder and build a second environment.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
# Despite its name this works on Linux: no route look-up towards 8.8.8.8, and loopback as the node's address.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def local_ray(cpus: int | None, gpus: int | None = None) -> Iterator[None]:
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
        stack.enter_context(patch.object(worker, "print_to_stdstream", _without_obituaries(worker.print_to_stdstream)))
        stack.callback(ray.shutdown)
        on_terminate = signal.getsignal(signal.SIGTERM)
        connect()
        if callable(on_terminate):  # Ray has replaced the program's own handler
            utils.set_sigterm_handler(on_terminate)
        yield


def _without_obituaries(show: Callable[..., None]) -> Callable[..., None]:
    """A worker's death is stored as a row, which says more than Ray's paragraph of identifiers."""

    def filtered(message: dict, *args: Any, **kwargs: Any) -> None:
        if not (message.get("pid") == "raylet" and "A worker died or was killed" in "".join(message["lines"])):
            show(message, *args, **kwargs)

    return filtered
