"""How unsure a model is of its masks, and the drafts that a person corrects."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from scanfit.dataset.survey import digest_of
from scanfit.dataset.target import Target
from scanfit.errors import ScanfitError
from scanfit.files import Outputs
from scanfit.io.annotations import read_annotations
from scanfit.io.annotations.labelmap import Annotation, name_key, relabelled
from scanfit.io.drafts import TAG, Suggestion, mark_of, remember
from scanfit.io.layouts.suggested import drafts_in
from scanfit.io.scan import Scan, Source
from scanfit.io.segments import Structure, write_itksnap_labels
from scanfit.io.writers import mask_path, split_suffix, write_mask
from scanfit.pipeline.stream import Failures
from scanfit.tasks.doubts import Doubts
from scanfit.tasks.segment.masks import masks_of, probabilities, winners_of
from scanfit.tasks.segment.outputs import ITKSNAP_LABELS, structures_of

#: Smaller probabilities are the floor that a softmax leaves all over the background.
_FAINT = 0.05
#: A structure that the model finds in this share of the scans is missed where it finds none.
_USUAL = 0.9


class MaskDoubts(Doubts):
    """One less the Dice that the model expects for its own mask, averaged over the structures."""

    column = "right"
    advice = "Correct the drafts beside it in 3D Slicer or ITK-SNAP, and save them there"

    def measure(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """For each structure: its voxels, their probability, and its probability anywhere."""
        rows = []
        for image in images:
            chances = probabilities(self.model, image)
            winners = winners_of(chances)
            each = ((at, chances[at].cpu().numpy()) for at in range(1, len(chances)))
            parts = [(own[winners == at], own[own > _FAINT]) for at, own in each]
            rows.append([(len(inside), inside.sum(), near.sum()) for inside, near in parts])
        return np.array(rows, np.float32)

    def judge(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A speck weighs little beside the structure's usual size."""
        sizes, inside, anywhere = rows.transpose(2, 0, 1)
        small = 1 + 0.1 * sizes.sum(axis=0) / (sizes > 0).sum(axis=0).clip(1)
        doubts = 1 - (2 * inside + small) / (sizes + anywhere + small)
        doubts[(sizes == 0) & ((sizes > 0).mean(axis=0) >= _USUAL)] = 1
        return doubts.clip(0).mean(axis=1), np.log(sizes + small)

    def words(self, row: np.ndarray) -> str:
        sizes, inside, anywhere = row.T
        names = np.array([part.name for part in parts_of(self.model.target)])
        if not sizes.all():
            return f"the model finds no `{'`, `'.join(names[sizes == 0][:3])}`"
        return f"the model is least sure of `{names[np.argmin(inside / (sizes + anywhere))]}`"

    def edited(self, folder: Path, earlier: list[Suggestion], outputs: Outputs) -> list[Suggestion]:
        files = drafts_in(folder, earlier)
        outputs.origins |= {folder / each.draft: each.draft for each in earlier}
        return [
            each
            for each in earlier
            if any(outputs.is_users(Path(file.source.name)) for file in files.get(each.draft, ()))
        ]

    def drafted(
        self, chosen: list[Suggestion], names: list[str], outputs: Outputs
    ) -> list[Suggestion]:
        target, failures, done = self.model.target, Failures(), list[Suggestion]()
        parts = parts_of(target)
        # Slicer numbers the segments anew when it exports them as a plain mask.
        exported = {0: 0} | {part.values[0]: at for at, part in enumerate(parts, 1)}
        segments = {part.values[0]: part.name for part in parts}
        masks = masks_of(self.model, [each.image for each in chosen], failures)
        for each, name, (source, scan, mask, _) in zip(chosen, names, masks, strict=False):
            failures.raise_with(done)
            marks = tuple(dict.fromkeys(map(mark_of, (mask, relabelled(mask, exported)))))
            tagged = [replace(part, tags=f"{TAG}:{marks[0]}|") for part in parts]
            path = self._write(outputs, name, mask, source, scan, tagged)
            marks += _as_read(path, scan)
            for mark in marks if mask.any() else ():  # a person draws an empty mask just the same
                remember(digest_of(source), mark)
            own = replace(each, draft=path.name, marks=marks, segments=segments)
            done.append(replace(own, target=asdict(target)))
        failures.raise_with(done)
        if not outputs.is_users(outputs.folder / ITKSNAP_LABELS):
            write_itksnap_labels(outputs.folder / ITKSNAP_LABELS, parts)
        return done

    def _write(
        self,
        outputs: Outputs,
        name: str,
        mask: np.ndarray,
        source: Source,
        scan: Scan,
        parts: list[Structure],
    ) -> Path:
        """In the scan's own format where a viewer could not tell how the two fit."""

        def write(format: str) -> Path:
            file, alone = Path(name + split_suffix(source.name)[1]), replace(source, channels=())
            path = mask_path(outputs.folder, file, alone, mask.ndim, format)
            outputs.origins[path] = path.name
            write_mask(path, mask, source, scan, self.model.target.colours, parts)
            return path

        if source.array is None and (scan.grid or mask.ndim == 2):
            with suppress(ScanfitError):  # it has an EXIF turn, or ITK can't open it
                return write("slicer")
        return write("same")


def _as_read(path: Path, scan: Scan) -> tuple[str]:
    """The mark of the file, which differs from the mask's if a series had to be resampled."""
    return (mark_of(read_annotations((Annotation(Source.file(path)),), scan).values),)


def parts_of(target: Target) -> list[Structure]:
    """One for each value, so that none overlap. It is named after its smallest structure."""
    ranked, parts = sorted(structures_of(target), key=lambda each: len(each.values)), {}
    for value in target.values[1:]:
        owner = next(each for each in ranked if value in each.values)
        name = f"{owner.line} {value}" if name_key(owner.line) in parts else owner.line
        parts[name_key(name)] = Structure(name, (value,), owner.colour)
    return list(parts.values())
