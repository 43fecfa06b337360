"""The structures that the masks of all cases hold together."""

from scanfit.dataset.target import MAX_CLASSES, Target
from scanfit.errors import ScanfitError
from scanfit.io.manifest import Manifest


def mask_target(manifest: Manifest, found: set[int]) -> Target:
    """`found` are the values that the masks hold."""
    values = sorted(found - {0})
    named = {value for group in manifest.cases[0].declared.values() for value in group}
    if not values:
        raise ScanfitError("Every mask is empty, so there is nothing to learn. Check the masks.")
    if len(values) > MAX_CLASSES:
        raise ScanfitError(
            f"The masks hold {len(values)} different values, and the limit is {MAX_CLASSES}. "
            "Save them without smoothing or JPEG compression, one value per structure."
        )
    structures = manifest.cases[0].declared | {str(v): (v,) for v in values if v not in named}
    everything = (0, *sorted({*values, *named} - {0}))
    return Target("mask", tuple(structures), values=everything, structures=structures)
