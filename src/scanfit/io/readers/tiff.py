"""TIFF pictures and stacks: tifffile reads the tags, and Pillow the pages that it knows."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image, UnidentifiedImageError

from scanfit.errors import ScanfitError
from scanfit.io.readers import companion
from scanfit.io.readers.picture import read_page
from scanfit.io.scan import Scan, check_size

_MICRONS = ("um", "µm", "μm", "\\u00b5m", "micron", "microns")
_MILLIMETRES = dict.fromkeys(_MICRONS, 1e-3) | {"nm": 1e-6, "mm": 1.0, "cm": 10.0, "m": 1e3}
_IMAGEJ = {"unit", "yunit", "zunit", "spacing"}


def read_tiff(file: str, *, labels: bool) -> Scan:
    """The pages make a volume of rows × columns × pages, or channels where the tags say so."""
    with tifffile.TiffFile(file) as tiff:
        series = tiff.series[0] if tiff.is_imagej or tiff.is_ome else None
        layout = dict(zip(series.axes, series.shape, strict=True)) if series else {}
        pages = [page.aspage() for page in tiff.pages]
        numbers = _without_thumbnails(pages)
        check_size((*pages[numbers[0]].shape, len(numbers)))
        planes = _decoded(file, pages, numbers, labels)
        spacing = _spacing(tiff, file)
    paged = {axis: side for axis, side in layout.items() if axis not in "YXS"}
    if math.prod(paged.values()) > len(planes):
        raise ScanfitError(f"its tags claim {math.prod(paged.values())} pages of {len(planes)}")
    scan = planes[0]
    if len(planes) > 1:
        pixels = np.stack([plane.pixels for plane in planes], axis=-1)
        if "C" in paged:
            pixels = pixels.reshape(*pixels.shape[:3], *paged.values())
            pixels = np.moveaxis(pixels, 3 + list(paged).index("C"), 0)
            pixels = pixels.reshape(-1, *scan.shape, len(planes) // paged["C"])
        scan = replace(scan, pixels=pixels[..., 0] if pixels.shape[3] == 1 else pixels, alpha=None)
    if spacing and scan.exif > 4:
        spacing = spacing[1], spacing[0], spacing[2]
    spacing = spacing[: len(scan.shape)]
    return replace(scan, spacing=spacing if spacing and min(spacing) > 0 else None)


def _without_thumbnails(pages: list[Any]) -> list[int]:
    areas = [page.imagewidth * page.imagelength for page in pages]
    full = pages[int(np.argmax(areas))]
    numbers = [
        number
        for number, (page, area) in enumerate(zip(pages, areas, strict=True))
        if page is full or not (page.is_reduced or page.is_mask or 2 * area <= max(areas))
    ]
    if any(pages[number].shape != full.shape for number in numbers):
        raise ScanfitError("its pages differ in size, so they make no volume")
    return numbers


def _decoded(file: str, pages: list[Any], numbers: list[int], labels: bool) -> list[Scan]:
    try:
        picture = Image.open(file)
    except UnidentifiedImageError:  # Pillow lacks 16-bit grey with alpha, and 64-bit values.
        return [_samples(pages[number], labels) for number in numbers]
    planes = []
    with picture:
        for number in numbers:
            picture.seek(number)
            planes.append(read_page(picture, file, labels=labels))
    return planes


def _samples(page: Any, labels: bool) -> Scan:
    values = page.asarray()
    bands = np.moveaxis(values, page.axes.index("S"), 0) if "S" in page.axes else values[None]
    if len(bands) in (2, 4) and any(page.extrasamples):
        return Scan(bands[:-1], alpha=bands[-1] if labels else None)
    return Scan(bands)


def _spacing(tiff: Any, file: str) -> tuple[float, ...]:
    """Between rows, columns and pages, in millimetres, with 0 for one that is not known.

    A resolution in dots per inch is meant for printing, and is not used.
    """
    if beside := companion(file):
        *depth, row, column = map(float, json.loads(beside.read_bytes())["spacing"])
        return row, column, depth[-1] if depth else 0
    if tiff.is_ome:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        given = pixels.attrib if pixels is not None else {}
        return tuple(
            float(given.get(key, 0)) * _MILLIMETRES.get(given.get(f"{key}Unit", "um"), 0)
            for key in ("PhysicalSizeY", "PhysicalSizeX", "PhysicalSizeZ")
        )
    if tiff.is_imagej and (given := tiff.imagej_metadata).keys() & {"unit", "spacing"}:
        across, down = (one or math.inf for one in tiff.pages.first.resolution)
        steps = {"yunit": 1 / down, "unit": 1 / across, "zunit": float(given.get("spacing", 1))}
        return tuple(
            step * _MILLIMETRES.get(str(given.get(key, given.get("unit", "mm"))).lower(), 0)
            for key, step in steps.items()
        )
    return ()


def write_tiff(path: Path, mask: np.ndarray, scan: Scan, like: str) -> None:
    """The mask has the resolution tags of `like`, and its spacing in the same convention."""
    mask = np.moveaxis(mask, -1, 0) if mask.ndim == 3 else mask
    metadata: dict[str, Any] = {"axes": "ZYX"[-mask.ndim :]}
    with tifffile.TiffFile(like) as tiff:
        first, imagej = tiff.pages.first, tiff.imagej_metadata
        tags: dict[str, Any] = {"resolution": first.resolution} if all(first.resolution) else {}
        tags["resolutionunit"] = first.resolutionunit if tags else None
    if imagej and not companion(like):
        tags["imagej"] = True
        metadata |= {key: imagej[key] for key in imagej.keys() & _IMAGEJ}
    elif scan.spacing:
        tags["ome"] = True
        for axis, step in zip("YXZ", scan.spacing, strict=False):
            metadata |= {f"PhysicalSize{axis}": step, f"PhysicalSize{axis}Unit": "mm"}
    tifffile.imwrite(path, mask, photometric="minisblack", metadata=metadata, **tags)
