"""`scanfit explain`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from scanfit.device import out_of_memory_explained
from scanfit.files import Outputs, atomic
from scanfit.io.layouts import gather
from scanfit.io.scan import Source
from scanfit.io.writers import split_suffix
from scanfit.model.model import Model
from scanfit.pipeline.per_input import output_paths
from scanfit.pipeline.stream import Failures, stream
from scanfit.progress import say
from scanfit.report.overlays import captioned
from scanfit.workflows.load import as_model


@out_of_memory_explained()
def explain(
    run: "str | os.PathLike[str] | Model",
    inputs: Any,
    *more: Any,
    out: str | os.PathLike[str] | None = None,
    class_: str | None = None,
    device: str = "auto",
) -> list[np.ndarray]:
    """A saliency map for each input's answer or for `class_`, drawn into the folder `out` as PNG.

    The maps are on the grid that the model sees. They show where the model looks, and are no
    evidence that it is right. For a segmentation model, the map is the predicted mask.
    Inputs that can't be used are named in an error, whose `results` has the other maps by name.
    """

    def path_of(name: Path, _: Source) -> Path:
        return folder / f"{split_suffix(str(name))[0]}.png"

    model, folder, failures = as_model(run, device, "auto"), Path(out or ""), Failures()
    sources, maps, drawn = model.usable_sources(gather(inputs, *more), failures), [], 0
    with Outputs(folder, "scanfit explain") as outputs:
        paths = output_paths(sources, path_of, outputs, failures) if out else {}
        sources = list(paths) if out else sources
        for source, _, image in stream(sources, model.preprocessing, failures, lambda _: None):
            found, example = (
                model.task.explain(model, image)
                if class_ is None
                else model.task.explain_class(model, image, str(class_))
            )
            if out and not outputs.is_users(paths[source]):
                with atomic(paths[source]) as temporary:
                    captioned(example).save(temporary)
                drawn += 1
            elif out and not outputs.wrote(paths[source]):
                failures.add(source.name, "another program has just made its output file")
                continue
            maps.append((source.name, found))
    if drawn:
        say(f"Wrote {drawn} overlays to {out}")
    failures.raise_with(dict(maps))
    return [found for _, found in maps]
