"""Keeping a task to the cores and the share of a GPU that it asked for. Only a GPU makes it import torch."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

from causalarena.environment import environment

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@contextmanager
def limited_threads(cpus: float) -> Iterator[None]:
    threads = max(1, math.floor(cpus))
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):  # it keeps a count of its own, and overrides OpenMP's on first use
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        stack.enter_context(threadpool_limits(threads))
        # The variables reach the libraries that a plugin has yet to load.
        stack.enter_context(environment(dict.fromkeys(THREAD_VARIABLES, str(threads))))
        yield


def visible_gpus() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def claim_device(share: float) -> str:
    """Ray only sets CUDA_VISIBLE_DEVICES, so tasks on one GPU could otherwise take each other's memory."""
    if not share or not visible_gpus():
        return "cpu"
    import torch

    torch.cuda.set_per_process_memory_fraction(float(min(share, 1)))
    return "cuda"


def hide_gpus() -> None:
    """Ray leaves every GPU visible to a task that asked for none."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
