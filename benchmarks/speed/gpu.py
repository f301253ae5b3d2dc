"""The networks of Table D1 on GPUs, against a sample of them on the CPU: speed and agreement.

Usage: python -m benchmarks.speed.gpu
The aim is the whole table in under 2 minutes on one H100. Training magnifies rounding, so single fits differ
between devices, and agreement is judged on the mean of paired errors.
"""

import sys
import tempfile
import time

import causalarena

NETWORKS = [{name: {"as_published": True, "cell": ["rnn", "lstm"]}} for name in ("ge-score", "ge-mimic")]
REPLICATES, CPU_REPLICATES = 100, 4


def timed(gpus, replicates):
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        results = causalarena.run(
            "paper-snaftm", estimators=NETWORKS, replicates=replicates, gpus=gpus, out=out, report=False, tracking=False
        )
        seconds = time.perf_counter() - started
        fits = results.export().query("estimand == 'psi'")
    devices = ", ".join(fits.device.unique())
    print(f"{len(fits):,} fits on {devices}, {results.failed} failed: {seconds:.0f} s with start-up and compiling")
    print(f"  median {1e3 * fits.seconds.median():.1f} ms a fit in one worker")
    return fits.set_index(["label", "scenario.blip", "scenario.effect", "scenario.exposure", "replicate"]).mae


def main():
    on_gpu, on_cpu = timed("require", REPLICATES), timed("off", CPU_REPLICATES)
    print("\nmean absolute error on the GPU\n", on_gpu.groupby(level=[0, 1]).mean().unstack().round(3))
    gap = (on_gpu - on_cpu).dropna().groupby("label").agg(["mean", "sem"])
    print("\nGPU less CPU, on the same data sets\n", gap.round(4))
    return int((gap["mean"].abs() > 3.5 * gap["sem"] + 1e-6).any())


if __name__ == "__main__":
    try:
        sys.exit(main())
    except causalarena.InfrastructureError as error:
        sys.exit(str(error))
