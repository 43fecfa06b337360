"""`scanfit predict`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from scanfit.device import out_of_memory_explained
from scanfit.errors import ScanfitError, listed
from scanfit.io.layouts import gather
from scanfit.model.model import Model
from scanfit.pipeline.stream import Failures
from scanfit.progress import say, warn
from scanfit.recipe.options import checked
from scanfit.workflows.load import as_model

if TYPE_CHECKING:
    import pandas as pd


@out_of_memory_explained()
def predict(
    run: "str | os.PathLike[str] | Model",
    inputs: Any,
    *more: Any,
    out: str | os.PathLike[str] | None = None,
    format: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> "pd.DataFrame | list[np.ndarray]":
    """A table of answers, also written to the CSV `out`; or masks, written into the folder `out`.

    For masks, the result is a table of the files written, or without `out` the masks themselves.
    `format` is that of the files: `same` as the input's, `nifti`, `slicer` or `dicom-seg`.
    Inputs that can't be used are named in an error, after all the others are written.
    """
    model = as_model(run, device, precision)
    task = model.task if format is None else model.task.writing(checked("format", format))
    if out is None:
        if format is not None:
            raise ScanfitError("`format` is that of the files. Name their folder with `out`.")
        return model.predict(inputs, *more)
    path, failures = Path(out), Failures()
    sources = model.usable_sources(gather(inputs, *more), failures)
    table = task.write(model, sources, path, failures)
    if table["unusual"].any():
        warn(f"These are unlike the training images:{listed(table['image'][table['unusual']], 10)}")
    if len(table):
        say(f"Wrote {len(table)} predictions to {path}")
    failures.raise_with(table)
    return table
