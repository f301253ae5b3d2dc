"""Every built-in through `check` as a user would run it, and how often `check` errs on toy plugins.

Usage: python -m benchmarks.reliability.checks built-ins [NAME...]
       python -m benchmarks.reliability.checks errors [SEEDS]
"""

import os
import sys

from causalarena import check, describe, list_plugins
from tests.helpers import flawed


def built_ins(*names: str) -> bool:
    listed = list_plugins()
    passed = True
    plain = [
        name for name in listed[listed.kind != "sweep"].name if "required" not in {*describe(name).parameters.default}
    ]
    for name in names or plain:
        started = sum(os.times()[:4])
        results = check(name)
        failed = results[results.status == "failed"]
        shown = results.tail(1) if failed.empty else failed
        print(f"{name}: {len(failed)} failed, {sum(os.times()[:4]) - started:.1f} CPU s", flush=True)
        print(*(f"  {row.status} {row.check}: {row.message}" for row in shown.itertuples()), sep="\n")
        passed &= failed.empty
    return passed


def errors(seeds: str = "100") -> bool:
    """Only the two statistical checks can err."""
    scenarios = {flawed.Skewed: False, flawed.SampleTruth: False, flawed.WrongTruth: True}
    estimators = dict.fromkeys(flawed.SOUND, False)
    estimators |= {plugin: True for plugin, (name, _) in flawed.FAILS.items() if name == "calibrated"}
    wrong = dict.fromkeys(scenarios | estimators, 0)
    for seed in range(int(seeds)):
        for flaws, helpers in ((scenarios, []), (estimators, [flawed.Skewed])):
            results = check(*flaws, plugins=helpers, seed=seed, skip=["travels-to-worker"])
            caught = set(results[results.status == "failed"].plugin)
            for plugin, has_flaw in flaws.items():
                wrong[plugin] += has_flaw != (plugin.name in caught)
    for plugin, count in wrong.items():
        print(f"{plugin.name}: {'missed' if plugin in flawed.FAILS else 'wrongly failed'} on {count} of {seeds} seeds")
    return all(count <= (0.05 * int(seeds) if plugin in flawed.FAILS else 0) for plugin, count in wrong.items())


if __name__ == "__main__":
    sys.exit(not {"built-ins": built_ins, "errors": errors}[sys.argv[1]](*sys.argv[2:]))
