"""What the data holds, before any image is decoded."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from unicodedata import normalize

from scanfit.errors import ScanfitError
from scanfit.io.annotations.labelmap import Annotation
from scanfit.io.drafts import Suggestion
from scanfit.io.findings import Finding
from scanfit.io.scan import Source

NO_FINDING = {"no finding", "no findings"}
_SPELLINGS = {
    "train": "train training tr entrainement entraînement apprentissage entrenamiento treino "
    "treinamento addestramento 训练 训练集",
    "val": "val valid validation va dev tuning validierung validacion validación validacao "
    "validação validazione 验证 验证集",
    "test": "test testing ts holdout heldout prüfung prueba pruebas teste 测试 测试集",
}
_SPLITS = {word: split for split, words in _SPELLINGS.items() for word in words.split()}


@dataclass(slots=True)
class Case:
    """`labels` is None without labels, and empty for a multi-label case with no finding.

    `unknown` are the findings that the case neither has nor lacks. `declared` gives the mask values
    of each structure that its site names; they may overlap, and `ignore` is nnU-Net's label of that
    name. Cases with one `fold` came in one fold folder, and stay together. `row` is where a
    spreadsheet shows the case in its table, or 0.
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
    patient_is_folder: bool = False
    columns: dict[str, str] = field(default_factory=dict)
    suggestion: Suggestion | None = None
    row: int = field(default=0, compare=False)


@dataclass
class Manifest:
    """The cases, and what their layout says about them.

    `classes` is a known set's own order, and `kind` its own task. `finding` is the title of a label
    column of 0 and 1. `modalities` and `channels` have one entry per channel: what dataset.json
    calls it, and the word that tells its files. `no_labels` says why there are none.
    `unanswered` are the images that were left out only because they have no mask or class.
    """

    cases: list[Case]
    classes: tuple[str, ...] = ()
    kind: str = ""
    modalities: tuple[str, ...] = ()
    medmnist: str = ""
    finding: str = ""
    channels: tuple[str, ...] = ()
    findings: list[Finding] = field(default_factory=list)
    has_patient_column: bool = False
    no_labels: str = ""
    unanswered: list[Case] = field(default_factory=list)

    def require_labels(self) -> "Manifest":
        if self.no_labels:
            raise ScanfitError(self.no_labels)
        return self

    @property
    def is_multilabel(self) -> bool:
        return self.kind == "multilabel" or any(len(case.labels or ()) > 1 for case in self.cases)

    @property
    def has_masks(self) -> bool:
        return bool(self.cases[0].annotations)


@lru_cache(maxsize=4096)
def split_named(name: str) -> str:
    """`train`, `val` or `test` for any usual spelling, else nothing."""
    word = re.sub(r"[ _-]", "", label_key(name))
    return _SPLITS.get(re.sub(r"(set|data|daten|images)$", "", word), "")


def natural(text: str) -> list[tuple[float, str]]:
    """A sort key that puts 2 before 10."""
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return [(float(text), "")]
    pairs = re.findall(r"(\d+)|(\D+)", text.casefold())
    return [(float(digits) if digits else float("inf"), word) for digits, word in pairs]


@lru_cache(maxsize=4096)
def label_key(label: str) -> str:
    """One key for `Normal`, `normal ` and `normal.`, for `1` and `1.0`, for `a_b` and `a b`, and
    for an accent however it is stored."""
    text = re.sub(r"[\0\u200b-\u200d\ufeff]", " ", normalize("NFKC", label).casefold())
    text = text.replace("\u2212", "-")
    text = re.sub(r"(?<=[^\W\d])[_-](?=[^\W\d])", " ", " ".join(text.split()))
    return re.sub(r"^(-?\d+)[.,]0*(e\+?0+)?$", r"\1", text.rstrip(".,;:! ") or text)
