"""What is to be predicted: the classes or structures, their order, and the positive class."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.io.manifest import Case, Manifest, natural

Kind = Literal["binary", "multiclass", "ordinal", "multilabel", "mask"]

MAX_CLASSES = 200
_HEALTHY = re.compile(
    r"(normal|no|not|none|0|neg|negative|healthy|control|false|absent|without|uninfected)\b"
    r"|non|no(?=tum|dr|can|les|dis|fra|pne|find)"
)
_NO_FINDING = {"no finding", "no findings", "no_finding"}
_GRADE = re.compile(r"((?:grade|kl|stage|level|score)?[ _-]?)(\d+)")


@dataclass(frozen=True)
class Target:
    """`groups` gives the data's labels behind each class, where `--positive` merged some.

    For masks, `values` are the user's mask values with the background first, and `structures`
    gives the values behind each class. Structures may overlap.
    """

    kind: Kind
    classes: tuple[str, ...]
    positive: int = 1
    groups: tuple[tuple[str, ...], ...] = ()
    values: tuple[int, ...] = ()
    structures: dict[str, tuple[int, ...]] = field(default_factory=dict)

    @property
    def outputs(self) -> int:
        return len(self.values or self.classes)

    def encode(self, cases: list[Case]) -> np.ndarray:
        """Cases × classes, true where the case belongs to the class."""
        groups = self.groups or [(name,) for name in self.classes]
        column = {label_key(name): index for index, group in enumerate(groups) for name in group}
        truth = np.zeros((len(cases), len(self.classes)), dtype=bool)
        for row, case in enumerate(cases):
            for label in case.labels or ():
                if (key := label_key(label)) in column:
                    truth[row, column[key]] = True
                elif key not in _NO_FINDING:
                    raise ScanfitError(
                        f"{case.image.name} is labelled `{label}`, but the model's classes are "
                        f"{', '.join(name for group in groups for name in group)}. Use those."
                    )
        if self.groups:
            truth[:, 1 - self.positive] = ~truth[:, self.positive]
        if self.kind != "multilabel" and (counts := truth.sum(axis=1) != 1).any():
            name = cases[counts.argmax()].image.name
            raise ScanfitError(f"{name} needs exactly one of {', '.join(self.classes)} as label.")
        return truth

    def mask_lookup(self) -> np.ndarray:
        """Indexed by a user's mask value, gives its output channel."""
        lookup = np.zeros(65536, dtype=np.uint8)
        lookup[list(self.values)] = range(len(self.values))
        return lookup

    def describe(self) -> str:
        if self.kind == "mask":
            return "segmentation of " + ", ".join(self.classes)
        if self.kind == "binary":
            return f"two classes; the positive one is `{self.classes[self.positive]}`"
        nouns = {"multiclass": "classes", "ordinal": "ordered grades", "multilabel": "labels"}
        several = ", any number of them per image" if self.kind == "multilabel" else ""
        return f"{len(self.classes)} {nouns[self.kind]}{several}"


def label_key(label: str) -> str:
    """One key for `Normal` and `normal `, and for `1` and `1.0`."""
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", " ".join(label.replace("\0", " ").split()).casefold())


def class_target(manifest: Manifest, positive: tuple[str, ...] = ()) -> Target:
    spellings = Counter(label for case in manifest.cases for label in case.labels or ())
    names: dict[str, str] = {}
    for spelling, _ in spellings.most_common():
        key = label_key(spelling)
        names.setdefault(key, key if key.lstrip("-").isdigit() else spelling.strip())
    several = manifest.kind == "multilabel" or any(
        len(case.labels or ()) > 1 for case in manifest.cases
    )
    found = [name for key, name in names.items() if not (several and key in _NO_FINDING)]
    classes = manifest.classes or tuple(sorted(found, key=natural))
    if len(names) < 2 and not several:
        raise ScanfitError(
            f"Every image is labelled `{found[0]}`. At least two classes are needed."
        )
    if len(classes) > MAX_CLASSES:
        raise ScanfitError(
            f"The data has {len(classes)} classes, and the limit is {MAX_CLASSES}. "
            "Check that the labels are classes, not ids or measurements."
        )
    if positive:
        return _two_sided(classes, positive, several)
    if several:
        return Target("multilabel", classes)
    if len(classes) == 2:
        return Target("binary", classes, positive=int(_health(classes[0]) >= _health(classes[1])))
    graded = manifest.kind == "ordinal" or (not manifest.kind and _are_grades(classes))
    return Target("ordinal" if graded else "multiclass", classes)


def _health(name: str) -> int:
    words = label_key(name).replace("_", " ")
    return 2 if _HEALTHY.match(words) else int(words.startswith("benign"))


def _are_grades(classes: tuple[str, ...]) -> bool:
    matches = [_GRADE.fullmatch(label_key(name)) for name in classes]
    numbers = [int(match[2]) for match in matches if match]
    return len(numbers) == len(classes) <= 7 and bool((np.diff(numbers) == 1).all())


def _two_sided(classes: tuple[str, ...], positive: tuple[str, ...], several: bool) -> Target:
    keys = [label_key(name) for name in classes]
    whole = label_key(",".join(positive))  # a class may have a comma in its name
    wanted = {whole} if whole in keys else set(map(label_key, positive))
    if not wanted <= set(keys) or (wanted == set(keys) and not several):
        raise ScanfitError(
            f"--positive {','.join(positive)} must name some but not all of the classes: "
            f"{', '.join(classes)}."
        )
    if len(classes) == 2 and not several:
        return Target("binary", classes, positive=keys.index(wanted.pop()))
    yes = tuple(name for name in classes if label_key(name) in wanted)
    no = tuple(name for name in classes if name not in yes)
    names = (f"not {'+'.join(yes)}" if several else "+".join(no), "+".join(yes))
    return Target("binary", names, groups=(no, yes))


def mask_target(manifest: Manifest, found: set[int]) -> Target:
    """`found` are the values that the masks hold."""
    values = sorted(found - {0})
    named = {value for group in manifest.structures.values() for value in group}
    if not values:
        raise ScanfitError("Every mask is empty, so there is nothing to learn. Check the masks.")
    if len(values) > MAX_CLASSES:
        raise ScanfitError(
            f"The masks hold {len(values)} different values, and the limit is {MAX_CLASSES}. "
            "Save them without smoothing or JPEG compression, one value per structure."
        )
    structures = manifest.structures | {str(v): (v,) for v in values if v not in named}
    everything = (0, *sorted({*values, *named} - {0}))
    return Target("mask", tuple(structures), values=everything, structures=structures)
