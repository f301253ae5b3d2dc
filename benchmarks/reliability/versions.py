"""The quickstart, the notebook example and the quick tests, at the ends of the versions that pyproject.toml allows.

Usage: python -m benchmarks.reliability.versions [lowest] [oldest] [newest]
It needs uv, which finds each Python on the PATH or downloads it. It installs several GB, and exits 1 on a miss.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.helpers.paths import ROOT

OLDEST, NEWEST = "3.11.0", "3.14"
PINNED = ["--constraint", ROOT / "constraints.txt"]
# Only the libraries that we name are taken at their lowest. Many of theirs have no lower bound that could work.
LOWEST = ["--resolution", "lowest-direct", "--only-binary", ":all:"]
ENVIRONMENTS = {"lowest": (OLDEST, LOWEST), "oldest": (OLDEST, PINNED), "newest": (NEWEST, PINNED)}
QUICK_TESTS = {
    "before_after": ["grid_learner"],
    "built_ins": ["pinned_data"],
    "dashboards": ["csv_output", "paper_tables"],
    "engine": ["connection", "plugin_loading", "reuse", "store", "sweep_files"],
    "own_data": ["delimited", "formats"],
    "point": ["peers"],
    "scoring": ["other_software", "scoring"],
    "survival": ["survival_models"],
}
"""The quicker test files that lean most on Python itself and on the libraries, by folder."""


def works(name, python, versions):
    with tempfile.TemporaryDirectory() as folder:
        env = Path(folder, "env")

        def call(*command, cwd=folder):
            return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout

        def install(*what):
            call("uv", "pip", "install", "--quiet", "--python", env, *what)

        try:
            call("uv", "venv", "--quiet", "--python", python, env)
            install(*versions, "--requirements", ROOT / "pyproject.toml")
            install("--no-deps", "--editable", ROOT)
            assert "under-covers" in call(env / "bin/causalarena", "run", "quickstart")
            assert "4000 fits ran, and 0 failed" in call(env / "bin/python", ROOT / "examples/notebook.py")
            # The extras come last, so that a missing dependency shows above. The tools for testing move no library.
            install(*versions, "--requirements", ROOT / "pyproject.toml", "--extra", "peers")
            installed = call("uv", "pip", "freeze", "--quiet", "--python", env, "--exclude-editable")
            (kept := Path(folder, "kept.txt")).write_text(installed)
            install(*(PINNED if versions is PINNED else ["--constraint", kept]), "--editable", f"{ROOT}[dev]")
            print(f"{name}: {call(env / 'bin/python', '--version').strip()}, with {' '.join(installed.split())}")
            print(f"{name}: the quickstart and the notebook ran", flush=True)
            files = [f"tests/{place}/test_{file}.py" for place, files in QUICK_TESTS.items() for file in files]
            subprocess.run([env / "bin/pytest", "--quiet", "--tb=short", *files], cwd=ROOT, check=True)
        except (AssertionError, subprocess.CalledProcessError) as error:
            print(f"{name}: missed: {error!r}", flush=True)
            return False
    return True


if __name__ == "__main__":
    met = [works(name, *ENVIRONMENTS[name]) for name in sys.argv[1:] or ENVIRONMENTS]
    sys.exit(not all(met))
