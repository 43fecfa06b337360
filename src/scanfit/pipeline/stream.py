"""Reading and preparing inputs for prediction, a few at a time and without the cache."""

import re
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

import numpy as np

from scanfit.dataset.survey import shrunk
from scanfit.errors import ScanfitError, listed
from scanfit.io.readers import read_image
from scanfit.io.scan import Scan, Source
from scanfit.parallel import spread
from scanfit.pipeline.preprocessing import Preprocessing
from scanfit.progress import bar

_EXAMPLES = 5


class InputsFailed(ScanfitError):
    """`failures` gives the cause for each input that failed, and `results` has all the others."""

    failures: dict[str, str]
    results: Any


class Failures(dict[str, str]):
    """By name, why an input has no result."""

    def add(self, name: str, error: ScanfitError | str) -> None:
        cause = str(error).removeprefix(f"{name}: ")
        self[name] = cause if name.isdigit() else cause.replace(name, "...")  # arrays have numbers

    def raise_with(self, results: Any) -> None:
        """Names each cause once, if there is any. Causes that differ only in numbers are one."""
        if not self:
            return
        groups: dict[str, list[str]] = {}
        for name, cause in self.items():
            groups.setdefault(re.sub(r"\d+", "0", cause), []).append(name)
        lines = [
            f"{self[names[0]].rstrip('.')} ({len(names)}): {', '.join(names[:_EXAMPLES])}"
            + ", ..." * (len(names) > _EXAMPLES)
            for names in groups.values()
        ]
        error = InputsFailed(
            f"{len(self)} of {len(self) + len(results)} inputs can't be used"
            f"{'; the others are done' * bool(len(results))}. Repair or remove them, and run the "
            f"command again:{listed(lines, 20)}"
        )
        error.failures, error.results = dict(self), results
        raise error


def stream(
    sources: list[Source], steps: Preprocessing, failures: Failures, keep: Callable[[Scan], Any]
) -> Generator[tuple[Source, Any, np.ndarray], None, None]:
    """Yields each usable input, what to `keep` of its scan, and the prepared image.

    The other inputs are added to `failures`.
    """

    def prepare(source: Source) -> tuple[Any, np.ndarray] | str:
        try:
            scan = read_image(source)
            image = steps(shrunk(scan, steps.limit), source.name)
            return keep(scan), image
        except ScanfitError as error:
            return str(error)

    def weigh(result: tuple[Any, np.ndarray] | str) -> int:
        if isinstance(result, str):
            return 0
        return result[1].nbytes + (result[0].pixels.nbytes if isinstance(result[0], Scan) else 0)

    with closing(spread(prepare, sources, weigh)) as results, bar("predicting") as show:
        for done, (source, result) in enumerate(zip(sources, results, strict=True), 1):
            if isinstance(result, str):
                failures.add(source.name, result)
            else:
                yield source, *result
            show(done / len(sources))
