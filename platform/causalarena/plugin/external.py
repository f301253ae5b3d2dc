"""Estimators that are programs in another language."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic

from pydantic import PrivateAttr

from causalarena.plugin.context import Context
from causalarena.plugin.contract import Data, Estimate, Estimator
from causalarena.plugin.exchange import read_estimates, write_parameters, write_tables
from causalarena.plugin.program import Launch, running
from causalarena.plugin.tabular import tables_of

SCRIPT = re.compile(r"[\w ./~-]+\.(R|r|jl|py|do|sas|m|sh)")


class ExternalEstimator(Estimator[Data], Generic[Data]):
    """Runs `command` once in each worker, and hands it one replicate after another as CSV tables."""

    command: ClassVar[tuple[str, ...]]
    """The program and its arguments. Files among them are found beside the module that sets this."""
    helpers: ClassVar[tuple[str, ...]] = ()
    """Other files there that the program reads."""

    # As private state, the files' contents count as code and travel to the workers.
    _launch: Launch = PrivateAttr()

    def model_post_init(self, _: Any) -> None:
        carried = self._carried()
        words = tuple(f"./{carried[word][0]}" if word in carried else word for word in self.command)
        contents = {name: path.read_bytes() for name, path in carried.values()}
        if len(contents) < len({path for _, path in carried.values()}):
            raise ValueError("two of its files have one name; rename one")
        self._launch = Launch(words, tuple(contents.items()))

    def tables(self, data: Data) -> Mapping[str, Any]:
        """By name, what the program receives: DataFrames, or mappings of columns. Override this to choose them."""
        return tables_of(data)

    def estimate(self, data: Data, context: Context) -> list[Estimate]:
        with context.setting_up():
            program = running(self.name, self._launch)
        write_tables(program.folder / "tables", self.tables(data))
        write_parameters(program.folder / "parameters.csv", self.model_dump(mode="json"))
        (answer := program.folder / "estimates.csv").unlink(missing_ok=True)
        program.ask(f"{context.rng.integers(2**31 - 1)} {context.level!r}")
        return read_estimates(answer)

    @classmethod
    def _carried(cls) -> dict[str, tuple[str, Path]]:
        """By the word that names it, each file's place in the program's folder and on this machine."""
        carried = {}
        for declared in ("command", "helpers"):
            words = getattr(cls, declared, None)
            is_words = isinstance(words, tuple | list) and all(isinstance(word, str) for word in words)
            if words is None or not is_words or not cls.command:
                raise ValueError(f'{declared} is a tuple of words with no annotation, as in ("Rscript", "fit.R")')
            module = sys.modules.get(next(base for base in cls.__mro__ if declared in vars(base)).__module__)
            home = Path(getattr(module, "__file__", "notebook")).resolve().parent
            for position, word in enumerate(words):
                if declared == "command" and not position and (os.path.isabs(word) or os.sep not in word):  # noqa: PTH117
                    continue  # an installed program
                path = Path(os.path.normpath(home / os.path.expanduser(word)))
                if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a long word)
                    carried[word] = (str(path.relative_to(home)) if path.is_relative_to(home) else path.name, path)
                elif declared == "helpers" or (SCRIPT.fullmatch(word) and not word.startswith("-")):
                    raise ValueError(f"its {declared} names {word}, but there is no file {path}")
        return carried


def missing_program(estimators: Iterable[Estimator]) -> str | None:
    """Names a program that one of them needs and this machine lacks. That is no failure of the estimator's."""
    launches = {each._launch: each.name for each in estimators if isinstance(each, ExternalEstimator)}
    faults = (f"{name} cannot run: {fault}" for launch, name in launches.items() if (fault := launch.fault()))
    return next(faults, None)
