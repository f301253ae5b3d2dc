"""Sweeps on Ray's autoscaler, with cluster.yaml's node types. Ray's fake provider starts each node on this machine.

Usage: python -m benchmarks.reliability.autoscaler
It needs Linux, and exits 1 on a miss. Each cluster has its own network, with loopback alone, and its own process ids,
so it reaches no other host and ends no other Ray. The nodes are smaller and fewer than the file's, and no GPU is real.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ruamel.yaml import YAML

import causalarena
from causalarena.execution.connection import LOOPBACK, QUIET, connected
from causalarena.execution.options import RunOptions
from causalarena.results.store import Store
from tests.helpers.nodes import GCS
from tests.helpers.paths import ROOT
from tests.helpers.study import Study

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
NODES, CORES, REPLICATES = {"cpu": 2, "gpu": 1}, 2, 1500
FULL_SECONDS, PATIENCE_SECONDS = 15, 300
SEEN = {}
"""The type of every node so far, which Ray forgets once the node is gone."""
HELD = """
    import os, time
    from toys import Mean

    class Held(Mean):
        "Slow for as long as a file exists, so that the sweep lasts until the cluster has done what is asked of it."

        name = "held"

        def estimate(self, data, context):
            time.sleep(os.path.exists(os.path.expanduser("~/hold")))
            return super().estimate(data, context)
"""


def cluster(with_labels):
    """Start the head, and return a context that is connected to it."""
    from ray.autoscaler._private.fake_multi_node import node_provider as fake
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = YAML(typ="safe").load(ROOT / "cluster.yaml")
    types = config["available_node_types"]
    types[fake.FAKE_HEAD_NODE_TYPE] = types.pop(config["head_node_type"])
    for name, count in NODES.items():
        types[name]["max_workers"] = count
        types[name]["resources"] |= {"CPU": CORES, "object_store_memory": 100 << 20}
        if not with_labels:
            types[name].pop("labels", None)
    provider = {"type": "external", "module": f"{fake.__name__}.FakeMultiNodeProvider", "launch_multiple": True}
    provider |= dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True)
    config |= {"provider": provider, "head_node_type": fake.FAKE_HEAD_NODE_TYPE, "idle_timeout_minutes": 0.5}
    config |= {"file_mounts": {}, "cluster_synced_files": []}
    validate_config(config := prepare_config(config))
    (file := Path.home() / "fake.json").write_text(json.dumps(config))
    # `ray up` also chooses the second version of the autoscaler.
    variables = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    variables["RAY_CLOUD_INSTANCE_ID"] = fake.FAKE_HEAD_NODE_ID
    start = ["start", "--head", "--num-cpus=0", "--include-dashboard=false", f"--object-store-memory={100 << 20}"]
    command = [Path(sys.executable).with_name("ray"), *start, f"--autoscaling-config={file}"]
    subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
    return connected(RunOptions(address=GCS))


def nodes(kind, alive=True):
    """Return the ids of the nodes of this type: those that are alive, or all that there have been."""
    import ray

    offers = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    SEEN.update({node: "gpu" if "GPU" in offer else "cpu" for node, offer in offers.items() if offer.get("CPU")})
    return [node for node, its_kind in SEEN.items() if its_kind == kind and (node in offers or not alive)]


def kill(node):
    """End the node's raylet without warning, which its workers do not outlive."""
    for process in Path("/proc").glob("[0-9]*"):
        command = (process / "cmdline").read_text().split("\0") if process.exists() else [""]
        if command[0].endswith("/raylet") and f"--node_id={node}" in command:
            return os.kill(int(process.name), signal.SIGKILL)
    raise LookupError(f"node {node} has no raylet")


def until(happened, what):
    began = time.monotonic()
    while not happened():
        if time.monotonic() - began > PATIENCE_SECONDS:
            sys.exit(f"  missed: {what}")
        time.sleep(0.5)
    print(f"  {what}: {time.monotonic() - began:.0f} s", flush=True)


def start_sweep(kind):
    (folder := Path.home() / kind).mkdir()
    (Path.home() / "hold").touch()
    study = Study(folder)
    study.write("held.py", HELD)
    study.sweep([{"held": {"gpus": 0.5 * (kind == "gpu")}}], replicates=REPLICATES, plugins="[toys.py, held.py]")
    options = ["--address", GCS, "--gpus", "require", "--out", "out", "--no-tracking", "--no-report"]
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "causalarena", "run", "study.yaml", *options]
        return study, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)


def scales_up_and_survives(kind, other):
    print(f"{kind.upper()} fits, on a cluster with only a head", flush=True)
    others, (study, driver) = nodes(other, alive=False), start_sweep(kind)
    until(lambda: len(nodes(kind)) == NODES[kind] and Store(study.out).parts(), f"all {kind} nodes up, and fits stored")
    time.sleep(FULL_SECONDS)  # The sweep now asks for more than these nodes can run.
    kill(lost := nodes(kind)[0])
    until(lambda: lost not in nodes(kind) and len(nodes(kind)) == NODES[kind], "a killed node replaced")
    (Path.home() / "hold").unlink()
    until(lambda: driver.poll() is not None, "the sweep ended")
    assert driver.returncode == 0, (study.folder / "log").read_text()
    calm = study.run(out=study.folder / "calm", gpus="off").export()
    same = causalarena.export(study.out).drop(columns="seconds").equals(calm.drop(columns="seconds"))
    added = len(nodes(other, alive=False)) - len(others)
    print(f"  export identical to a local run's: {same}; {other} nodes added: {added}")
    until(lambda: not nodes(kind), "all nodes shut down")
    return same and not (other == "gpu" and added)  # GPU fits may take a CPU node, for the tests of their plugins.


def as_written():
    with cluster(with_labels=True):
        return all([scales_up_and_survives("cpu", "gpu"), scales_up_and_survives("gpu", "cpu")])


def control():
    print("as a control, CPU fits on node types without their labels", flush=True)
    with cluster(with_labels=False):
        start_sweep("cpu")
        until(lambda: nodes("gpu"), "a gpu node added")
    return True


def isolated(trial):
    """Run the trial as the first process of its namespaces, so that all others end with it."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # This keeps Ray from probing cloud metadata.
        variables = {"HOME": home, "RAY_TMPDIR": home, "RAY_AUTH_TOKEN": os.urandom(16).hex(), **QUIET, **LOOPBACK}
        variables["RAY_SCHEDULER_EVENTS"] = "0"
        code = f"from {__spec__.name} import {trial.__name__} as trial; raise SystemExit(not trial())"
        command = [*ISOLATED, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh", sys.executable, "-c", code]
        return subprocess.run(command, env=os.environ | variables, cwd=ROOT).returncode == 0


if __name__ == "__main__":
    sys.exit(not all([isolated(as_written), isolated(control)]))
