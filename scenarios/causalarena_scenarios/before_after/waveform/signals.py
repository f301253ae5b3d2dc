"""Multi-lead recordings that look roughly like two seconds of an ECG."""

import math

import torch

SECONDS = 2.0


def record(strain: torch.Tensor, leads: int, samples: int) -> torch.Tensor:
    """People by leads by samples, from torch's random stream.

    Strain widens the QRS complex, lowers the ST segment and flattens the T wave. Heart rate, phase, electrical axis,
    gain, wander and noise are new in each recording, and say nothing about the person.
    """
    n, device = len(strain), strain.device
    strain = strain[:, None, None]
    rate, gain, axis, shown = torch.randn(4, n, 1, 1, device=device)
    shown = strain + 0.15 * shown  # what this recording shows of it
    period = 0.85 * torch.exp(0.1 * rate)
    time = torch.linspace(0, SECONDS, samples, device=device)
    since_beat = (time + period * torch.rand(n, 1, 1, device=device)) % period - 0.25

    def wave(centre: float, width: torch.Tensor | float) -> torch.Tensor:
        # The floor keeps the far tails from becoming denormal numbers, which are slow.
        return torch.exp((-0.5 * ((since_beat - centre) / width) ** 2).clamp(min=-20))

    width = 0.022 * torch.exp(0.15 * shown)
    depolarisation = 0.15 * wave(-0.16, 0.025) + wave(0, width) - 0.3 * wave(0.045, width)
    repolarisation = (0.35 - 0.1 * shown) * wave(0.28, 0.05) - 0.04 * shown * wave(0.14, 0.05)
    angle = math.pi * (torch.arange(leads, device=device)[:, None] / leads - 0.25) + 0.2 * axis
    heart = torch.exp(0.1 * gain) * (torch.cos(angle) * depolarisation + torch.cos(angle - 0.5) * repolarisation)

    wander = 0.05 * torch.sin(2 * math.pi * (0.3 * time + torch.rand(n, leads, 1, device=device)))
    return (heart + wander + 0.03 * torch.randn(n, leads, samples, device=device)) / 0.2
