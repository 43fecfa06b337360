"""The one pass that decodes every image into the cache, and notes what it finds."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from scanfit.clock import Clock
from scanfit.dataset.classes import class_target
from scanfit.dataset.patients import header_ids, patient_ids
from scanfit.dataset.structures import mask_target
from scanfit.dataset.target import Target
from scanfit.errors import ScanfitError, listed
from scanfit.io.annotations import read_annotations
from scanfit.io.findings import Finding
from scanfit.io.geometry import resize, resize_nearest
from scanfit.io.manifest import Case, Manifest
from scanfit.io.readers import read_image, stored_in
from scanfit.io.scan import Scan, Source
from scanfit.store import Item, Store, fingerprint, stamp

#: The shorter side to which 2D images are shrunk, unless the recipe has a size.
DEFAULT_LIMIT = 224
#: The shape of a thumbnail, by the number of dimensions.
THUMBNAIL = {2: (32, 32), 3: (12, 12, 12)}


@dataclass(frozen=True)
class Survey:
    """Each item holds the pixels, the thumbnail and, if there is one, the mask."""

    manifest: Manifest
    store: Store

    @property
    def cases(self) -> list[Case]:
        return self.manifest.cases

    def fact(self, name: str) -> list[Any]:
        return [facts.get(name) for facts in self.store.facts]

    @property
    def dims(self) -> int:
        return len(self.store.facts[0]["shape"])

    def scan(self, row: int) -> Scan:
        spacing = self.store.facts[row]["spacing"]
        return Scan(self.store.arrays[row][0], tuple(spacing) if spacing else None)

    def mask(self, row: int) -> np.ndarray:
        return self.store.arrays[row][2]

    @cached_property
    def thumbnails(self) -> np.ndarray:
        return np.stack([arrays[1] for arrays in self.store.arrays])

    @cached_property
    def patient_ids(self) -> list[str]:
        return patient_ids(self.cases, self.fact("ids"))

    @cached_property
    def patients(self) -> np.ndarray:
        """A number per patient, in order of appearance; an image without one counts as its own."""
        numbers: dict[object, int] = {}
        ids = enumerate(self.patient_ids)
        return np.array([numbers.setdefault(name or row, len(numbers)) for row, name in ids])

    @cached_property
    def record_numbers(self) -> np.ndarray:
        """A hash of each patient id that means the same person in other data too, else 0."""
        return np.array([int(t[1:], 16) if t[:1] == "#" else 0 for t in self.patient_ids], np.int64)

    def problems(self) -> dict[int, str]:
        """By row, why a case can't be used."""
        dims = [len(shape or ()) for shape in self.fact("shape")]
        usual = 3 if dims.count(3) > dims.count(2) else 2
        return {
            row: problem or f"{self.cases[row].image.name}: is {dims[row]}D, the others {usual}D"
            for row, problem in enumerate(self.fact("problem"))
            if dims[row] != usual
        }

    def require_sound(self) -> "Survey":
        if problems := self.problems():
            raise unusable(list(problems.values()))
        return self

    def sound_part(self) -> "Survey":
        rows = sorted(set(range(len(self.cases))) - set(self.problems()))
        manifest = replace(self.manifest, cases=[self.cases[row] for row in rows])
        return Survey(manifest, self.store.only(rows))

    def target(self, positive: tuple[str, ...] = ()) -> Target | None:
        if self.manifest.has_masks:
            return mask_target(self.manifest, self.mask_values())
        labelled = all(case.labels is not None for case in self.cases)
        return class_target(self.manifest, positive) if labelled else None

    def matched_to(self, target: Target) -> "Survey":
        """The survey whose masks have the values of a trained model's structures."""
        if self.manifest.has_masks and (unknown := self.mask_values() - set(target.values)):
            raise ScanfitError(
                f"The masks hold the values {sorted(unknown)}, but the model knows "
                f"{list(target.values)}. Use the same values as in training."
            )
        return self

    def findings(self) -> list[Finding]:
        """What reading the files had to decide."""
        return []

    def mask_values(self) -> set[int]:
        return {value for values in self.fact("values") for value in values}


def unusable(problems: list[str]) -> ScanfitError:
    return ScanfitError(f"Some files can't be used. Repair or remove them:{listed(problems)}")


def survey(manifest: Manifest, limit: int, clock: Clock) -> Survey:
    """`limit` is the shorter side to which larger 2D images are shrunk."""
    stamped = cache(stamp)

    def key(source: Source | None, split: str) -> object:
        if source is None or source.files:
            return source and (source.name, split, *map(stamped, stored_in(source)))
        return _digest(source)

    keys = [
        fingerprint(
            limit,
            key(case.image, case.split),
            [key(a.source, case.split) for a in case.annotations],
        )
        for case in manifest.cases
    ]
    store = Store(keys, lambda row: _decode(manifest.cases[row], limit), "reading", clock)
    return Survey(manifest, store)


def shrunk(scan: Scan, limit: int) -> Scan:
    """8-bit pictures become 16-bit, so that shrinking rounds every bit depth alike."""
    if len(scan.shape) == 3 or min(scan.shape) <= limit:
        return scan
    pixels = resize(scan.pixels, tuple(round(n * limit / min(scan.shape)) for n in scan.shape))
    if scan.pixels.dtype == np.uint8:
        pixels = (pixels * 257).round().astype(np.uint16)
    elif scan.pixels.dtype == np.uint16 and pixels.max() > 1024:
        pixels = pixels.round().astype(np.uint16)
    return replace(scan, pixels=pixels)


def thumbnail(scan: Scan) -> np.ndarray:
    """Grey, from 0 at its darkest to 1 at its brightest."""
    small = resize(scan.pixels, THUMBNAIL[len(scan.shape)]).mean(axis=0)
    return ((small - small.min()) / (np.ptp(small) or 1)).astype(np.float16)


def _decode(case: Case, limit: int) -> Item:
    try:
        scan = read_image(case.image)
        mask = read_annotations(case.annotations, scan).values if case.annotations else None
    except ScanfitError as error:
        return [], {"problem": str(error)}
    small = shrunk(scan, limit)
    low, high = float(scan.pixels.min()), float(scan.pixels.max())
    bits = (
        8 if scan.pixels.dtype == np.uint8 else 2 * math.ceil(math.log2(max(high - low, 256)) / 2)
    )
    facts = {
        "shape": scan.shape,
        "channels": len(scan.pixels),
        "spacing": scan.spacing,
        "bits": "float" if scan.pixels.dtype.kind == "f" else str(bits),
        "low": low,
        "modality": scan.modality,
        "view": scan.view,
        "ids": header_ids(scan),
        "digest": _digest(case.image),
    }
    arrays = [small.pixels, thumbnail(small)]
    if mask is not None:
        arrays.append(resize_nearest(mask, small.shape))
        facts["values"] = np.unique(mask[mask > 0]).tolist()
    return arrays, facts


def _digest(source: Source) -> str:
    """Of the content alone, so that it survives a move or a new name."""
    if source.array is not None:
        return hashlib.sha256(source.array.tobytes()).hexdigest()[:16]
    digests = sorted(hashlib.sha256(Path(file).read_bytes()).digest() for file in stored_in(source))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]
