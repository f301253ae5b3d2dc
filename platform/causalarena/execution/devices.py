"""Taking a task's share of a GPU. torch is imported only for tasks that ask for one."""

import os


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
