"""What the report and MLflow cost: before the leaderboard, for each MLflow run, and while a sweep goes on.

Usage: python -m benchmarks.speed.views [demo] [runs] [live]
Exits 1 if a run in a folder's own database takes over 15 ms, or if updates take over 5% of a sweep's time.
"""

import logging
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import causalarena
from benchmarks.speed.timing import cpu_seconds
from causalarena.environment import environment
from causalarena.execution.views import LiveViews
from causalarena.results.tracking import prepare, track

TRIVIAL = Path(__file__).with_name("trivial.py").resolve()
SLEEPER = """
import time
from trivial import Mean

class Sleeper(Mean):
    name = "sleeper"

    def estimate(self, data, context):
        time.sleep(0.05)
        return super().estimate(data, context)
"""


def demo():
    began = time.monotonic()
    command = [sys.executable, "-m", "causalarena", "run", "quickstart"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        to_leaderboard = time.monotonic() - began
        process.stdout.read()
    print(f"quickstart: {to_leaderboard:.1f} s to the leaderboard, {time.monotonic() - began:.1f} s to the end")
    return True


def cells(number):
    return [{"normal": {"n": list(range(5, 5 + number))}}]


def runs():
    keys = {"plugins": [TRIVIAL], "estimators": ["mean", {"shrunk": {"factor": [0.9, 0.99]}}], "replicates": 20}
    quiet = {"workers": 0, "report": False, "tracking": False, "progress": False}
    large, small = (causalarena.run(scenarios=cells(n), out=f"{n}", **keys, **quiet) for n in (200, 40))
    prepare(None, large.folder)
    own = cpu_seconds(track, large) / 600
    print(f"a new run in the folder's database: {own * 1000:.1f} ms of CPU")
    with causalarena.ui(large.folder) as server, environment({"MLFLOW_TRACKING_TOKEN": server.token}):
        began = time.monotonic()
        client = cpu_seconds(track, small, server.url.partition("/?")[0]) / 120
        waited = (time.monotonic() - began) / 120
    print(f"a new run on a server: {client * 1000:.1f} ms of the client's CPU, {waited * 1000:.0f} ms in all")
    return own < 0.015


def live():
    """The fits only wait, so that the machine's load does not matter."""

    def timed(self, design):
        began = self._cost_clock()
        update(self, design)
        costs.append(self._cost_clock() - began)

    Path("trivial.py").write_text(TRIVIAL.read_text())
    Path("sleeper.py").write_text(SLEEPER)
    update, shares = LiveViews._update, []
    for workers in (0, 2):
        keys = {"plugins": ["trivial.py", "sleeper.py"], "scenarios": cells(20), "estimators": ["sleeper"]}
        costs, began = [], time.monotonic()
        with patch.object(LiveViews, "_update", timed):
            causalarena.run(**keys, replicates=90 * (workers or 1), out=f"{workers}", workers=workers, progress=False)
        shares.append(sum(costs) / (seconds := time.monotonic() - began))
        print(f"{workers} workers: {len(costs)} updates took {shares[-1]:.1%} of {seconds:.0f} s")
    return max(shares) < 0.05


if __name__ == "__main__":
    logging.getLogger("causalarena").setLevel(logging.ERROR)
    parts, met = {part.__name__: part for part in (demo, runs, live)}, []
    for name in sys.argv[1:] or parts:
        with TemporaryDirectory() as folder, chdir(folder):
            met.append(parts[name]())
    sys.exit(not all(met))
