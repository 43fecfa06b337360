"""The classes that labels make, their order, and the positive one."""

import re
from collections import Counter

import numpy as np

from scanfit.dataset.target import MAX_CLASSES, NO_FINDING, Target
from scanfit.errors import ScanfitError
from scanfit.io.manifest import Manifest, label_key, natural

_HEALTHY = re.compile(
    r"(normal|no|not|none|0|neg|negative|healthy|control|false|absent|without|uninfected)\b"
    r"|non|no(?=tum|dr|can|les|dis|fra|pne|find)"
)
_GRADE = re.compile(r"((?:grade|kl|stage|level|score)?[ _-]?)(\d+)")


def class_target(manifest: Manifest, positive: tuple[str, ...] = ()) -> Target:
    spellings = Counter(label for case in manifest.cases for label in case.labels or ())
    names: dict[str, str] = {}
    for spelling, _ in spellings.most_common():
        key = label_key(spelling)
        names.setdefault(key, key if key.lstrip("-").isdigit() else spelling.strip())
    several = manifest.kind == "multilabel" or any(
        len(case.labels or ()) > 1 for case in manifest.cases
    )
    found = [name for key, name in names.items() if not (several and key in NO_FINDING)]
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
