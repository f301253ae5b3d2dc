"""What runs in a Ray worker."""

import os
import pickle
import sys
from pathlib import Path

from causalarena.execution.task import Outcome, run_task
from causalarena.execution.watch import watching


def work(import_path: list[str], pickled_task: bytes, mark: Path, timeout: float | None, on_gpu: bool) -> Outcome:
    # The task comes as bytes because its plugins can be imported only once the path is set.
    sys.path[:] = dict.fromkeys([*import_path, *sys.path])
    sys.dont_write_bytecode = True
    terms, blocks = pickle.loads(pickled_task)
    with watching(mark, timeout) as watch:
        return run_task(terms, blocks, watch, "cuda" if on_gpu and _has_cuda() else "cpu")


def _has_cuda() -> bool:
    import torch

    return bool(os.environ.get("CUDA_VISIBLE_DEVICES")) and torch.cuda.is_available()
