"""A folder's masks and annotations: told from its images, and linked to them."""

from collections import defaultdict
from dataclasses import dataclass

from scanfit.errors import ScanfitError, listed
from scanfit.io.layouts.choices import Choices
from scanfit.io.layouts.dicom import drawn_on
from scanfit.io.layouts.entry import Entry
from scanfit.io.layouts.globs import Matches, matching
from scanfit.io.layouts.inventory import Inventory, sliced
from scanfit.io.layouts.masklike import mask_evidence
from scanfit.io.layouts.pairing import pair, shift_between

#: Where this share of the files looks like masks, they are no odd pictures among the images.
_MASKS_FOR_SURE = 0.4
#: Images, and the masks that they share.
_Pair = tuple[list[Entry], list[Entry]]


@dataclass(frozen=True)
class Links:
    """`groups` are the images that share masks, and `masks` gives those of each image."""

    images: list[Entry]
    groups: list[list[Entry]]
    masks: dict[Entry, list[Entry]]
    every: list[Entry]

    @property
    def linked(self) -> list[Entry]:
        return [mask for masks in self.masks.values() for mask in masks]


def link(inventory: Inventory, polygons: dict[Entry, Entry | None], choices: Choices) -> Links:
    """An annotation that names its image goes by that, and any other by its path."""
    every = [*inventory.images, *inventory.annotations, *polygons]
    said_masks = _all_matching("--masks", choices.masks, every)
    rest = [entry for entry in inventory.images if entry not in said_masks]
    said_images = _all_matching("--images", choices.images[:1], rest)
    if said_images and said_masks:
        images, masks, guessed = rest, list[Entry](), set[Entry]()
    else:
        images, masks, guessed = _separate(rest, choices)
    masks += [*inventory.annotations, *polygons]
    if said_masks:
        unnamed = (mask for mask in masks if mask not in said_masks)
        inventory.leave_out("masks that --masks doesn't name", unnamed)
        masks, guessed = list(said_masks), set()
    by_slice = [mask for mask in masks if _is_flat(mask, polygons)]
    if 2 * len(by_slice) > len(masks) and any(image.slices for image in images):
        images, said_images = sliced(images), {}
    named = drawn_on([mask for mask in masks if mask.annotation and mask.header], images)
    named |= {mask: image for mask in masks if (image := polygons.get(mask))}
    loose = [mask for mask in masks if mask not in named and mask not in polygons]
    if said_images and said_masks:
        paired = _paired(said_images, {mask: said_masks[mask] for mask in loose})
    else:
        paired = _paired({e: e.parts for e in images}, {mask: mask.parts for mask in loose})
    if choices.labelled and not choices.wants_labels:
        _require_untangled(inventory, paired)
        _require_unshifted(inventory, images, loose, paired)
    found: dict[Entry, list[Entry]] = defaultdict(list)
    groups = {}
    for members, own in [*(([image], [mask]) for mask, image in named.items()), *paired]:
        groups[members[0]] = members
        for image in members:
            found[image] += own
    linked = {mask for own in found.values() for mask in own}
    alone = [mask for mask in masks if mask not in linked]
    if not linked and guessed.issuperset(alone):
        return Links(rest, [], {}, every)
    if choices.labelled and not choices.wants_labels:
        _require_linked(inventory, alone, len(linked), len(images))
    inventory.leave_out("masks or annotations whose image wasn't found", alone)
    return Links(images, list(groups.values()), dict(found), every)


def _paired(images: Matches, masks: Matches) -> list[_Pair]:
    """A picture beside a volume is its preview, and has no mask."""
    all_images, all_masks, found = list(images), list(masks), []
    for group in pair(list(images.values()), list(masks.values())):
        members = [all_images[at] for at in group.images]
        volumes = [image for image in members if not image.is_picture]
        found.append((volumes or members, [all_masks[at] for at in group.masks]))
    return found


def _all_matching(option: str, globs: tuple[str, ...], entries: list[Entry]) -> Matches:
    return {e: parts for glob in globs for e, parts in matching(option, glob, entries).items()}


def _separate(
    entries: list[Entry], choices: Choices
) -> tuple[list[Entry], list[Entry], set[Entry]]:
    """Images, masks, and those masks that are images after all if none of them has an image."""
    evidence = mask_evidence(entries)
    masks = evidence.pixels | (set() if choices.wants_labels else evidence.names)
    sure = evidence.pixels & evidence.names
    are_many = len(evidence.pixels) > _MASKS_FOR_SURE * len(entries)
    if are_many and choices.labelled and not choices.wants_labels:
        sure = evidence.pixels
    return [e for e in entries if e not in masks], [e for e in entries if e in masks], masks - sure


def _is_flat(mask: Entry, polygons: dict[Entry, Entry | None]) -> bool:
    return mask in polygons or (mask.is_picture and "tif" not in mask.suffix.lower())


def _require_untangled(inventory: Inventory, paired: list[_Pair]) -> None:
    """Where numbers start anew in folders that share no word, two cases would become one."""
    tangled = [
        (images, masks)
        for images, masks in paired
        if len({e.folders for e in images}) == len({m.folders for m in masks}) == len(images) > 1
    ]
    single = sum(len(images) == len(masks) == 1 for images, masks in paired)
    if tangled and single > 2:  # so it is not every case that has several channels and structures
        raise _unpaired(inventory, [mask for _, masks in tangled for mask in masks])


def _require_unshifted(
    inventory: Inventory, images: list[Entry], masks: list[Entry], paired: list[_Pair]
) -> None:
    """Images counted from 0 and masks counted from 1 would each get their neighbour's mask."""
    used = {entry for both in paired for side in both for entry in side}
    alone = [mask for mask in masks if mask not in used]
    if not (paired and alone) or used.issuperset(images):
        return
    if shift := shift_between(*([e.parts for e in side] for side in (images, masks, alone))):
        raise ScanfitError(
            f"The masks in {inventory.root} seem to be numbered {abs(shift)} "
            f"{'higher' if shift > 0 else 'lower'} than their images, so each image would get "
            "another's mask. Rename them, or pair them in a table with `image` and `mask` columns. "
            "If equal numbers do belong together, remove the masks that have no image:"
            f"{listed((mask.source.name for mask in alone), 4)}"
        )


def _require_linked(inventory: Inventory, alone: list[Entry], linked: int, images: int) -> None:
    """A few masks without an image are only named. So are many, if most images have theirs."""
    if len(alone) > linked and 2 * linked < images and 10 * len(alone) > images:
        raise _unpaired(inventory, alone)


def _unpaired(inventory: Inventory, masks: list[Entry]) -> ScanfitError:
    return ScanfitError(
        f"{len(masks)} files in {inventory.root} look like masks, but their paths don't tell "
        "which image each belongs to. Pair them with --images and --masks, or in a table with "
        "`image` and `mask` columns. If they are images to classify, add --task classify:"
        f"{listed((mask.source.name for mask in masks), 4)}"
    )
