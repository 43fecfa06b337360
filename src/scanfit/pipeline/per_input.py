"""The output files of the commands that write one for each input."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from scanfit.errors import listed
from scanfit.files import Outputs, remove_temporaries
from scanfit.io.scan import Source
from scanfit.io.writers import output_names, split_suffix
from scanfit.pipeline.stream import Failures
from scanfit.progress import say, warn


def output_paths(
    sources: list[Source],
    path_of: Callable[[Path, Source], Path],
    outputs: Outputs,
    failures: Failures,
) -> dict[Source, Path]:
    """Refuses if a user's file is in the way. Outputs that were edited since are only named."""

    def distinct(sources: list[Source], names: list[str]) -> list[Source]:
        counts = Counter(map(str.lower, names))
        for source, name in zip(sources, names, strict=True):
            if counts[name.lower()] > 1:
                failures.add(source.name, "would share an output file with another input")
        return [source for source in sources if source.name not in failures]

    new = [source for source in sources if not outputs.lists(Path(source.name))]
    if 0 < len(new) < len(sources):  # the output folder lies inside the input folder
        say(f"Leaving out {len(sources) - len(new)} earlier outputs among the inputs")
        sources = new
    sources = list({_place(s) if s.array is None else id(s): s for s in sources}.values())
    sources = distinct(sources, [split_suffix(_place(source))[0] for source in sources])
    names = output_names(sources) if sources else []
    paths = {source: path_of(name, source) for source, name in zip(sources, names, strict=True)}
    paths = {source: paths[source] for source in distinct(sources, list(map(str, paths.values())))}

    outputs.origins |= {path: _origin(source) for source, path in paths.items()}
    outputs.require_free(path for path in paths.values() if not outputs.wrote(path))
    if edited := [str(path) for path in paths.values() if outputs.is_users(path)]:
        warn(f"These outputs ({len(edited)}) were edited, and stay as they are:{listed(edited, 5)}")
    remove_temporaries(paths.values())
    return paths


def _place(source: Source) -> str:
    return os.path.normpath(Path(source.name).absolute()) if source.array is None else source.name


def _origin(source: Source) -> str:
    """What stays the same when an input is given again, also after a file of it was mended."""
    if source.array is not None:
        return hashlib.sha256(source.array.tobytes()).hexdigest()
    return str(Path(source.name).resolve())
