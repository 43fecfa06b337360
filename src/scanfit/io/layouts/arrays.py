"""MedMNIST files and names, and arrays in memory."""

import hashlib
import re
import shutil
import tomllib
import urllib.request
import zipfile
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from scanfit.clock import Clock
from scanfit.errors import ScanfitError
from scanfit.files import atomic, cache_folder
from scanfit.io.annotations.labelmap import Annotation
from scanfit.io.manifest import Case, Manifest
from scanfit.io.scan import Source
from scanfit.progress import say, warn
from scanfit.store import fingerprint, in_use, intact, stamp, with_checksum

_NAME = re.compile(r"([a-z0-9]+?)(_\d+)?$")
_URL = "https://zenodo.org/records/10519652/files/{}.npz?download=1"
_KINDS = {"ordinal-regression": "ordinal", "multi-class": "multiclass"}


@cache
def catalogue() -> dict[str, Any]:
    """The facts of each MedMNIST set, under the keys that the `medmnist` package uses."""
    sets = tomllib.loads(Path(__file__).with_name("medmnist.toml").read_text("utf-8"))
    for name, info in sets.items():
        info["label"] = {str(number): label for number, label in enumerate(info.pop("classes"))}
        for side, md5 in info.pop("md5").items():
            size = "" if side == "28" else f"_{side}"
            info |= {f"url{size}": _URL.format(name + size), f"MD5{size}": md5}
    return sets


def download(name: str) -> Path:
    """The cached file for `breastmnist` or `breastmnist_224`."""
    match = _NAME.match(name.lower().removesuffix("_28"))
    info, size = (catalogue().get(match[1], {}), match[2] or "") if match else ({}, "")
    if match is None or f"url{size}" not in info:
        raise ScanfitError(
            f"medmnist:{name} is not a MedMNIST set. Use one of {', '.join(catalogue())}, "
            "with _64, _128 or _224 (3D: _64) for a larger size."
        )
    path, url = cache_folder() / "medmnist" / f"{match[0]}.npz", info[f"url{size}"]
    if path.exists():
        if _md5(path) == info[f"MD5{size}"]:
            return path
        warn(f"{path} is damaged, and is downloaded again.")
    say(f"Downloading {url}")
    with Clock.paused(), atomic(path) as temporary:
        try:
            with urllib.request.urlopen(url, timeout=60) as reply, temporary.open("wb") as file:
                shutil.copyfileobj(reply, file)
        except OSError as error:
            raise ScanfitError(
                f"Could not download {url}: {error}. Fetch it yourself and give the file as DATA."
            ) from error
        if (found := _md5(temporary)) != info[f"MD5{size}"]:
            raise ScanfitError(
                f"{url} arrived with checksum {found} instead of {info[f'MD5{size}']}. Try again."
            )
    return path


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def from_npz(path: Path) -> Manifest:
    splits: dict[str, tuple[np.ndarray, np.ndarray | None]] = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for split in ("train", "val", "test"):
                images = _mapped(path, archive, f"{split}_images.npy")
                if images is not None and len(images):
                    splits[split] = images, _mapped(path, archive, f"{split}_labels.npy")
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise ScanfitError(
            f"{path} is not a readable .npz file: {error}. Save it again."
        ) from error
    if not splits:
        raise ScanfitError(f"{path} holds none of train_images, val_images and test_images.")
    match = _NAME.match(path.stem.lower())
    return _manifest(splits, path, catalogue().get(match[1], {}) if match else {})


def from_memory(images: np.ndarray, labels: Any) -> Manifest:
    return _manifest({"": (images, None if labels is None else np.asarray(labels))}, None, {})


def is_pair(item: Any) -> bool:
    """Whether `item` is (images, labels) rather than two images."""
    if not (isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], np.ndarray)):
        return False
    return item[0].ndim >= 3 and np.shape(item[1])[:1] == item[0].shape[:1]


def rows_for_model(images: np.ndarray, dims: int, channels: int, first: int) -> list[Source]:
    """One image or a batch, with channels last if it has any."""
    has_channels = images.ndim > dims and images.shape[-1] in {1, 3, channels}
    if not has_channels:
        images = images[..., None]
    if images.ndim not in (dims + 1, dims + 2):
        raise ScanfitError(
            f"An array of shape {images.shape} is not a {dims}D image or a batch of them."
        )
    batch = np.moveaxis(images.reshape(-1, *images.shape[-dims - 1 :]), -1, 1)
    return [Source(str(first + row), array=image) for row, image in enumerate(batch)]


def _mapped(path: Path, archive: zipfile.ZipFile, member: str) -> np.ndarray | None:
    """A member, unpacked into the cache as a stream, so that no file is loaded whole."""
    if member not in archive.namelist():
        return None
    unpacked = cache_folder() / "arrays" / f"{fingerprint(stamp(str(path)))}-{member}"
    if not intact([unpacked]):
        with with_checksum(unpacked) as temporary, archive.open(member) as packed:  # noqa: SIM117
            with temporary.open("wb") as file:
                shutil.copyfileobj(packed, file, 1 << 20)
    return in_use(unpacked, np.load(unpacked, mmap_mode="r", allow_pickle=False))


def _manifest(
    splits: dict[str, tuple[np.ndarray, np.ndarray | None]], path: Path | None, info: dict[str, Any]
) -> Manifest:
    manifest = Manifest([], kind=_KINDS.get(info.get("task", ""), ""))
    names: dict[str, str] = info.get("label", {})
    files = (str(path),) if path else ()
    for split, (images, labels) in splits.items():
        where = f"{path or 'The array'}: {split}_images".replace(" _", " ")
        if images.ndim not in (3, 4, 5):
            raise ScanfitError(f"{where} has shape {images.shape}; give N×H×W, N×H×W×3 or N×D×H×W.")
        if labels is not None and len(labels) != len(images):
            raise ScanfitError(f"{where} has {len(images)} rows but {len(labels)} labels.")
        has_channels = images.ndim == 5 or (images.ndim == 4 and images.shape[-1] in (1, 3))
        images = np.moveaxis(images, -1, 1) if has_channels else images[:, None]
        for row, image in enumerate(images):
            case = Case(Source(str(row), files, array=image), split=split)
            manifest.cases.append(case)
            if labels is None:
                continue
            if labels.ndim > 2:
                case.annotations = (Annotation(Source(str(row), files, array=labels[row][None])),)
            elif labels[row].size > 1:
                manifest.kind = "multilabel"
                manifest.classes = manifest.classes or tuple(map(str, range(labels.shape[1])))
                case.labels = tuple(map(str, np.flatnonzero(labels[row])))
            else:
                case.labels = (str(np.asarray(labels[row]).item()).removesuffix(".0"),)
    used = {label for case in manifest.cases for label in case.labels or ()}
    if len(used) > 7 and used == set(map(str, range(len(used)))):  # the numbers of classes
        manifest.kind = manifest.kind or "multiclass"
    if path and names and used <= set(names):
        manifest.classes, manifest.medmnist = tuple(names.values()), path.stem.lower()
        for case in manifest.cases:
            case.labels = case.labels and tuple(names[label] for label in case.labels)
    return manifest
