"""A trained model: its members, preprocessing, calibration and thresholds."""

import itertools
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from scanfit.dataset.target import Target
from scanfit.device import Device, pick_device
from scanfit.errors import ScanfitError
from scanfit.io.layouts import gather
from scanfit.io.layouts.inputs import find_inputs
from scanfit.io.scan import Source
from scanfit.io.writers import split_suffix
from scanfit.model.member import Member, batch_size, infer
from scanfit.model.novelty import Novelty
from scanfit.nets.classifier import Classifier
from scanfit.pipeline.feed import unit
from scanfit.pipeline.preprocessing import Preprocessing
from scanfit.pipeline.stream import Failures, stream
from scanfit.tasks import task_for
from scanfit.tasks.decision import Decision, Single
from scanfit.tasks.per_study import PerStudy
from scanfit.tasks.task import Task

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Model:
    target: Target
    preprocessing: Preprocessing
    members: list[Member]
    novelty: Novelty
    decision: Decision = field(default_factory=Decision)
    device: Device = field(default_factory=pick_device, repr=False)
    per_study: PerStudy | None = None
    single: Single | None = None

    def __post_init__(self) -> None:
        for member in self.members:
            self.device.place(member).eval()

    @property
    def task(self) -> Task:
        return task_for(self.target)

    def __repr__(self) -> str:
        return f"<scanfit model, {self.task.report.title}>"

    def predict(self, *inputs: Any) -> "pd.DataFrame | list[np.ndarray]":
        """A table of answers, or a mask per input, for paths, tables, arrays or PIL images.

        An array is one image or a batch, with any channels last. Each mask has the axes of the
        array, or of the file as nibabel or Pillow would give it. If some inputs can't be used,
        the error's `results` has the table of the others, or their masks by name.
        """
        failures = Failures()
        sources = self.usable_sources(gather(*inputs), failures)
        return self.task.predict(self, sources, failures)

    def embed(self, *inputs: Any) -> np.ndarray:
        """Inputs × features: what the members' heads are given, side by side.

        For masks, these are the means of the encoder's last feature map.
        """
        failures, found = Failures(), []
        sources = self.usable_sources(gather(*inputs), failures)
        size = self.batch_size if isinstance(self.members[0].network, Classifier) else 1

        def features(images: Tensor) -> Tensor:
            return torch.cat([_features(member, images) for member in self.members], dim=1)

        with closing(stream(sources, self.preprocessing, failures, lambda _: None)) as prepared:
            while batch := list(itertools.islice(prepared, size)):
                vectors = infer(features, [image for *_, image in batch], size, self.device)
                found += [(item[0].name, x) for item, x in zip(batch, vectors, strict=True)]
        failures.raise_with(dict(found))
        return np.array([vector for _, vector in found])

    def sources(self, *inputs: Any) -> list[Source]:
        steps = self.preprocessing
        given = _plain(gather(*inputs))
        found = find_inputs(given, steps.dims, steps.channels, steps.channel_names)
        return self.per_study.told(found, given) if self.per_study else found

    def usable_sources(self, inputs: list[Any], failures: Failures) -> list[Source]:
        """As `sources`, but a path that leads to no image is added to `failures`."""
        inputs = _plain(inputs)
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

    def logits(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """The members' weighted raw outputs, for prepared images."""
        each = [
            m.weight * infer(m, images, batch_size(m.spec, self.device), self.device)
            for m in self.members
        ]
        return np.sum(each, axis=0)

    def own_logits(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """As `logits`, for one batch, and without waiting for other ranks."""
        batch = unit(self.device.tensor(np.stack(images)))
        with torch.inference_mode(), self.device.precision():
            return np.sum([m.weight * m(batch).cpu().numpy() for m in self.members], axis=0)

    @property
    def batch_size(self) -> int:
        return min(batch_size(member.spec, self.device) for member in self.members)


def _plain(inputs: list[Any]) -> list[Any]:
    """With the items of a pandas Series in its place, and arrays for PIL images."""
    items = gather([list(item) if hasattr(item, "to_list") else item for item in inputs])
    return [_pixels(item) if isinstance(item, Image.Image) else item for item in items]


def _pixels(picture: Image.Image) -> np.ndarray:
    """As a viewer shows it, with the channels last."""
    picture = ImageOps.exif_transpose(picture)
    if not picture.mode.startswith(("I", "F")):
        picture = picture.convert("L" if picture.mode in ("1", "L", "LA") else "RGB")
    return np.atleast_3d(np.array(picture))


def _features(member: Member, images: Tensor) -> Tensor:
    """A network for masks takes one image, as it may go through in slices or windows."""
    if isinstance(member.network, Classifier):
        return member.network.features(images).float()
    if member.spec.name == "custom":
        raise ScanfitError("Your own network for masks has no embeddings that scanfit knows of.")
    means: list[tuple[Any, Tensor]] = []

    def keep(block: Any, _: Any, maps: Any) -> None:
        if isinstance(maps, Tensor) and maps.ndim > 2:
            means.append((block, (maps.mT if maps.ndim == 3 else maps).flatten(2).mean(dim=2)))

    with ExitStack() as hooks:
        for block in member.network.get_submodule("trunk").modules():
            if any(True for _ in block.children()):
                hooks.enter_context(block.register_forward_hook(keep))
        member(images)
    deepest = [mean.float() for block, mean in means if block is means[-1][0]]
    return torch.cat(deepest).mean(dim=0, keepdim=True)


def _is_image(path: Path) -> bool:
    """Such a file may be one channel or slice, which can't be judged alone."""
    return bool(split_suffix(path.name)[1]) and path.is_file()
