"""`scanfit generate`."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

from scanfit.dataset.synthetic import hashes, record_name, write_record
from scanfit.device import out_of_memory_explained, pick_device
from scanfit.errors import ScanfitError
from scanfit.files import Outputs, read_csv, remove_temporaries, write_csv
from scanfit.io.layouts.inventory import is_image
from scanfit.io.manifest import split_named
from scanfit.io.synthetic import is_picture, write_synthetic
from scanfit.model.folder import StoredRun
from scanfit.model.generator import Generator, Sampling
from scanfit.pipeline.preprocessing import Preprocessing
from scanfit.progress import bar, say
from scanfit.recipe.options import checked
from scanfit.store import fingerprint

#: A name that every file system takes as that of a plain folder.
_FOLDER = re.compile(r"(?!(?i:con|prn|aux|nul|com\d|lpt\d)$)[^\W_](?:[\w ,+()-]{0,60}[\w+)])?")


@out_of_memory_explained()
def generate(
    run: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    count: int = 100,
    class_: str | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
) -> pd.DataFrame:
    """Writes `count` synthetic images into `out`, in a folder per class, or all of `class_`.

    Copies of training images are withheld and drawn again. The result has each `image`, its
    `label`, and how many copies were `withheld` before it.
    """
    if not (str(count).isdecimal() and int(count) > 0):
        raise ScanfitError(f"--count is {count!r}, but must be a whole number from 1.")
    stored, folder, seed = StoredRun(Path(run)), Path(out), checked("seed", seed)
    chosen = pick_device(checked("device", device), checked("precision", precision))
    generator, name = Generator.of(stored, chosen), fingerprint(stored.record.checksums)[:12]
    sampling, steps = generator.sampling, generator.steps
    truth = sampling.labels(int(count), None if class_ is None else str(class_), seed)
    labels = ["|".join(np.array(sampling.classes)[has]) for has in truth]
    labels = [label or "No Finding" * sampling.several for label in labels]

    in_png = is_picture(steps.dims, steps.channels, steps.intensity != "standard")
    suffix = ".png" if in_png else ".nii.gz"
    folders = labels if _has_folders(sampling) else ["images"] * len(labels)
    files = [
        f"{within}/synthetic-{fingerprint(name, seed, at, label)[:12]}{suffix}"
        for at, (within, label) in enumerate(zip(folders, labels, strict=True))
    ]
    paths, table = (
        [folder / file for file in files],
        pd.DataFrame({"image": files, "label": labels}),
    )
    listing, memory = folder / "labels.csv", stored.memory()
    records = [folder / within / record_name(name) for within in dict.fromkeys(folders)]
    withheld: list[int] = []
    with Outputs(folder, "scanfit generate") as outputs, bar("generating") as show:
        # One folder alone is no class, so a table names it. It lists those of earlier calls too.
        lists = bool(sampling.classes) and (len(records) == 1 or outputs.wrote(listing))
        others = (path for path in folder.rglob("[!.]*") if not outputs.lists(path))
        if lists and any(is_image(str(path)) for path in others):
            raise ScanfitError(
                f"{folder} holds other images, which a labels.csv of the samples would hide from "
                "`train`. Choose another --out."
            )
        outputs.require_free([*paths, *records, *[listing] * lists])
        for path, (image, before) in zip(paths, generator.originals(truth, seed), strict=True):
            if not withheld:
                seen = np.concatenate([hashes(memory.seen), memory.generated_from])
                write_record(records, seen, hashes(memory.set_aside))
            write_synthetic(path, _in_own_units(image, steps), sampling.spacing, name)
            withheld.append(before)
            show(len(withheld) / len(paths))
        if lists:
            write_csv(listing, _with_earlier(table, listing, outputs))
    remove_temporaries(paths)
    say(f"Wrote {len(paths)} synthetic images to {folder}, and withheld {sum(withheld)} as copies")
    return table.assign(image=list(map(str, paths)), withheld=withheld)


def _with_earlier(table: pd.DataFrame, listing: Path, outputs: Outputs) -> pd.DataFrame:
    folder, files = listing.parent, sorted(listing.parent.glob("*/synthetic-*"))
    labels = {
        file.relative_to(folder).as_posix(): file.parent.name
        for file in files
        if outputs.wrote(file)
    }
    for known in (read_csv(listing) if outputs.wrote(listing) else table, table):
        labels |= {name: label for name, label in known.to_numpy() if name in labels}
    return pd.DataFrame({"image": labels.keys(), "label": labels.values()})


def _has_folders(sampling: Sampling) -> bool:
    """Whether folders can say the labels. Otherwise a table does."""
    plain = all(_FOLDER.fullmatch(name) and not split_named(name) for name in sampling.classes)
    return bool(sampling.classes) and plain and not sampling.several


def _in_own_units(image: np.ndarray, steps: Preprocessing) -> np.ndarray:
    """CT gets its Hounsfield units back. Other scans have no scale that they share."""
    if steps.intensity != "standard":
        return image
    ranges = (window or (0.0, 1.0) for window in steps.windows)
    parts = zip(image.astype(np.float32), ranges, strict=True)
    return np.stack([low + values * (high - low) for values, (low, high) in parts])
