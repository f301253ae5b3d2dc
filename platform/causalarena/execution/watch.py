"""Knowing which call killed a worker, and ending a fit that runs too long.

Before each call the worker writes its position to a small mapped file, which outlives it. The timeout is a
kernel timer whose signal ends the process, so it works inside native code too; on the way out, faulthandler
appends the stack to the file, and that is how a timeout is told from a crash.
"""

import faulthandler
import mmap
import signal
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from causalarena.sweep.blocks import Position

MARK = struct.Struct("?4q")
IMPORT_SECONDS = 300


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
    def __init__(self, file: BinaryIO, mark: mmap.mmap, timeout: float | None) -> None:
        self._file, self._mark, self._timeout = file, mark, timeout

    def start(self, block: int, position: Position, replicate: int, fits: int) -> None:
        MARK.pack_into(self._mark, 0, True, block, *position, replicate)
        if self._timeout and fits:
            faulthandler.unregister(signal.SIGALRM)  # an earlier fit may have put a handler of its own in its place
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            faulthandler.register(signal.SIGALRM, self._file, all_threads=False, chain=True)
            signal.setitimer(signal.ITIMER_REAL, self._timeout * fits)

    def stop(self) -> None:
        if self._timeout:
            signal.setitimer(signal.ITIMER_REAL, 0)

    @contextmanager
    def off_the_clock(self, at_least: float = 0) -> Iterator[None]:
        """A fit's shared step has a timeout of its own, so whoever asks first is at no disadvantage."""
        left = signal.getitimer(signal.ITIMER_REAL)[0] if self._timeout else 0
        if left and self._timeout:
            signal.setitimer(signal.ITIMER_REAL, max(self._timeout, at_least))
        try:
            yield
        finally:
            if left:
                signal.setitimer(signal.ITIMER_REAL, left)

    def excusing(self, load: Callable) -> Callable:
        """Every timeout leaves a fresh worker, so one slow import would otherwise time out fit after fit."""

        def excused(*arguments: Any) -> Any:
            if arguments[0] in sys.modules or threading.current_thread() is not threading.main_thread():
                return load(*arguments)
            with self.off_the_clock(IMPORT_SECONDS):
                return load(*arguments)

        return excused


@contextmanager
def watching(file: Path, timeout: float | None) -> Iterator[Watch]:
    file.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        opened = stack.enter_context(file.open("w+b", buffering=0))
        stack.callback(file.unlink, missing_ok=True)
        opened.write(bytes(MARK.size))
        # Ray turns this signal into SystemExit, which would be stored as the estimator's error.
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.SIG_DFL))
        stack.callback(faulthandler.unregister, signal.SIGALRM)
        watch = WorkerWatch(opened, stack.enter_context(mmap.mmap(opened.fileno(), MARK.size)), timeout)
        if timeout:  # every way of importing a new module comes through this function
            importer: Any = sys.modules["importlib._bootstrap"]
            stack.callback(setattr, importer, "_find_and_load", importer._find_and_load)
            importer._find_and_load = watch.excusing(importer._find_and_load)
        yield watch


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
