"""A real Ray cluster of several nodes, in a network namespace that has only loopback.

The nodes cannot see the user's folder, as on a cluster with no shared file system. Run as a script, this file is
the process that holds them.
"""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

from causalarena.execution.connection import LOOPBACK, QUIET

ISOLATED = ["unshare", "--map-root-user", "--net", "--mount"]
GCS, DASHBOARD, CLIENT = "127.0.0.1:6379", "http://127.0.0.1:8265", "ray://127.0.0.1:10001"


def can_isolate():
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    return tools and not subprocess.run([*ISOLATED, "true"], capture_output=True).returncode


class Nodes:
    """A head that offers no cores. Users work in `folder / "laptop"`; nodes import from `folder / "site-packages"`."""

    def __init__(self, folder, **variables):
        self.laptop, self.packages = folder / "laptop", folder / "site-packages"
        for made in (self.laptop, self.packages):
            made.mkdir()
        # This file keeps the dashboard from probing cloud metadata.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        # The `python` on the PATH is not the one that runs Ray.
        (folder / "python").symlink_to(shutil.which("false"))
        self.env = {"PATH": f"{folder}:{os.environ['PATH']}", "HOME": str(folder), "COLUMNS": "80", **QUIET, **LOOPBACK}
        setup = 'ip link set lo up && mount -t tmpfs none "$0" && exec "$@"'
        self._holder = subprocess.Popen(
            [*ISOLATED, "sh", "-c", setup, self.laptop, sys.executable, __file__],
            env=self.env | {"PYTHONPATH": str(self.packages), **variables},
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._tell("")

    def add(self, cpus=1):
        self._tell(f"add {cpus}")

    def kill_oldest(self):
        """SIGKILL a worker node, with its workers."""
        self._tell("kill")

    def _tell(self, order):
        print(order, file=self._holder.stdin, flush=True)
        assert any(line == "done\n" for line in self._holder.stdout), "the cluster is gone"

    def start(self, cwd, *arguments, **variables):
        """Start the program on the cluster's network, with the user's view of the files."""
        enter = ["nsenter", "--target", str(self._holder.pid), "--user", "--net", "--preserve-credentials"]
        return subprocess.Popen(
            [*enter, sys.executable, "-m", "causalarena", *map(str, arguments)],
            cwd=cwd,
            env=self.env | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def command(self, cwd, *arguments, **variables):
        """Its exit status and all that it printed."""
        with self.start(cwd, *arguments, **variables) as process:
            try:
                said = process.communicate(timeout=280)[0]
            finally:
                process.kill()
        return process.returncode, said

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(subprocess.TimeoutExpired):
            self._holder.communicate(timeout=30)
        with suppress(ProcessLookupError):
            os.killpg(self._holder.pid, signal.SIGKILL)


def hold():
    from ray.cluster_utils import Cluster

    cluster, workers = Cluster(), []
    small = {"object_store_memory": 100 << 20}
    try:
        cluster.add_node(
            num_cpus=0,
            gcs_server_port=6379,
            include_dashboard=True,
            dashboard_port=8265,
            ray_client_server_port=10001,
            **small,
        )
        for order in map(str.split, sys.stdin):
            if order[:1] == ["add"]:
                workers.append(cluster.add_node(num_cpus=int(order[1]), **small))
            elif order:
                workers.pop(0).kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
            print("done", flush=True)
    finally:
        for node in (*workers, cluster.head_node):
            node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)


if __name__ == "__main__":
    hold()
