"""An image or an annotation that was found in a folder, before it belongs to a case."""

from dataclasses import dataclass
from functools import cached_property

from scanfit.io.annotations.labelmap import Annotation
from scanfit.io.layouts.words import is_sequence, tokens
from scanfit.io.readers import PICTURES
from scanfit.io.scan import Source


@dataclass(frozen=True, slots=True)
class Header:
    """What recognising needs of a DICOM header. An annotation `refers_to` some UIDs."""

    modality: str = ""
    patient: str = ""
    study: str = ""
    series: str = ""
    instance: str = ""
    frame: str = ""
    refers_to: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Entry:
    """`folders` lead from DATA to the file. A series that is alone in its folder has no `stem`.

    A series keeps its `slices` as entries of their own, for labels and masks that go by slice.
    """

    source: Source
    folders: tuple[str, ...]
    stem: str
    suffix: str = ""
    header: Header | None = None
    slices: tuple["Entry", ...] = ()
    annotation: Annotation | None = None

    @property
    def parts(self) -> tuple[str, ...]:
        return *self.folders, self.stem

    @property
    def paths(self) -> list[str]:
        """Of its files, relative to DATA."""
        return ["/".join(each.parts) + each.suffix for each in self.slices or [self]]

    @property
    def is_picture(self) -> bool:
        return self.suffix.lower().endswith(PICTURES)

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        return tuple(each for part in self.parts for each in tokens(part))

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(each for each in self.tokens if not each.isdigit())

    @property
    def sequence(self) -> str:
        """The words of its path that name a modality or an MRI sequence."""
        return " ".join(sorted(filter(is_sequence, self.words)))
