"""The folder that `predict` writes: a mask for each input, and their measurements."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from scanfit.charts import COLOURS
from scanfit.errors import ScanfitError
from scanfit.files import Outputs
from scanfit.io.segments import Structure, write_itksnap_labels
from scanfit.io.writers import is_dicom, mask_path, write_mask
from scanfit.pipeline.per_input import output_paths
from scanfit.progress import say
from scanfit.tasks.segment.masks import masks_of
from scanfit.tasks.segment.measurements import (
    MEASUREMENTS,
    measure,
    measure_file,
    write_measurements,
)

if TYPE_CHECKING:
    import pandas as pd

    from scanfit.dataset.target import Target
    from scanfit.io.scan import Source
    from scanfit.model.model import Model
    from scanfit.pipeline.stream import Failures

ITKSNAP_LABELS = "itksnap-labels.txt"


def write_masks(
    model: Model, sources: list[Source], folder: Path, failures: Failures, format: str = "same"
) -> pd.DataFrame:
    """A mask that was corrected since an earlier call stays, and is measured as it is now."""
    import pandas as pd

    def path_of(name: Path, source: Source) -> Path:
        return mask_path(folder, name, source, model.preprocessing.dims, format)

    rows, sizes, target = [], [], model.target
    structures = structures_of(target)
    with Outputs(folder, "scanfit predict") as outputs:
        outputs.require_free([folder / MEASUREMENTS])
        paths = output_paths(sources, path_of, outputs, failures)
        for source in [s for s in paths if format == "dicom-seg" and not is_dicom(s)]:
            failures.add(source.name, "is not DICOM, as dicom-seg needs; use --format slicer")
            del paths[source]
        for source, scan, mask, unusual in masks_of(model, list(paths), failures):
            try:
                if not outputs.is_users(path := paths[source]):
                    write_mask(path, mask, source, scan, target.colours, structures)
                    found = measure(mask, scan, target)
                elif outputs.wrote(path):
                    found = measure_file(path, scan, target)
                else:
                    raise ScanfitError("another program has just made its output file")
            except ScanfitError as error:
                failures.add(source.name, error)
                continue
            rows.append({"image": source.name, "mask": str(path), "unusual": unusual})
            file = path.relative_to(folder).as_posix()
            sizes += [{"image": source.name} | size | {"mask": file} for size in found]
        if sizes:
            write_measurements(outputs, sizes)
        any_nifti = any(size["mask"].lower().endswith((".nii", ".nii.gz")) for size in sizes)
        if any_nifti and not outputs.is_users(folder / ITKSNAP_LABELS):
            write_itksnap_labels(folder / ITKSNAP_LABELS, structures)
    if count := len({size["image"] for size in sizes if size["unit"] == "px"}):
        say(
            f"{count} of {len(rows)} images have no spacing, and are measured in pixels. For "
            "millimetres, give a table with the columns `image` and `spacing`."
        )
    return pd.DataFrame(rows, columns=["image", "mask", "unusual"])


def structures_of(target: Target) -> list[Structure]:
    """In the colours that they were learnt from, or else in those of the report."""
    found = []
    for at, (name, values) in enumerate(target.structures.items()):
        learnt = target.colours.get(values[0]) if len(values) == 1 else None
        found.append(Structure(name, values, learnt or _colour(at)))
    return found


def _colour(number: int) -> str:
    """Beyond the report's colours, hues that lie a golden angle apart."""
    from PIL import ImageColor

    if number < len(COLOURS):
        return COLOURS[number]
    return "#" + bytes(ImageColor.getrgb(f"hsv({number * 137.5 % 360},70%,90%)")).hex()
