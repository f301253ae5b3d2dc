"""The examples in the docs run as written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(("page", "rows"), [("sweeps.md", 8), ("plugins.md", 3)])
def test_sweep_files(study, page, rows):
    study.write("my_methods.py", blocks("plugins.md", "python")[0])
    study.write("study.yaml", blocks(page, "yaml")[0])
    results = study.run(replicates=3)
    assert (len(results.leaderboard()), results.failed) == (rows, 0)


def test_a_script_with_its_own_plugins_runs_on_ray_and_is_reused(study):
    script = blocks("plugins.md", "python")[1] + "print('ran', results.fits_run, 'failed', results.failed)"
    for replicates, ran in ((1000, 2000), (1001, 2)):
        file = study.write("script.py", script.replace("replicates=1000", f"replicates={replicates}, tracking=False"))
        done = subprocess.run([sys.executable, file], cwd=study.folder, capture_output=True, text=True, check=True)
        assert f"ran {ran} failed 0" in done.stdout


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / (file or page.name)).read_text(), re.MULTILINE)
            assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)
