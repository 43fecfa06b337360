"""`scanfit explain`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from scanfit.device import out_of_memory_explained
from scanfit.files import atomic, require_new
from scanfit.io.writers import output_names, split_suffix
from scanfit.model.model import Model
from scanfit.model.saliency import saliency
from scanfit.pipeline.stream import stream
from scanfit.progress import say
from scanfit.report.content import Example
from scanfit.report.overlays import overlay
from scanfit.workflows.load import as_model


@out_of_memory_explained()
def explain(
    run: "str | os.PathLike[str] | Model",
    inputs: Any,
    *more: Any,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
) -> list[np.ndarray]:
    """A saliency map for each input's likeliest class, drawn into the folder `out` as PNG.

    The maps are on the grid that the model sees. They show where the model looks, and are no
    evidence that it is right. For a segmentation model, the map is the predicted mask.
    """
    model = as_model(run, device, "auto")
    sources, maps = model.sources(inputs, *more), []
    stems = [split_suffix(str(name))[0] for name in output_names(sources)] if out else []
    paths = [Path(out or "") / f"{stem}.png" for stem in stems]
    require_new(paths)
    for _, _, image in stream(sources, model.preprocessing, keep_scans=False):
        if model.target.kind == "mask":
            maps.append(model.mask(image, image.shape[1:]))
            example = Example("", image, mask=model.target.mask_lookup()[maps[-1]])
        else:
            column = int(model.logits([image])[0].argmax())
            maps.append(saliency(model, image, column))
            example = Example("", image, heat=maps[-1])
        if paths:
            with atomic(paths[len(maps) - 1]) as temporary:
                overlay(example).save(temporary)
    if out:
        say(f"Wrote {len(paths)} overlays to {out}")
    return maps
