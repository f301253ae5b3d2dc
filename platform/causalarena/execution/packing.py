"""Plugins as bytes for another process."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from causalarena.errors import InputError, describe
from causalarena.plugin.fingerprint import Fingerprint


@contextmanager
def packing(fingerprints: Iterable[Fingerprint]) -> Iterator[None]:
    """Meanwhile, pickles include the definitions that no other process could import."""
    with ExitStack() as stack:
        for name in {name for found in fingerprints for name in found.by_value} & set(sys.modules):
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield


def packed(plugins: Any) -> bytes:
    try:
        return cloudpickle.dumps(plugins)
    except Exception as error:
        raise InputError(
            f"a plugin cannot be sent to a worker: {describe(error)}. Move it to a file, or use no workers."
        ) from error
