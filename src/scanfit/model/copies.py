"""Whether a sample is a training image again, as it is or mirrored.

It needs only the signatures that every run keeps of the images that it has seen.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from scanfit.dataset.duplicates import signatures
from scanfit.dataset.survey import thumbnail
from scanfit.io.scan import Scan

#: A sample is a copy if it comes nearer than this share of other patients' images do.
_SHARE = 0.99
#: Unrelated images reach the lower likeness by chance. The upper one is a copy's in any case.
_BOUNDS = 0.2, 0.8
#: The main ways are found in so many images, and each takes enough of them to be no single one's.
_FITTED, _IMAGES_PER_WAY = 800, 25
#: A picture that is there many times must not become one of those ways.
_REPEATED = _BOUNDS[1]
_AT_ONCE = 128


class CopyCheck:
    """The likeness is the correlation of fine detail, less the detail that many images share:
    their mean, and the few main ways in which they differ, such as where a camera's rim lies."""

    def __init__(self, seen: np.ndarray) -> None:
        some = seen[:: len(seen) // _FITTED + 1].astype(np.float32)
        unit = some - some.mean(axis=0)
        unit /= np.linalg.norm(unit, axis=1, keepdims=True).clip(min=1)
        some = some[~(np.tril(unit @ unit.T, -1) > _REPEATED).any(axis=1)]
        self.usual = some.sum(axis=0) / (len(some) + 1)
        some -= self.usual
        main = np.linalg.eigh(some @ some.T)[1][:, ::-1][:, : len(some) // _IMAGES_PER_WAY]
        self.shared = np.linalg.qr(some.T @ main)[0]
        self.seen = self._unit(seen)

    def nearest(
        self, images: Sequence[np.ndarray], groups: tuple[np.ndarray, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each prepared image, its highest likeness and the index of that seen image.

        With the `groups` of the images and of the seen ones, an image's own group is left out.
        """
        found = []
        for start in range(0, len(images), _AT_ONCE):
            small = np.stack([thumbnail(Scan(image)) for image in images[start : start + _AT_ONCE]])
            likeness = np.full((len(small), len(self.seen)), -1, np.float32)
            for steps in itertools.product((1, -1), repeat=small.ndim - 1):
                mirrored = small[:, *(slice(None, None, step) for step in steps)]
                likeness = np.maximum(likeness, self._unit(signatures(mirrored)) @ self.seen.T)
            if groups:
                likeness[groups[0][start : start + _AT_ONCE, None] == groups[1]] = -1
            found.append((likeness.max(axis=1), likeness.argmax(axis=1)))
        highest, places = map(np.concatenate, zip(*found, strict=True))
        return highest, places

    def _unit(self, rows: np.ndarray) -> np.ndarray:
        centred = rows - self.usual
        centred -= centred @ self.shared @ self.shared.T
        return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1)


def threshold_for(held_out: np.ndarray) -> float:
    """From the likeness of real images, each held out with its patient's other images.

    Values far beyond the bulk are those of repeated pictures, and must not raise it.
    """
    median, high, highest = np.quantile(held_out, [0.5, 0.9, _SHARE], method="higher")
    return float(np.clip(min(highest, median + 3 * (high - median)), *_BOUNDS))
