"""Starting a Ray that listens on loopback only and contacts no other host."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from causalarena.environment import environment
from causalarena.errors import InfrastructureError, describe

QUIET = {
    # Despite its name this works on Linux: no route look-up towards 8.8.8.8, and loopback as the node's address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    # Under `uv run`, Ray would upload the working folder and build a second environment.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Otherwise a task that asked for no GPU sees them all.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
}


@contextmanager
def local_ray(cpus: int | None, gpus: int | None = None) -> Iterator[None]:
    import ray
    from ray._private import node, ray_constants

    with ExitStack() as stack:
        stack.enter_context(environment(QUIET))
        # Ray reads these two on import, which may have happened long ago.
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        stack.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        stack.callback(ray.shutdown)
        # The dashboard process probes cloud metadata addresses even when it and usage statistics are off.
        with patch.object(node.Node, "start_api_server", lambda *args, **kwargs: None):
            try:
                ray.init("local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False, logging_level=logging.ERROR)
            except Exception as error:
                raise InfrastructureError(
                    f"Ray did not start: {describe(error)}. With --workers 0 the sweep runs without it."
                ) from error
        yield
