"""What the data holds, before any image is decoded."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from scanfit.io.scan import Source

_SPLITS = {
    "train": ("train", "training", "tr"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "ts"),
}


@dataclass(slots=True)
class Case:
    """`labels` is None without labels, and empty for a multi-label case with no finding."""

    image: Source
    labels: tuple[str, ...] | None = None
    mask: Source | None = None
    patient: str = ""
    site: str = ""
    split: str = ""
    columns: dict[str, str] = field(default_factory=dict)


@dataclass
class Manifest:
    """The cases, and what their layout says about them.

    `classes` is a known set's own order, and `kind` its own task. `structures` gives each named
    structure's mask values; they may overlap. `modalities` has one entry per channel.
    """

    cases: list[Case]
    classes: tuple[str, ...] = ()
    kind: str = ""
    structures: dict[str, tuple[int, ...]] = field(default_factory=dict)
    modalities: tuple[str, ...] = ()
    medmnist: str = ""

    @property
    def has_masks(self) -> bool:
        return self.cases[0].mask is not None


class LabelColumn(NamedTuple):
    """The column that the user named, and the one that a run was trained on."""

    named: str | None = None
    usual: str | None = None


def split_named(name: str) -> str:
    """`train`, `val` or `test` for any usual spelling, else nothing."""
    word = re.sub(r"[ _-]?(set|data|images)$", "", name.strip().lower())
    return next((split for split, words in _SPLITS.items() if word in words), "")


def natural(text: str) -> list[tuple[float, str]]:
    """A sort key that puts 2 before 10."""
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return [(float(text), "")]
    pairs = re.findall(r"(\d+)|(\D+)", text.casefold())
    return [(float(digits) if digits else float("inf"), word) for digits, word in pairs]
