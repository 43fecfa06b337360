"""A trained model: its members, preprocessing, calibration and thresholds."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn import functional as F

from scanfit.dataset.target import Target
from scanfit.device import Device, pick_device
from scanfit.errors import ScanfitError
from scanfit.io.geometry import on_grid, resize
from scanfit.io.layouts import gather
from scanfit.io.layouts.inputs import find_inputs
from scanfit.io.scan import Scan, Source
from scanfit.io.writers import split_suffix
from scanfit.model.member import Member, batch_size, infer
from scanfit.model.novelty import Novelty
from scanfit.pipeline.feed import unit
from scanfit.pipeline.preprocessing import Preprocessing
from scanfit.pipeline.stream import Failures, stream
from scanfit.stats.classification import ClassOutcomes
from scanfit.tasks import task_for
from scanfit.tasks.decision import Decision
from scanfit.tasks.task import Task

if TYPE_CHECKING:
    import pandas as pd

_PIXELS_AT_ONCE = 24_000_000


@dataclass
class Model:
    target: Target
    preprocessing: Preprocessing
    members: list[Member]
    novelty: Novelty
    decision: Decision = field(default_factory=Decision)
    device: Device = field(default_factory=pick_device, repr=False)

    def __post_init__(self) -> None:
        for member in self.members:
            self.device.place(member).eval()

    @property
    def task(self) -> Task:
        return task_for(self.target)

    def __repr__(self) -> str:
        return f"<scanfit model, {self.target.describe()}>"

    def predict(self, *inputs: Any) -> "pd.DataFrame | list[np.ndarray]":
        """A table of classes, or a mask per input, for paths, tables or arrays.

        An array is one image or a batch, with any channels last. Each mask has the axes of the
        array, or of the file as nibabel or Pillow would give it. If some inputs can't be used,
        the error's `results` has the table of the others, or their masks by name.
        """
        failures = Failures()
        sources = self.usable_sources(gather(*inputs), failures)
        if self.target.kind != "mask":
            failures.raise_with(table := self.classify(sources, failures))
            return table
        masks = [
            (source.name, on_grid(mask, scan.grid) if scan.grid else mask)
            for source, scan, mask, _ in self.segment(sources, failures)
        ]
        failures.raise_with(dict(masks))
        return [mask for _, mask in masks]

    def sources(self, *inputs: Any) -> list[Source]:
        steps = self.preprocessing
        return find_inputs(gather(*inputs), steps.dims, steps.channels, steps.channel_names)

    def usable_sources(self, inputs: list[Any], failures: Failures) -> list[Source]:
        """As `sources`, but a path that leads to no image is added to `failures`."""
        try:
            return self.sources(inputs)
        except ScanfitError:
            if len(inputs) < 2:
                raise
        usable = []
        for item in inputs:
            try:
                if isinstance(item, str | os.PathLike) and not _is_image(Path(item)):
                    self.sources(item)
                usable.append(item)
            except ScanfitError as error:
                failures.add(os.fspath(item), error)
        return self.sources(usable) if usable else []

    def classify(self, sources: list[Source], failures: Failures) -> "pd.DataFrame":
        names: list[str] = []
        logits, unusual = [np.zeros((0, len(self.target.classes)))], [np.zeros(0, bool)]
        count = max(1, _PIXELS_AT_ONCE // math.prod(self.preprocessing.shape or ()))
        with closing(stream(sources, self.preprocessing, failures, keep_scans=False)) as prepared:
            while batch := list(itertools.islice(prepared, count)):
                names += [source.name for source, _, _ in batch]
                images = [image for _, _, image in batch]
                logits.append(self.logits(images))
                unusual.append(self.novelty.unusual(images))
        table = self.table(names, self.outcomes(np.vstack(logits)))
        return table.assign(unusual=np.concatenate(unusual))

    def segment(
        self, sources: list[Source], failures: Failures
    ) -> Iterator[tuple[Source, Scan, np.ndarray, bool]]:
        """Each input with its mask, in the scan's orientation, and whether it is unusual."""
        for source, scan, image in stream(sources, self.preprocessing, failures, keep_scans=True):
            assert scan is not None
            yield source, scan, self.mask(image, scan.shape), self.novelty.unusual([image])[0]

    def logits(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Before calibration, for prepared images."""
        each = [
            m.weight * infer(m, images, batch_size(m.spec, self.device), self.device)
            for m in self.members
        ]
        return np.sum(each, axis=0)

    def outcomes(
        self, logits: np.ndarray, truth: np.ndarray | None = None, known: np.ndarray | None = None
    ) -> ClassOutcomes:
        return self.decision.outcomes(self.target, logits, truth, known)

    def decide(self, chances: torch.Tensor) -> torch.Tensor:
        return self.decision.decide(self.target, chances)

    def table(self, names: list[str], outcomes: ClassOutcomes) -> "pd.DataFrame":
        """Decision, probabilities and thresholds, each in columns of its own."""
        import pandas as pd

        columns: dict[str, Any] = {"image": names, "prediction": self.named(outcomes.decisions)}
        chances = zip(self.target.classes, outcomes.probabilities.T, strict=True)
        columns |= {f"p_{name}": column for name, column in chances}
        return pd.DataFrame(columns | self.decision.columns(self.target))

    def named(self, flags: np.ndarray) -> list[str]:
        classes = np.array(self.target.classes)
        return ["|".join(classes[row]) or "No Finding" for row in flags]

    def mask(self, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The user's values at `shape`. Probabilities are enlarged one class at a time."""
        with torch.inference_mode(), self.device.precision():
            batch = unit(self.device.tensor(image[None]))
            total = sum(member.weight * member(batch)[0] for member in self.members)
        values = np.array(
            self.target.values, np.uint8 if max(self.target.values) < 256 else np.uint16
        )
        chances, mode = torch.as_tensor(total), "bilinear" if len(shape) == 2 else "trilinear"
        if (coarser := tuple(map(min, shape, image.shape[1:]))) != image.shape[1:]:
            chances = torch.from_numpy(resize(chances.cpu().numpy(), coarser))
        # The channels that win somewhere. Unlike ==, this leaves some where the chances are NaN.
        present = (~(chances < chances.amax(0))).flatten(1).any(1).nonzero()[:, 0].tolist()
        enlarged = (F.interpolate(chances[None, [at]], shape, mode=mode)[0, 0] for at in present)
        best = next(enlarged)
        winners = torch.full_like(best, present[0], dtype=torch.uint8)
        for channel, chance in zip(present[1:], enlarged, strict=True):
            winners.masked_fill_(chance > best, channel)
            torch.maximum(best, chance, out=best)
        return values[winners.cpu().numpy()]


def _is_image(path: Path) -> bool:
    """Such a file may be one channel or slice, which can't be judged alone."""
    return bool(split_suffix(path.name)[1]) and path.is_file()
