"""Runs each node type's setup commands from cluster.yaml twice in a scratch home, in the shell that `ray up` uses.

Usage: python -m benchmarks.reliability.node_setup [--cpu-torch FOLDER] [NODE_TYPE...]
Run `make wheel` first. It needs Linux, downloads several GB, and exits 1 on a miss. Where PyTorch's index cannot be
reached, --cpu-torch names a folder with a wheel of torch for CPUs, which then takes that index's place.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

from tests.helpers.paths import ROOT

WORKS = "ray --version && causalarena --version && python -c 'import torch, xgboost; print(torch.__version__)'"


def commands_by_node_type():
    from ray.autoscaler._private.util import prepare_config

    config = prepare_config(YAML(typ="safe").load(ROOT / "cluster.yaml"))
    types = config["available_node_types"]
    commands = {
        name: kind.get("worker_setup_commands", config["worker_setup_commands"]) for name, kind in types.items()
    }
    return commands | {config["head_node_type"]: config["head_setup_commands"]}


def sets_up_twice(name, commands):
    from ray.autoscaler._private.command_runner import _with_interactive

    with tempfile.TemporaryDirectory() as folder:
        (home := Path(folder)).joinpath(".bashrc").touch()
        (home / "causalarena").symlink_to(ROOT)  # This stands for the file mounts.
        for command in (*commands, *commands, WORKS):
            shell = shlex.split(" ".join(_with_interactive(command)))
            options = {"cwd": home, "env": os.environ | {"HOME": folder}, "start_new_session": True}
            done = subprocess.run(shell, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
            if done.returncode:
                print(f"{name}: failed at {command}\n{done.stderr}")
                return False
        has_cuda = any(home.glob("env/lib/*/site-packages/nvidia*"))
        size = sum(file.lstat().st_size for file in (home / "env").rglob("*"))
        print(f"{name}: set up twice; {size / 1e9:.1f} GB; CUDA libraries: {has_cuda}; {done.stdout.splitlines()}")
        return has_cuda == (name == "gpu") and (home / ".bashrc").read_text().count("activate") == 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--cpu-torch", type=lambda folder: shlex.quote(str(Path(folder).absolute())))
    parser.add_argument("types", nargs="*")
    given, met = parser.parse_args(), []
    for name, commands in commands_by_node_type().items():
        if given.cpu_torch:
            commands = [line.replace("--torch-backend cpu", f"--find-links {given.cpu_torch}") for line in commands]
        if name in given.types or not given.types:
            met.append(sets_up_twice(name, commands))
    sys.exit(not all(met))
