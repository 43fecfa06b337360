"""A trained model: its members, preprocessing, calibration and thresholds."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from scanfit.dataset.target import Target
from scanfit.device import Device, pick_device
from scanfit.errors import ScanfitError
from scanfit.io.layouts import gather
from scanfit.io.layouts.inputs import find_inputs
from scanfit.io.scan import Source
from scanfit.io.writers import split_suffix
from scanfit.model.member import Member, batch_size, infer
from scanfit.model.novelty import Novelty
from scanfit.pipeline.preprocessing import Preprocessing
from scanfit.pipeline.stream import Failures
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
        """A table of answers, or a mask per input, for paths, tables or arrays.

        An array is one image or a batch, with any channels last. Each mask has the axes of the
        array, or of the file as nibabel or Pillow would give it. If some inputs can't be used,
        the error's `results` has the table of the others, or their masks by name.
        """
        failures = Failures()
        sources = self.usable_sources(gather(*inputs), failures)
        return self.task.predict(self, sources, failures)

    def sources(self, *inputs: Any) -> list[Source]:
        steps = self.preprocessing
        found = find_inputs(gather(*inputs), steps.dims, steps.channels, steps.channel_names)
        return self.per_study.told(found, gather(*inputs)) if self.per_study else found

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

    def logits(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """The members' weighted raw outputs, for prepared images."""
        each = [
            m.weight * infer(m, images, batch_size(m.spec, self.device), self.device)
            for m in self.members
        ]
        return np.sum(each, axis=0)


def _is_image(path: Path) -> bool:
    """Such a file may be one channel or slice, which can't be judged alone."""
    return bool(split_suffix(path.name)[1]) and path.is_file()
