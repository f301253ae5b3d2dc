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
QUICK_TESTS = []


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
            installed = call("uv", "pip", "freeze", "--quiet", "--python", env, "--exclude-editable")
            print(f"{name}: {call(env / 'bin/python', '--version').strip()}, with {' '.join(installed.split())}")
            assert "under-covers" in call(env / "bin/causalarena", "run", "quickstart")
            assert "4000 fits ran, and 0 failed" in call(env / "bin/python", ROOT / "examples/notebook.py")
            print(f"{name}: the quickstart and the notebook ran", flush=True)
            # The tools for testing come last and move no library, so that a missing dependency shows above.
            (kept := Path(folder, "kept.txt")).write_text(installed)
            install(*(PINNED if versions is PINNED else ["--constraint", kept]), "--editable", f"{ROOT}[dev]")
            subprocess.run([env / "bin/pytest", "--quiet", *QUICK_TESTS], cwd=ROOT, check=True)
        except (AssertionError, subprocess.CalledProcessError) as error:
            print(f"{name}: missed: {error!r}", flush=True)
            return False
    return True


if __name__ == "__main__":
    sys.exit(not all([works(name, *ENVIRONMENTS[name]) for name in sys.argv[1:] or ENVIRONMENTS]))
