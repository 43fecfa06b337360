"""`scanfit predict`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from scanfit.device import out_of_memory_explained
from scanfit.errors import ScanfitError, listed
from scanfit.files import Outputs, remove_temporaries, write_csv
from scanfit.io.layouts import gather
from scanfit.io.scan import Source
from scanfit.io.writers import mask_path, write_mask
from scanfit.model.model import Model
from scanfit.pipeline.stream import Failures
from scanfit.progress import say, warn
from scanfit.workflows.load import as_model
from scanfit.workflows.measurements import MEASUREMENTS, measure, measure_file, write_measurements
from scanfit.workflows.per_input import output_paths

if TYPE_CHECKING:
    import pandas as pd


@out_of_memory_explained()
def predict(
    run: "str | os.PathLike[str] | Model",
    inputs: Any,
    *more: Any,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> "pd.DataFrame | list[np.ndarray]":
    """A table of classes, also written to the CSV `out`; or masks, written into the folder `out`.

    For masks, the result is a table of the files written, or without `out` the masks themselves.
    Inputs that can't be used are named in an error, after all the others are written.
    """
    model = as_model(run, device, precision)
    if out is None:
        return model.predict(inputs, *more)
    path, failures = Path(out), Failures()
    sources = model.usable_sources(gather(inputs, *more), failures)
    write = _write_masks if model.target.kind == "mask" else _write_classes
    table = write(model, sources, path, failures)
    if table["unusual"].any():
        warn(f"These are unlike the training images:{listed(table['image'][table['unusual']], 10)}")
    if len(table):
        say(f"Wrote {len(table)} predictions to {path}")
    failures.raise_with(table)
    return table


def _write_classes(
    model: Model, sources: list[Source], path: Path, failures: Failures
) -> "pd.DataFrame":
    if path.is_dir():
        raise ScanfitError(f"--out {path} is a folder. Name a CSV file, such as {path / 'p.csv'}.")
    with Outputs(path.parent, "scanfit predict") as outputs:
        outputs.require_free([path])
        if len(table := model.classify(sources, failures)):
            write_csv(path, table)
    remove_temporaries([path])
    return table


def _write_masks(
    model: Model, sources: list[Source], folder: Path, failures: Failures
) -> "pd.DataFrame":
    """A mask that was corrected since an earlier call stays, and is measured as it is now."""
    import pandas as pd

    def path_of(name: Path, source: Source) -> Path:
        return mask_path(folder, name, source, model.preprocessing.dims)

    rows, sizes, target = [], [], model.target
    with Outputs(folder, "scanfit predict") as outputs:
        outputs.require_free([folder / MEASUREMENTS])
        paths = output_paths(sources, path_of, outputs, failures)
        for source, scan, mask, unusual in model.segment(list(paths), failures):
            if outputs.is_users(path := paths[source]):
                if not outputs.wrote(path):
                    failures.add(source.name, "another program has just made its output file")
                    continue
                found = measure_file(path, scan, target)
            else:
                write_mask(path, mask, source, scan, model.target.colours)
                found = measure(mask, scan, target)
            rows.append({"image": source.name, "mask": str(path), "unusual": unusual})
            file = path.relative_to(folder).as_posix()
            sizes += [{"image": source.name} | size | {"mask": file} for size in found]
        if sizes:
            write_measurements(outputs, sizes)
    return pd.DataFrame(rows, columns=["image", "mask", "unusual"])
