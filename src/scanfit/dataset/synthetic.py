"""Synthetic cases, and the real images that their generator learnt from.

Synthetic images are made to be passed on, so the record beside them holds no signature, only a hash
of 256 bits for each. It knows a picture again, but no picture can be made from it.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scanfit.dataset.survey import Survey
from scanfit.errors import ScanfitError
from scanfit.files import cache_folder, read_json, write_text
from scanfit.io.findings import Finding

_BYTES = 32
#: Hashes that differ in more bits are of signatures that `find_copies` would not call alike.
_MOST_BITS = 60
_AT_ONCE = 1024
_ABOUT = (
    "Hashes of a generator's real images, so that scanfit never tests on them. Whoever has one of "
    "those images can tell from this file that it was used. You may delete it before you share."
)


def no_hashes() -> np.ndarray:
    return np.zeros((0, _BYTES), np.uint8)


def hashes(signatures: np.ndarray) -> np.ndarray:
    """On which side of fixed random planes each lies. Similar signatures share most bits."""
    bits = hashlib.shake_256(b"scanfit").digest(_BYTES * signatures.shape[1])
    planes = _signs(np.frombuffer(bits, np.uint8).reshape(-1, _BYTES))
    parts = np.array_split(signatures, len(signatures) // _AT_ONCE + 1)
    return np.concatenate([np.packbits(part @ planes > 0, axis=1) for part in parts])


def _signs(packed: np.ndarray) -> np.ndarray:
    return np.unpackbits(packed, axis=1).astype(np.float32) * 2 - 1


def record_name(generator: str) -> str:
    return f".scanfit-generator-{generator}"


def _cached(name: str) -> Path:
    """Files that are copied elsewhere lose the record beside them."""
    return cache_folder() / "generators" / name


def write_record(paths: list[Path], seen: np.ndarray, set_aside: np.ndarray) -> None:
    """`seen` and `set_aside` are hashes."""
    parts = {"seen": seen, "set_aside": set_aside}
    hexadecimal = {name: np.unique(rows, axis=0).tobytes().hex() for name, rows in parts.items()}
    for path in (*paths, _cached(paths[0].name)):
        write_text(path, json.dumps({"about": _ABOUT} | hexadecimal))


@dataclass(frozen=True)
class Synthetic:
    """Which cases are `made`, and the hashes of what their generators have `seen` and `set_aside`.

    `unknown` counts the generators whose record is missing.
    """

    made: np.ndarray
    seen: np.ndarray
    set_aside: np.ndarray
    unknown: int

    @classmethod
    def of(cls, survey: Survey, inherited: np.ndarray) -> "Synthetic":
        """`inherited` are the hashes that the starting weights bring."""
        names, places = survey.fact("generator"), dict[str, set[Path]]()
        for name, case in zip(names, survey.cases, strict=True):
            if name:
                places.setdefault(record_name(name), set()).add(Path(case.image.files[0]).parent)
        records = []
        for name, folders in places.items():
            paths = *(folder / name for folder in sorted(folders)), _cached(name)
            records += [_read(path) for path in paths if path.is_file()][:1]
        seen = np.concatenate([inherited, *(record[0] for record in records)])
        set_aside = np.concatenate([no_hashes(), *(record[1] for record in records)])
        return cls(np.array(list(map(bool, names))), seen, set_aside, len(places) - len(records))

    @property
    def train_only(self) -> np.ndarray:
        """Without any real image, synthetic ones have to fill all splits."""
        return self.made & ~self.made.all()

    def known(self, signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which cases a generator has seen, and which it set aside for testing."""
        if not len(self.seen):
            return np.zeros(len(signatures), bool), np.zeros(len(signatures), bool)
        seen, set_aside = (_fewest_bits(hashes(signatures), h) for h in (self.seen, self.set_aside))
        near = (np.minimum(seen, set_aside) <= _MOST_BITS) & ~self.made
        return near & (seen <= set_aside), near & (seen > set_aside)

    def findings(self) -> list[Finding]:
        if self.made.all():
            text = "All images are synthetic, so no figure here says how a model does on patients."
        elif self.made.any():
            text = f"{self.made.sum()} images are synthetic, and are only ever trained on."
            text += bool(self.unknown) * (
                " Nothing says which images their generator learnt from. If yours are among them, "
                "the test figures are too good: run `scanfit generate` again, which notes them."
            )
        return [Finding("synthetic", text)] if self.made.any() else []


def _read(path: Path) -> list[np.ndarray]:
    try:
        parts = (bytes.fromhex(read_json(path)[name]) for name in ("seen", "set_aside"))
        return [np.frombuffer(part, np.uint8).reshape(-1, _BYTES) for part in parts]
    except (ValueError, KeyError, TypeError) as error:
        raise ScanfitError(
            f"{path} is damaged. Delete it, and generate the images again."
        ) from error


def _fewest_bits(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """In which each hash differs from any of the others."""
    signs, parts = _signs(others).T, np.array_split(own, len(own) // _AT_ONCE + 1)
    agree = [(_signs(part) @ signs).max(axis=1, initial=0) for part in parts]
    return (8 * _BYTES - np.concatenate(agree)) / 2
