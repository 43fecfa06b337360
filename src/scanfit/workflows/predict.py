"""`scanfit predict`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from scanfit.device import out_of_memory_explained
from scanfit.errors import ScanfitError, listed
from scanfit.files import require_new, write_csv
from scanfit.io.scan import Source
from scanfit.io.writers import mask_path, output_names, write_mask
from scanfit.model.model import Model
from scanfit.progress import say, warn
from scanfit.workflows.load import as_model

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
    """
    model = as_model(run, device, precision)
    if out is None:
        return model.predict(inputs, *more)
    path, sources = Path(out), model.sources(inputs, *more)
    if model.target.kind == "mask":
        table = _write_masks(model, sources, path)
    else:
        _require_replaceable(path)
        write_csv(path, table := model.classify(sources))
    if table["unusual"].any():
        warn(f"These are unlike the training images:{listed(table['image'][table['unusual']], 10)}")
    say(f"Wrote {len(table)} predictions to {path}")
    return table


def _require_replaceable(path: Path) -> None:
    """Only an earlier output of `predict` is replaced."""
    if path.is_dir():
        raise ScanfitError(f"--out {path} is a folder. Name a CSV file, such as {path / 'p.csv'}.")
    if path.exists():
        with path.open("rb") as file:
            header = file.readline(100_000)
        if header and not (
            header.startswith(b"image,prediction,")
            and header.endswith(b",unusual\n")
            and b",digest," not in header
        ):
            raise ScanfitError(
                f"{path} exists and is not from `scanfit predict`. Choose another --out."
            )


def _write_masks(model: Model, sources: list[Source], folder: Path) -> "pd.DataFrame":
    import pandas as pd

    dims = model.preprocessing.dims
    paths = [
        mask_path(folder, n, s, dims) for n, s in zip(output_names(sources), sources, strict=True)
    ]
    require_new(paths)
    rows = []
    for index, (source, scan, mask, unusual) in enumerate(model.segment(sources)):
        write_mask(paths[index], mask, source, scan)
        rows.append({"image": source.name, "mask": str(paths[index]), "unusual": unusual})
    return pd.DataFrame(rows)
