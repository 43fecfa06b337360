"""Finding images of one thing: cropped, turned or mirrored copies, and near slices or frames.

A few pairs per image are proposed, each with a transform. A pair counts only if its fine detail
agrees, and agrees better than that of unrelated images in the same data.
"""

import hashlib
import itertools

import numpy as np

from scanfit.clock import Clock
from scanfit.dataset.candidates import Candidates, by_keypoints, coarse_rows, in_place
from scanfit.dataset.duplicates import components, first_equal, merged
from scanfit.dataset.keypoints import KEYPOINT, find_keypoints, sketches_of
from scanfit.dataset.registration import agreement, identities
from scanfit.dataset.survey import Survey
from scanfit.store import Item, Store, fingerprint

_SIDES = 24, 64
#: Up to this many images, each gets more keypoints and a wider search.
_FEW = 2000
_BATCH = 32
#: The agreement that a picture needs once it is turned or zoomed, and that a volume needs.
_PICTURES, _VOLUMES = 0.58, 0.8


def find_relatives(survey: Survey, remembered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cases' sketches, and a number for each case and then each of `remembered`.

    Relatives share their number. Sketches are images × projections × rows × columns.
    """
    keys, known = survey.store.keys, len(remembered)
    usual = np.median([max(shape) for shape in survey.fact("shape")])
    side = remembered.shape[-1] if known else int(np.clip(usual, *_SIDES))
    count = side**2 // (75 if len(keys) + known <= _FEW else 112)
    size = 2 * _BATCH if survey.dims == 2 else 1
    batches = [range(len(keys))[start : start + size] for start in range(0, len(keys), size)]

    def describe(batch: int) -> Item:
        sketches = np.stack([sketches_of(survey.scan(row).pixels, side) for row in batches[batch]])
        return [sketches, _keypoints(sketches, count).view(np.uint8)], {}

    names = [fingerprint("sketches", side, count, [keys[row] for row in rows]) for rows in batches]
    described = Store(names, describe, "sketching", Clock()).arrays
    sketches, points = map(np.concatenate, zip(*described, strict=True))

    def number(_: int) -> Item:
        # A sketch that is there twice would be its own best match, and hide its relatives.
        both = np.concatenate([sketches, remembered]) if known else sketches
        rows, inverse = np.unique(first_equal(both), return_inverse=True)
        own, others = rows[rows < len(keys)], both[rows[rows >= len(keys)]]
        found = [_keypoints(others[at : at + size], count) for at in range(0, len(others), size)]
        found.insert(0, points.view(KEYPOINT)[own])
        numbers = _numbers(both[rows], np.concatenate(found), len(own))
        # Drawings that are all alike chain into one set, which says nothing about any of them.
        sizes = [np.bincount(part, minlength=len(rows)) for part in np.split(numbers, [len(own)])]
        chained = (sizes[0] > max(10, 0.6 * len(own))) & (sizes[1] >= 0.6 * len(others))
        return [np.where(chained[numbers], len(rows) + rows, numbers)[inverse]], {}

    name = fingerprint("relatives", names, hashlib.sha256(remembered.tobytes()).hexdigest())
    return sketches, Store([name], number, "comparing", Clock()).arrays[0][0]


def _keypoints(sketches: np.ndarray, count: int) -> np.ndarray:
    points = find_keypoints(sketches.reshape(-1, *sketches.shape[2:]), count)
    return points.reshape(*sketches.shape[:2], -1)


def _numbers(sketches: np.ndarray, points: np.ndarray, own: int) -> np.ndarray:
    """The images after the first `own` are not compared with each other."""
    count, views = sketches.shape[:2]
    sketches, points = np.concatenate(sketches), np.concatenate(points)
    rows = coarse_rows(sketches)
    lower, upper = _thresholds(sketches, rows, volumes=views > 1)
    searches = (by_keypoints, points, upper, 8 if count <= _FEW else 3), (in_place, rows, lower, 2)
    numbers, failures = np.arange(count), min(count, 1000) // 3 + count // 20
    # Two near copies are each other's best match, so a set that is found is searched from again.
    for _ in range(3):
        before = numbers.max()
        for propose, described, needed, trees in searches:
            owners = merged(numbers, np.arange(count).clip(max=own)).repeat(views)
            ends, fits = _links(
                numbers, sketches, propose(described, owners, trees), needed, failures
            )
            # Chance gives a few weak links in any data. Slices and frames give many.
            if (fits <= upper).sum() <= max(1, len(np.unique(numbers[:own])) // 10):
                ends = ends[:, fits > upper]
            numbers = components(numbers.max() + 1, ends)[numbers]
        if before - numbers.max() <= own // 10:
            break
    return numbers


def _links(
    numbers: np.ndarray, sketches: np.ndarray, found: Candidates, needed: float, failures: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of `numbers` that agree, and how well. The search ends after many failures."""
    from scipy.cluster.hierarchy import DisjointSet

    ends = numbers[found.pairs // (len(sketches) // len(numbers))]
    sets, fits = DisjointSet(range(len(numbers))), np.zeros(len(ends))
    waiting = (at for at in np.argsort(-found.support) if not sets.connected(*ends[at].tolist()))
    while failures >= 0 and (batch := list(itertools.islice(waiting, _BATCH))):
        one, other = sketches[found.pairs[batch].T]
        fits[batch] = agreement(one, other, found.transforms[batch])
        for at in itertools.compress(batch, fits[batch] > needed):
            sets.merge(*ends[at].tolist())
        failures -= int((fits[batch] <= needed).sum())
    return ends[fits > needed].T, fits[fits > needed]


def _thresholds(sketches: np.ndarray, rows: np.ndarray, volumes: bool) -> tuple[float, float]:
    """The agreement needed by pictures that are alike as they lie, and by any others.

    Near slices agree less than copies do, and no more than two patients' knees may. So the first
    follows from how well pictures agree with a look-alike that is too far down their list to be a
    relative. The second rises where any two pictures agree, as drawings and tiny photographs do.
    """
    sample = np.random.default_rng(0).permutation(len(rows))[:128]
    chunks = np.array_split(rows, len(rows) // 4096 + 1)
    likeness = np.hstack([rows[sample].astype(np.float32) @ chunk.T for chunk in chunks])
    ranks = [min(len(rows) // 6, 100), len(rows) // 2]
    alike, unlike = (
        agreement(sketches[sample], sketches[others], identities(len(sample)))
        for others in np.argpartition(-likeness, ranks)[:, ranks].T
    )
    if volumes:  # a projection averages the texture away, and leaves what all patients share
        needed = float(np.clip(0.4 + np.quantile(alike, 0.9), _VOLUMES, 0.98))
        return needed, needed
    upper = np.clip(0.45 + np.median(unlike), _PICTURES, 0.93)
    lower = np.clip(4.8 * np.quantile(alike, 0.75), 0.3, upper)
    return float(lower), float(upper)
