"""Knowing which call killed a worker, and ending a fit that runs too long.

Before each call the worker writes its position to a small mapped file, which outlives it. The timeout is a
kernel timer whose signal ends the process, so it works inside native code too; on the way out, faulthandler
appends the stack to the file, and that is how a timeout is told from a crash.
"""

import faulthandler
import mmap
import signal
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from causalarena.sweep.blocks import Position

MARK = struct.Struct("?4q")


class Watch:
    """Watches nothing, as befits the user's own process."""

    def start(self, block: int, position: Position, replicate: int, fits: int) -> None:
        pass

    def stop(self) -> None:
        pass

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        yield


class WorkerWatch(Watch):
    def __init__(self, mark: mmap.mmap, timeout: float | None) -> None:
        self._mark, self._timeout = mark, timeout

    def start(self, block: int, position: Position, replicate: int, fits: int) -> None:
        MARK.pack_into(self._mark, 0, True, block, *position, replicate)
        if self._timeout and fits:
            signal.setitimer(signal.ITIMER_REAL, self._timeout * fits)

    def stop(self) -> None:
        if self._timeout:
            signal.setitimer(signal.ITIMER_REAL, 0)

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """A fit's shared step has a timeout of its own, so whoever asks first is at no disadvantage."""
        left = signal.getitimer(signal.ITIMER_REAL)[0] if self._timeout else 0
        if left and self._timeout:
            signal.setitimer(signal.ITIMER_REAL, self._timeout)
        try:
            yield
        finally:
            if left:
                signal.setitimer(signal.ITIMER_REAL, left)


@contextmanager
def watching(file: Path, timeout: float | None) -> Iterator[Watch]:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w+b", buffering=0) as opened:
        opened.write(bytes(MARK.size))
        faulthandler.register(signal.SIGALRM, opened, all_threads=False, chain=True)
        # Ray turns this signal into SystemExit, which would be stored as the estimator's error.
        rays_handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            with mmap.mmap(opened.fileno(), MARK.size) as mark:
                yield WorkerWatch(mark, timeout)
        finally:
            signal.signal(signal.SIGTERM, rays_handler)
            faulthandler.unregister(signal.SIGALRM)
            file.unlink(missing_ok=True)


@dataclass(frozen=True)
class Death:
    block: int
    position: Position
    replicate: int
    timed_out: bool


def read_death(file: Path) -> Death | None:
    """Where the worker that wrote `file` died, if that was on this machine and it had started a call."""
    written = file.read_bytes() if file.exists() else b""
    if not any(written[:1]):
        return None
    _, block, cell, entrant, replicate = MARK.unpack_from(written)
    return Death(block, (cell, entrant), replicate, timed_out=len(written) > MARK.size)
