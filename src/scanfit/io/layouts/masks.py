"""Images beside masks, also as the Decathlon and nnU-Net lay them out."""

import re
from pathlib import Path

from scanfit.errors import ScanfitError, listed
from scanfit.files import read_json
from scanfit.io.annotations.labelmap import Annotation
from scanfit.io.layouts.walk import files_under, grouped
from scanfit.io.manifest import Case, Manifest, split_named
from scanfit.io.scan import Source
from scanfit.io.writers import split_suffix

_ENDING = re.compile(r"[_.-](0000|mask|seg|segmentation|label|gt|image|img)$", re.IGNORECASE)


def from_masks(root: Path, labelled: bool) -> Manifest | None:
    """Without `labelled`, every image is taken and the masks are not."""
    described = (root / "dataset.json").is_file()
    children = _folders(root)
    places = [(root, "")] + [(path, split_named(name)) for name, path in children.items()]
    pairs = [
        (
            found[f"images{ending}"],
            found.get(f"labels{ending}") or found.get(f"masks{ending}"),
            split,
        )
        for folder, given in places
        if (folder == root or given) and (found := _folders(folder))
        for ending, split in (("", given), ("tr", ""), ("ts", "test"))
        if f"images{ending}" in found
    ]
    if not any(masks for _, masks, _ in pairs) and not (described and pairs):
        return None
    own_test = any(masks and split == "test" for _, masks, split in pairs)
    manifest = Manifest([])
    declared = _describe(manifest, root / "dataset.json") if described else {}
    for images, masks, split in pairs:
        split = (split or "train") if own_test else (split if masks else "")
        cases = []
        for source in grouped(files_under(images), channels=len(manifest.modalities)):
            *below, _ = Path(source.files[0]).relative_to(images).parts
            cases.append(Case(source, split=split or "".join(map(split_named, below[:1]))))
        if labelled and masks:
            _pair(cases, images, masks)
        manifest.cases += cases if masks or not labelled else []
    for case in manifest.cases:
        case.declared = declared
    return manifest


def _folders(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_dir()}


def _pair(cases: list[Case], images: Path, masks: Path) -> None:
    def stem(source: Source, folder: Path) -> str:
        return split_suffix(str(Path(source.name).relative_to(folder)))[0]

    unused = {stem(mask, masks): mask for mask in map(Source.file, files_under(masks))}
    short = {_ENDING.sub("", name): name for name in unused}
    problems = []
    for case in cases:
        name = stem(case.image, images)
        bare = _ENDING.sub("", name)
        candidates = (name, short.get(name), bare, short.get(bare))
        if mask := next((unused.pop(n) for n in candidates if n and n in unused), None):
            case.annotations = (Annotation(mask),)
        else:
            problems.append(f"{case.image.name}: no mask of that name in {masks}")
    problems += [f"{mask.name}: no image of that name in {images}" for mask in unused.values()]
    if problems:
        raise ScanfitError(
            f"Images and masks must pair up by name. Add or remove files:{listed(problems)}"
        )


def _describe(manifest: Manifest, file: Path) -> dict[str, tuple[int, ...]]:
    """The Decathlon maps values to names; nnU-Net maps names to a value, or to a region's."""
    declared = {}
    try:
        description = read_json(file)
        for key, entry in description.get("labels", {}).items():
            name, values = (
                (entry, key) if key.isdigit() and isinstance(entry, str) else (key, entry)
            )
            values = tuple(map(int, values if isinstance(values, list) else [values]))
            if values != (0,):
                declared[name] = values
        channels = description.get("channel_names") or description.get("modality") or {}
        manifest.modalities = tuple(channels[key].lower() for key in sorted(channels, key=int))
    except (ValueError, TypeError, AttributeError) as error:
        raise ScanfitError(f"{file} is not a valid dataset.json: {error}") from error
    return declared
