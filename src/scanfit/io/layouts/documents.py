"""JSON files: a set's `dataset.json`, and the polygons of LabelMe and COCO."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from scanfit.errors import ScanfitError
from scanfit.files import read_json
from scanfit.io.annotations.labelmap import Annotation
from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.inventory import Inventory
from scanfit.io.layouts.words import normal
from scanfit.io.manifest import Manifest
from scanfit.io.writers import split_suffix


@dataclass(frozen=True)
class Description:
    """The mask values of each structure, and the modality of each channel."""

    structures: dict[str, tuple[int, ...]] = field(default_factory=dict)
    modalities: tuple[str, ...] = ()


Descriptions = dict[tuple[str, ...], Description]


def describe(manifest: Manifest, entries: list[Entry], descriptions: Descriptions) -> None:
    """Each case goes by the nearest dataset.json above it. Several of them are several sites."""
    for case, entry in zip(manifest.cases, entries, strict=True):
        above = (entry.folders[:depth] for depth in range(len(entry.folders), -1, -1))
        if (folder := next((each for each in above if each in descriptions), None)) is not None:
            case.declared = descriptions[folder].structures
            manifest.modalities = descriptions[folder].modalities
            case.site = case.site or "/".join(folder) * (len(descriptions) > 1)


def _description(file: Path) -> Description:
    """The Decathlon maps values to names; nnU-Net maps names to a value, or to a region's."""
    structures = {}
    try:
        content = read_json(file)
        for key, entry in content.get("labels", {}).items():
            name, values = (
                (entry, key) if key.isdigit() and isinstance(entry, str) else (key, entry)
            )
            values = tuple(map(int, values if isinstance(values, list) else [values]))
            if values != (0,):
                structures[name] = values
        channels = content.get("channel_names") or content.get("modality") or {}
        modalities = tuple(channels[key].lower() for key in sorted(channels, key=int))
    except (ValueError, TypeError, AttributeError) as error:
        raise ScanfitError(f"{file} is not a valid dataset.json: {error}") from error
    return Description(structures, modalities)


def read_documents(
    inventory: Inventory,
) -> tuple[Descriptions, dict[Entry, Entry | None]]:
    """The descriptions by their folders, and polygons with the image that they are for."""
    descriptions = {}
    polygons: dict[Entry, Entry | None] = {}
    by_stem = defaultdict(list)
    for image in inventory.images if inventory.documents else ():
        for part in image.slices or [image]:
            by_stem[normal(part.stem)].append(part)
            by_stem[normal("/".join(part.parts))].append(part)
    for entry in inventory.documents:
        file, content = Path(entry.source.name), _content(entry)
        if "images" in content and "annotations" in content:
            polygons |= {each: _named(each, name, by_stem) for each, name in _coco(entry, content)}
        elif "shapes" in content:
            entry = replace(entry, annotation=Annotation(entry.source, "labelme"))
            # People rename a picture together with its file, which still holds the old name.
            names = entry.stem, str(content.get("imagePath"))
            polygons[entry] = next(filter(None, (_named(entry, n, by_stem) for n in names)), None)
        elif file.name.lower() == "dataset.json":
            descriptions[entry.folders] = _description(file)
        elif not content or not _named(entry, entry.stem, by_stem) or _has_outlines(content):
            inventory.leave_out(
                "JSON files that are not LabelMe's, COCO's or a dataset.json", [entry]
            )
    return descriptions, polygons


def _content(entry: Entry) -> dict[str, Any]:
    try:
        content = read_json(Path(entry.source.name))
    except ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def _has_outlines(content: dict[str, Any]) -> bool:
    """Whether a file beside an image is more than a list of its scanner's settings."""
    return any(
        isinstance(value, list) and any(isinstance(item, dict | list) for item in value)
        for value in content.values()
    )


def _coco(entry: Entry, content: dict[str, Any]) -> list[tuple[Entry, str]]:
    shapes, found = defaultdict(list), []
    try:
        for shape in content["annotations"]:
            shapes[shape["image_id"]].append(shape)
        if shapes and not any(shape.get("segmentation") for shape in content["annotations"]):
            raise ScanfitError(
                f"{entry.source.name} has boxes but no outlines, and scanfit does no detection. "
                "Export polygons, or move the file out of the folder."
            )
        for image in content["images"]:
            part = {"image": image, "annotations": shapes[image["id"]]}
            text = json.dumps(part | {"categories": content["categories"]})
            annotation = Annotation(entry.source, "coco", content=text)
            found.append((replace(entry, annotation=annotation), image["file_name"]))
    except (KeyError, TypeError, AttributeError) as error:
        raise ScanfitError(f"{entry.source.name} is not a valid COCO file: {error!r}") from error
    return found


def _named(document: Entry, name: str, by_stem: dict[str, list[Entry]]) -> Entry | None:
    """Of the images with that name, the one whose path shares the most with it and the document."""
    *folders, file = PureWindowsPath(name).parts or [""]
    stem = split_suffix(file)[0]
    paths = ("/".join((*above, *folders, stem)) for above in (document.folders, ()))
    candidates = next(filter(None, (by_stem.get(normal(key)) for key in (*paths, stem))), [])

    def nearness(image: Entry) -> tuple[int, bool, int, bool]:
        return (
            len(set(folders) & set(image.folders)),
            image.folders == document.folders,
            len(set(image.tokens) & set(document.tokens)),
            file.endswith(image.suffix),
        )

    return max(candidates, key=nearness, default=None)
