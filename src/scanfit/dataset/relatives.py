"""Finding images of one thing: cropped, turned or mirrored copies, and near slices or frames.

A few pairs per image are proposed, each with a transform. A pair counts only if its fine detail
agrees, and agrees better than that of unrelated images in the same data.
"""

import hashlib
import itertools

import numpy as np

from scanfit.clock import Clock
from scanfit.dataset.candidates import Candidates, by_keypoints, coarse_rows, in_place
from scanfit.dataset.duplicates import first_equal, merged
from scanfit.dataset.keypoints import KEYPOINT, find_keypoints, sketches_of
from scanfit.dataset.registration import agreement, identities
from scanfit.dataset.survey import Survey
from scanfit.store import Item, Store, fingerprint

_SIDES = 24, 64
#: Up to this many images, each gets more keypoints and a wider search.
_FEW = 2000
_BATCH = 32
#: The agreement that a picture needs once it is turned or zoomed, and that a volume needs.
_PICTURES, _VOLUMES = 0.58, 0.75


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
    rows, trees = coarse_rows(sketches), 8 if count <= _FEW else 3
    lower, upper = _thresholds(sketches, rows) if views == 1 else (_VOLUMES, _VOLUMES)
    numbers, failures = np.arange(count), min(count, 1000) // 2 + count // 10
    # Two near copies are each other's best match, so a set that is found is searched from again.
    for _ in range(3):
        before = numbers.max()
        owners = merged(numbers, np.arange(count).clip(max=own)).repeat(views)
        numbers = _joined(numbers, sketches, by_keypoints(points, owners, trees), upper, failures)
        owners = merged(numbers, np.arange(count).clip(max=own)).repeat(views)
        numbers = _joined(numbers, sketches, in_place(rows, owners, 2), lower, failures // 2)
        if before - numbers.max() <= own // 10:
            break
    return numbers


def _joined(
    numbers: np.ndarray, sketches: np.ndarray, found: Candidates, needed: float, failures: int
) -> np.ndarray:
    """`numbers` after trying the candidates, best first, until that many have failed."""
    from scipy.cluster.hierarchy import DisjointSet

    ends = numbers[found.pairs // (len(sketches) // len(numbers))].tolist()
    sets = DisjointSet(range(len(numbers)))
    waiting = (at for at in np.argsort(-found.support).tolist() if not sets.connected(*ends[at]))
    while failures >= 0 and (batch := list(itertools.islice(waiting, _BATCH))):
        one, other = sketches[found.pairs[batch].T]
        passed = agreement(one, other, found.transforms[batch]) > needed
        for at in itertools.compress(batch, passed):
            sets.merge(*ends[at])
        failures -= int((~passed).sum())
    return np.unique([sets[number] for number in numbers.tolist()], return_inverse=True)[1]


def _thresholds(sketches: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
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
    upper = np.clip(0.45 + np.median(unlike), _PICTURES, 0.93)
    lower = np.clip(4.8 * np.quantile(alike, 0.75), 0.3, upper)
    return float(lower), float(upper)
