"""The classes that labels make, their order, and the positive one."""

import re
from collections import Counter
from difflib import SequenceMatcher
from unicodedata import normalize

import numpy as np

from scanfit.dataset.target import MAX_CLASSES, Target
from scanfit.errors import ScanfitError
from scanfit.io.findings import Finding
from scanfit.io.layouts.choices import pasted
from scanfit.io.manifest import NO_FINDING, Manifest, label_key, natural

_HEALTHY = (
    r"normal|no|not|none|0|neg|negative|healthy|control|controls|false|absent|without|uninfected"
    r"|gesund|sano|sain"
)
#: After these, `no` and `non` can be read as what they seem. They can't in `nodule` or `nonunion`.
_DISEASES = (
    r"tumou?r|cancer|carcinoma|malignan|melanoma|metasta|lesion|disease|finding|fracture|pneumo"
    r"|covid|tb\b|tuberculo|dr\b|retinopathy|glaucoma|dement|stroke|bleed|ha?emorrhag|polyp|infect"
    r"|referable|patholog|nodule|mass"
)
#: From the surest sign of a negative class to the weakest.
_NEGATIVE = (
    re.compile(rf"(?:{_HEALTHY})$"),
    re.compile(rf"(?:{_HEALTHY})\b|non? ?(?:{_DISEASES})|.*\b(?:negative|neg|free)$"),
    re.compile(r"benign|(?:cn|hc|nc|ctrl|intact)$"),
)
_GRADE = re.compile(r"((?:grade|kl|stage|level|score)?[ _-]?)(\d+)")


def class_target(manifest: Manifest, positive: tuple[str, ...] = ()) -> Target:
    spellings = Counter(label for case in manifest.cases for label in case.labels or ())
    names: dict[str, str] = {}
    for spelling, _ in spellings.most_common():
        key = label_key(spelling)
        names.setdefault(
            key, key if key.lstrip("-").isdigit() else normalize("NFC", spelling.strip())
        )
    several = manifest.is_multilabel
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
    return max((3 - at for at, sign in enumerate(_NEGATIVE) if sign.match(words)), default=0)


def positive_advice(target: Target) -> str:
    """How to choose the other one of two classes."""
    if target.groups:
        return ""
    untold = _health(target.classes[0]) == _health(target.classes[1])
    option = pasted(["--positive", target.classes[1 - target.positive]])
    return f" ({'the names do not tell; ' * untold}{option} takes the other)"


def class_findings(target: Target, truth: np.ndarray) -> list[Finding]:
    """A rare class whose name is nearly that of a common one."""
    counts = dict(zip(target.classes, truth.sum(axis=0).tolist(), strict=False))
    pairs = [
        f"`{rare}` ({counts[rare]}) beside `{common}` ({counts[common]})"
        for rare in counts
        for common in counts
        if 0 < 10 * counts[rare] <= counts[common]
        and not re.search(r"\d", rare)
        and SequenceMatcher(None, label_key(rare), label_key(common)).ratio() > 0.84
    ]
    text = f"These labels may be misspelt, and count as classes of their own: {', '.join(pairs)}."
    return [Finding("misspelt label", text)] if pairs else []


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
