"""Reading and preparing inputs for prediction, a few at a time and without the cache."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from scanfit.data.preprocessing import Preprocessing
from scanfit.data.readers import read_image
from scanfit.data.scan import Scan, Source
from scanfit.data.store import workers
from scanfit.data.survey import shrunk, unusable
from scanfit.errors import ScanfitError
from scanfit.progress import bar

Prepared = tuple[Source, Scan | None, np.ndarray]


def stream(
    sources: list[Source], steps: Preprocessing, keep_scans: bool
) -> Iterator[list[Prepared]]:
    """After a bad file nothing more is yielded, and one error names all the bad files."""

    def prepare(source: Source) -> Prepared | str:
        try:
            scan = read_image(source)
            image = steps(shrunk(scan, steps.limit), source.name)
        except ScanfitError as error:
            return str(error)
        return source, scan if keep_scans else None, image

    size = (2 if steps.dims == 3 else 8) if keep_scans else 512
    problems: list[str] = []
    with ThreadPoolExecutor(workers()) as pool, bar("predicting") as show:
        for start in range(0, len(sources), size):
            results = list(pool.map(prepare, sources[start : start + size]))
            problems += [result for result in results if isinstance(result, str)]
            if not problems:
                yield [result for result in results if not isinstance(result, str)]
            show((start + len(results)) / len(sources))
    if problems:
        raise unusable(problems)
