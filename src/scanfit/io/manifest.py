"""What the data holds, before any image is decoded."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from scanfit.io.annotations.labelmap import Annotation
from scanfit.io.scan import Source

_SPLITS = {
    "train": ("train", "training", "tr"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "ts"),
}


@dataclass(slots=True)
class Case:
    """`labels` is None without labels, and empty for a multi-label case with no finding.

    `unknown` are the findings that the case neither has nor lacks. `declared` gives the mask values
    of each structure that its site names; they may overlap, and `ignore` is nnU-Net's label of that
    name. Cases with one `fold` came in one fold folder, and stay together.
    """

    image: Source
    labels: tuple[str, ...] | None = None
    unknown: tuple[str, ...] = ()
    annotations: tuple[Annotation, ...] = ()
    declared: dict[str, tuple[int, ...]] = field(default_factory=dict)
    patient: str = ""
    site: str = ""
    split: str = ""
    fold: str = ""
    columns: dict[str, str] = field(default_factory=dict)


@dataclass
class Manifest:
    """The cases, and what their layout says about them.

    `classes` is a known set's own order, and `kind` its own task. `modalities` has one entry per
    channel.
    """

    cases: list[Case]
    classes: tuple[str, ...] = ()
    kind: str = ""
    modalities: tuple[str, ...] = ()
    medmnist: str = ""

    @property
    def has_masks(self) -> bool:
        return bool(self.cases[0].annotations)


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


def label_key(label: str) -> str:
    """One key for `Normal` and `normal `, and for `1` and `1.0`."""
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", " ".join(label.replace("\0", " ").split()).casefold())
