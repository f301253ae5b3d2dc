import io
import json
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import causalarena

HERE = ("--workers", 0, "--no-tracking", "--out", "out")


def test_run_prints_the_board_alone_on_standard_output(study):
    done = study.command("run", study.sweep("[mean, slow]", replicates=3), *HERE)
    assert done.returncode == 0
    assert "thinking" not in done.stdout
    assert done.stdout == study.command("leaderboard", "out").stdout
    assert "6/6 fits, 0 failed" in done.stderr


def test_failed_fits_give_status_1_when_new_and_when_stored(study):
    study.sweep("[mean, faulty: {how: [raise, skip]}]")
    for _ in range(2):
        done = study.command("run", "study.yaml", *HERE)
        assert done.returncode == 1
        assert "ZeroDivisionError: no luck" in done.stdout
        assert "too high" in done.stdout
        assert max(map(len, done.stdout.splitlines())) <= 80


@pytest.mark.parametrize("arguments", [("run", "study.yaml"), ("leaderboard", "."), ("export", "no"), ("ui", "no")])
def test_bad_input_gives_one_line_and_status_2(study, arguments):
    study.sweep("[maen]")
    done = study.command(*arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert not (study.folder / "results").exists()


def test_formats_keep_full_precision_and_users_text_stays_text(study):
    study.sweep("[mean: {label: '=1+1 [b]<i>|_%'}]")
    results = study.run()
    board, fits = results.leaderboard(), results.export()
    as_csv = pd.read_csv(io.StringIO(study.command("export", "out").stdout), converters={"estimate": float})
    assert list(as_csv.estimate) == list(fits.estimate)
    assert as_csv.label[0] == "'=1+1 [b]<i>|_%"
    assert_frame_equal(
        pd.read_parquet(study.folder / study.command("export", "out", "--format", "parquet").stdout.strip()), fits
    )
    (row,) = json.loads(study.command("leaderboard", "out", "--format", "json").stdout)
    assert (row["bias"], row["label"], row["note"]) == (board.bias[0], "=1+1 [b]<i>|_%", None)
    assert r"=1+1 \[b\]\<i\>\|\_%" in study.command("leaderboard", "out", "--format", "markdown").stdout
    assert r"\textbar{}\_\%" in study.command("leaderboard", "out", "--format", "latex").stdout


def test_tables_start_with_the_documented_columns(study):
    study.sweep()
    results = study.run()
    start = ["scenario", "scenario.n", "scenario.sd", "estimator", "estimator.se_factor", "label", "estimand"]
    rest = ["replicate", "status", "estimate", "se", "lower", "upper", "truth", "seconds", "message"]
    assert list(results.export())[:16] == start + rest
    assert list(results.leaderboard())[:8] == [*start, "rank"]


@pytest.mark.parametrize("workers", ["0", "1"])
def test_an_interrupted_run_keeps_its_fits_and_resumes(study, workers):
    study.sweep("[slow]", replicates=60)
    command = [sys.executable, "-m", "causalarena", "run", "study.yaml", *HERE[2:], "--workers", workers]
    with subprocess.Popen(command, cwd=study.folder, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(study.out.glob("fits/*.parquet")):
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
        assert "the same command resumes" in process.communicate()[1]
    assert process.returncode == 130
    partial = causalarena.load(study.out)
    assert "run the sweep again" in partial.caveats()[0]
    assert 0 < study.run().fits_run == 60 - partial.fits


@pytest.mark.parametrize(
    ("arguments", "spared"),
    [("--help", "numpy"), ("list", "scipy"), ("run study.yaml --out out --no-tracking", "ray")],
)
def test_commands_import_only_what_they_use(study, arguments, spared):
    study.sweep()
    study.run()
    command = [sys.executable, "-X", "importtime", "-m", "causalarena", *arguments.split()]
    done = subprocess.run(command, cwd=study.folder, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {spared, "ray", "mlflow", "torch", "sklearn", "xgboost"}


def test_windows_is_refused_in_plain_words(monkeypatch):
    code = "import sys; sys.modules['fcntl'] = None; from causalarena.cli import main; sys.platform = 'win32'; main()"
    done = subprocess.run([sys.executable, "-c", code, "run", "quickstart"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "inside WSL" in done.stderr) == (3, 1, True), done.stderr
    with monkeypatch.context() as patch, pytest.raises(causalarena.InfrastructureError, match="on Linux and macOS"):
        patch.setattr(sys, "platform", "win32")
        causalarena.run("quickstart")
