"""The images to predict."""

import itertools
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.io.layouts import Data, arrays, find, name_of
from scanfit.io.layouts.channels import by_number
from scanfit.io.layouts.choices import Choices
from scanfit.io.layouts.columns import Columns, read_columns
from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.inventory import TABLES, Inventory, is_image, of_files, take_inventory
from scanfit.io.layouts.links import link
from scanfit.io.layouts.lookup import Lookup
from scanfit.io.layouts.rows import read_rows
from scanfit.io.layouts.scans import join_channels
from scanfit.io.layouts.sheets import read_sheet
from scanfit.io.layouts.spacing import spacing_columns
from scanfit.io.layouts.tables import Tables, table_files
from scanfit.io.scan import Source
from scanfit.progress import warn

#: By the name of an image.
Spacings = dict[str, tuple[float, ...]]


def find_inputs(
    inputs: list[Data], dims: int, channels: int, names: tuple[str, ...] = ()
) -> list[Source]:
    """In order, and of an `.npz` those of its test split. `names` are the model's channels.

    Masks in a folder are left out, and so are DICOM files that are no scans.
    """
    sources: list[Source] = []
    choices = Choices(labelled=False, channels=names)
    for are_files, items in itertools.groupby(inputs, key=_is_image_file):
        if are_files:
            inventory = of_files([name_of(item) for item in items], flat=dims == 2)
            inventory.leave_out("annotations, which are no scans", inventory.annotations)
            sources += _scans(inventory, channels, choices, may_be_masks=False)
        for item in () if are_files else items:
            if isinstance(item, np.ndarray):
                sources += arrays.rows_for_model(item, dims, channels, first=len(sources))
            elif isinstance(item, str | os.PathLike) and Path(item).is_dir():
                inventory = take_inventory(Path(item), flat=dims == 2)
                sources += _scans(inventory, channels, choices, may_be_masks=True)
            elif paths := _paths_in_table(item):
                sources += paths
            else:
                cases = find([item], labelled=False).cases
                tested = [c for c in cases if c.split == "test" and c.image.array is not None]
                sources += [case.image for case in tested or cases]
    if not sources:
        named = ", ".join(map(name_of, inputs)) or "The input"
        raise ScanfitError(
            f"{named} holds no images. Name images, a folder, a table or an .npz file."
        )
    return sources


def _paths_in_table(item: Data) -> list[Source]:
    """One for each row. A file that is missing is named later, and the others are predicted."""
    if isinstance(item, str | os.PathLike):
        item = Path(item)
        if item.suffix.lower() not in TABLES or not item.exists():
            return []
    elif isinstance(item, tuple):
        return []
    sheet = read_sheet(item)
    columns = read_columns(sheet, Lookup(), Choices(labelled=False))
    if not columns or len(columns.images) > 1:
        return []
    ((index, naming),) = columns.images.items()
    found = [(cell, naming.find(cell)) for cell in sheet.column(index) if naming.share > 0.5]
    spacings = _spacings(Tables([], [(sheet, columns)]))
    return [
        _source(each, spacings) if len(each) == 1 else Source.file(sheet.folder / cell)
        for cell, each in found
    ]


def _spacings(tables: Tables) -> Spacings:
    """What the tables say of their images' spacing. Their other columns don't matter here."""
    found: Spacings = {}
    for sheet, columns in tables.each:
        only = Columns(columns.images, spacing=columns.spacing, views=columns.views)
        cases = read_rows(sheet, only, strict=False).cases if columns.spacing else {}
        for entry, case in cases.items():
            if (own := case.image.spacing) and found.setdefault(entry.source.name, own) != own:
                raise ScanfitError(f"Two tables give {entry.source.name} different spacings.")
    return found


def _spacings_in_folder(inventory: Inventory, images: list[Entry], choices: Choices) -> Spacings:
    """A damaged table is no reason not to predict."""
    sheets = []
    for file in table_files(inventory):
        with suppress(ScanfitError):
            sheets.append(read_sheet(file))
    sheets = [sheet for sheet in sheets if spacing_columns(sheet) and not sheet.is_output]
    return _spacings(Tables.naming(images, sheets, choices)) if sheets else {}


def _source(channels: list[Entry], spacings: Spacings) -> Source:
    spacing = next(filter(None, (spacings.get(entry.source.name) for entry in channels)), None)
    return replace(Source.joined([entry.source for entry in channels]), spacing=spacing)


def _is_image_file(item: Data) -> bool:
    return isinstance(item, str | os.PathLike) and is_image(os.fspath(item))


def _scans(inventory: Inventory, count: int, choices: Choices, may_be_masks: bool) -> list[Source]:
    images = inventory.images = by_number(inventory.images, count)
    if may_be_masks:
        links = link(inventory, {}, choices)
        inventory.leave_out("masks or annotations, which are no scans", links.linked)
        images = links.images
    choices = choices if may_be_masks or count > 1 else replace(choices, channels=())
    scans, _ = join_channels(images, [], inventory, choices, apart=count == 1)
    for finding in inventory.findings():
        warn(str(finding))
    spacings = _spacings_in_folder(inventory, images, choices)
    return [_source(scan, spacings) for scan in scans]
