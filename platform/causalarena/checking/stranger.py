"""A fresh Python process, which knows of a plugin only what a Ray worker would be sent."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from causalarena.checking.verdicts import Failed, explain
from causalarena.errors import describe
from causalarena.execution.devices import limited_threads
from causalarena.execution.packing import packing
from causalarena.plugin import Plugin
from causalarena.plugin.fingerprint import fingerprint
from causalarena.sweep.identity import parts_of

MEND = "Keep locks, open files and connections out of the plugin and its globals: make them inside the method"


class Stranger:
    def __init__(self) -> None:
        self._process: subprocess.Popen | None = None

    def start(self) -> subprocess.Popen:
        """Call this early, so that its imports overlap with other work."""
        if self._process is None:
            # -P keeps the current folder off its path, unless that is on ours.
            command = [sys.executable, "-P", "-B", "-m", __name__]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self._process

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()

    def call(self, plugin: Plugin, function: Callable, *arguments: Any) -> Any:
        """`function(*arguments)` as it turns out over there, where `plugin` is what they hold of the user's."""
        request = (sys.path, plugin.cpus, _packed(plugin, (function, arguments)))
        process = self.start()
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            result, fault = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError):
            status = process.wait()
            self.close()
            raise Failed(f"it ended a fresh process, with status {status}. Raise an exception instead") from None
        if fault:
            raise Failed(f"it works here, but needs something that a worker lacks. In a fresh process {fault}")
        return result


def _packed(plugin: Plugin, call: tuple) -> bytes:
    try:
        with packing([fingerprint(*parts_of(plugin))]):
            return cloudpickle.dumps(call)
    except (TypeError, ValueError, pickle.PicklingError, RuntimeError) as error:
        hint = f". {MEND}" if "pickle" in str(error) else ""
        raise Failed(f"it cannot be sent to a worker: {describe(error).removeprefix('InputError: ')}{hint}") from None


def _serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(0, 1)
    reply: tuple[Any, str | None]
    while requests.peek(1):
        sys.path[:], cpus, packed = pickle.load(requests)
        try:
            function, arguments = pickle.loads(packed)
            with limited_threads(cpus):
                reply = (function(*arguments), None)
        except (Exception, SystemExit) as error:
            reply = (None, explain(error))
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _serve()
