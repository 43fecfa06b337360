"""What there is to learn in a folder: its masks, a table's labels, or its folders' names."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from scanfit.errors import ScanfitError
from scanfit.io.layouts.choices import Ambiguous, Choices
from scanfit.io.layouts.columns import Columns, ask_for_label, settle_label
from scanfit.io.layouts.folders import Folders
from scanfit.io.layouts.sheets import Sheet
from scanfit.io.layouts.tables import Tables
from scanfit.io.manifest import label_key

#: Where the answers come from. Empty where there are none.
Answers = Literal["masks", "table", "folders", ""]

_CLASSIFY, _SEGMENT = ["--task", "classify"], ["--task", "segment"]


@dataclass(frozen=True)
class Offer:
    """All that a folder offers. A `described` one has a dataset.json, which is for masks."""

    root: Path
    has_masks: bool
    described: bool
    tables: Tables
    folders: Folders

    @property
    def has_class_folders(self) -> bool:
        return len(self.folders.classes) > 1 and not self.folders.doubtful

    def answers(self, choices: Choices) -> Answers:
        """Stops where the options leave two sensible readings."""
        if not choices.labelled:
            by_folders = self.has_class_folders and not self.tables.each
            return "masks" if self.has_masks else "folders" if by_folders else ""
        task = choices.task or ("segment" if choices.masks else None)
        task = task or ("classify" if choices.label or choices.positive else None)
        if task == "segment" and not self.has_masks:
            raise ScanfitError(
                f"{self.root} holds no masks that scanfit can pair with its images. "
                "Name them with --masks."
            )
        if self.has_masks and task in (None, "segment"):
            if not task and not self.described:
                self._require_no_classes()
            return "masks"
        if choices.label and not self.tables.have_labels:
            raise self._no_such_column(choices.label)
        optional = choices.task == "generate" and self.folders.doubtful  # they may be patients
        return self._of_classes(asked=choices.wants_labels and not optional)

    def _require_no_classes(self) -> None:
        classes = self.folders.classes
        if any("label" in columns.roles for _, columns in self.tables.each):
            doubt = "its table has labels"
        elif self.has_class_folders and classes.total() >= 3 * len(classes):
            doubt = f"its folders may be classes ({_some(classes)})"
        else:
            return
        readings = {"learn the masks": _SEGMENT, "learn the classes": _CLASSIFY}
        raise Ambiguous(f"{self.root} holds masks, and {doubt}.", readings)

    def _no_such_column(self, label: str) -> ScanfitError:
        if titles := [title for sheet, _ in self.tables.each for title in sheet.header if title]:
            return ScanfitError(f"No table has a column `{label}`. There are {', '.join(titles)}.")
        return ScanfitError(
            f"--label names a table's column, but {self.root} has no table of its images. "
            "To pick some of its classes, use --positive."
        )

    def _of_classes(self, asked: bool) -> Answers:
        """A column that is named as the label comes first. Any other competes with the folders."""
        tables, classes = self.tables, self.folders.classes
        if any("label" in columns.roles or columns.chosen for _, columns in tables.each):
            return "table"
        keys = set(map(label_key, classes))
        for sheet, columns in tables.each:
            if not self.has_class_folders:
                settle_label(sheet, columns, asked)
            elif not asked and columns.offered and not _repeats_folders(sheet, columns, keys):
                doubt = f"The folders of {self.root} may be the classes, or a column of its table."
                other = {f"learn the folders ({_some(classes)})": _CLASSIFY}
                raise ask_for_label(sheet, columns.offered, doubt, other)
        if tables.have_labels and not self.has_class_folders:
            return "table"
        if self.folders.lower and not asked:
            readings = {
                f"to learn {_some(classes)}, add": _CLASSIFY,
                f"to learn {_some(self.folders.lower)}, give as DATA": [
                    str(self.root / name) for name in classes
                ],
            }
            doubt = f"{self.root} has two levels of folders that may be the classes."
            raise Ambiguous(doubt, readings, "Do")
        return "folders" if self.has_class_folders or (asked and len(classes) > 1) else ""

    def why_none(self) -> str:
        if self.folders.doubtful:
            return (
                f"{self.root} has {len(self.folders.classes)} folders, which may be patients or "
                "classes. If they are classes, add --task classify. If not, add a table with a "
                "row for each, and a `label` column."
            )
        if self.has_masks:
            return (
                f"{self.root} has masks, but no labels for whole images. To learn the masks, "
                "leave out --task, --label and --positive."
            )
        by_patient = any(place.patient for place in self.folders.places)
        columns = [sheet.header[at] for sheet, each in self.tables.each for at in each.offered]
        return (
            f"{self.root} has images but no labels."
            + " Its folders are patients, not classes." * by_patient
            + " Put the images in one folder per class, put masks beside them, or add a table "
            + "with `image` and `label` columns."
            + f" To learn one of {_some(columns)}, name it with --label." * bool(columns)
        )


def _repeats_folders(sheet: Sheet, columns: Columns, classes: set[str]) -> bool:
    """Whether a column gives each image the name of its own folder, so that both agree."""
    (image, naming), *_ = columns.images.items()
    return any(
        all(
            any(label_key(row[index]) in map(label_key, entry.folders) for entry in entries)
            for row in sheet.rows
            if (entries := naming.find(row[image]))
        )
        and {label_key(cell) for cell in sheet.column(index)} == classes
        for index in columns.offered
    )


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:4]) + ", ..." * (len(names) > 4)
