"""Images beside masks, also as the Decathlon and nnU-Net lay them out."""

import re
from pathlib import Path

from scanfit.data.layouts.walk import files_under, grouped
from scanfit.data.manifest import Case, Manifest, split_named
from scanfit.data.scan import Source
from scanfit.data.writers import split_suffix
from scanfit.errors import ScanfitError, listed
from scanfit.files import read_json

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
    cases = []
    for images, masks, split in pairs:
        sources = grouped(files_under(images), picture_channels=described)
        split = (split or "train") if own_test else (split if masks else "")
        if not labelled:
            cases += [Case(source, split=split) for source in sources]
        elif masks:
            cases += _paired(sources, images, masks, split)
    manifest = Manifest(cases)
    if described:
        _describe(manifest, root / "dataset.json")
    return manifest


def _folders(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_dir()}


def _paired(sources: list[Source], images: Path, masks: Path, split: str) -> list[Case]:
    def stem(source: Source, folder: Path) -> str:
        return split_suffix(str(Path(source.name).relative_to(folder)))[0]

    unused = {stem(mask, masks): mask for mask in map(Source.file, files_under(masks))}
    short = {_ENDING.sub("", name): name for name in unused}
    cases, problems = [], []
    for source in sources:
        name = stem(source, images)
        bare = _ENDING.sub("", name)
        mask = unused.pop(next((n for n in (name, bare) if n in unused), short.get(bare, "")), None)
        if mask is None:
            problems.append(f"{source.name}: no mask of that name in {masks}")
        split_here = split or (split_named(Path(name).parts[0]) if Path(name).parent.name else "")
        cases.append(Case(source, mask=mask, split=split_here))
    problems += [f"{mask.name}: no image of that name in {images}" for mask in unused.values()]
    if problems:
        raise ScanfitError(
            f"Images and masks must pair up by name. Add or remove files:{listed(problems)}"
        )
    return cases


def _describe(manifest: Manifest, file: Path) -> None:
    """The Decathlon maps values to names; nnU-Net maps names to a value, or to a region's."""
    try:
        description = read_json(file)
        for key, entry in description.get("labels", {}).items():
            name, values = (
                (entry, key) if key.isdigit() and isinstance(entry, str) else (key, entry)
            )
            values = tuple(map(int, values if isinstance(values, list) else [values]))
            if values != (0,):
                manifest.structures[name] = values
        channels = description.get("channel_names") or description.get("modality") or {}
        manifest.modalities = tuple(channels[key].lower() for key in sorted(channels, key=int))
    except (ValueError, TypeError, AttributeError) as error:
        raise ScanfitError(f"{file} is not a valid dataset.json: {error}") from error
    if "ignore" in manifest.structures:
        raise ScanfitError(
            f"{file} has an `ignore` label. scanfit needs fully labelled masks: remove those cases."
        )
