"""Reading and preparing inputs for prediction, a few at a time and without the cache."""

from collections.abc import Generator
from contextlib import closing

import numpy as np

from scanfit.dataset.survey import shrunk, unusable
from scanfit.errors import ScanfitError
from scanfit.io.readers import read_image
from scanfit.io.scan import Scan, Source
from scanfit.parallel import spread
from scanfit.pipeline.preprocessing import Preprocessing
from scanfit.progress import bar

Prepared = tuple[Source, Scan | None, np.ndarray]


def stream(
    sources: list[Source], steps: Preprocessing, keep_scans: bool
) -> Generator[Prepared, None, None]:
    """After a bad file nothing more is yielded, and one error names all the bad files."""

    def prepare(source: Source) -> tuple[Scan | None, np.ndarray] | str:
        try:
            scan = read_image(source)
            return scan if keep_scans else None, steps(shrunk(scan, steps.limit), source.name)
        except ScanfitError as error:
            return str(error)

    def weigh(result: tuple[Scan | None, np.ndarray] | str) -> int:
        if isinstance(result, str):
            return 0
        return result[1].nbytes + (result[0].pixels.nbytes if result[0] else 0)

    problems: list[str] = []
    with closing(spread(prepare, sources, weigh)) as results, bar("predicting") as show:
        for done, (source, result) in enumerate(zip(sources, results, strict=True), 1):
            if isinstance(result, str):
                problems.append(result)
            elif not problems:
                yield source, *result
            show(done / len(sources))
    if problems:
        raise unusable(problems)
