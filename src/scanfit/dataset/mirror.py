"""The names of the axes along which images are mirrored."""

import re

from scanfit.errors import ScanfitError

#: The array axis for x, y and z, by the number of dimensions. x runs from side to side.
AXES = {2: {"x": 1, "y": 0}, 3: {"x": 0, "y": 1, "z": 2}}


def named_axes(text: str, dims: int) -> tuple[int, ...]:
    """`x,y`, `xy`, `0,1` or `none`."""
    letters = "" if text.lower() == "none" else re.sub(r"[, ]", "", text.lower())
    known = AXES[dims] | {str(axis): axis for axis in range(dims)}
    if not set(letters) <= set(known):
        raise ScanfitError(f"--mirror {text}: give none, or any of {', '.join(AXES[dims])}.")
    return tuple(sorted({known[letter] for letter in letters}))
