"""How unsure a model is of each scan, for `suggest`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

if TYPE_CHECKING:
    from scanfit.files import Outputs
    from scanfit.io.drafts import Suggestion
    from scanfit.model.model import Model

#: To see how steady a number is, the image is moved by this share of its sides.
_SHIFT = 1 / 24


@dataclass(frozen=True)
class Doubts:
    """`column` is that of suggestions.csv in which the user answers."""

    column: ClassVar[str] = "label"
    advice: ClassVar[str] = "Fill in its column `label`"

    model: Model

    def measure(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """A short row for each prepared image."""
        return self.model.logits(images)

    def judge(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From all scans' rows: the doubt about each, and a description of the model's answer."""
        raise NotImplementedError

    def words(self, row: np.ndarray) -> str:
        raise NotImplementedError

    def drafted(
        self, chosen: list[Suggestion], names: list[str], outputs: Outputs
    ) -> list[Suggestion]:
        """Writes whatever helps to label the scans, into files that start with these names."""
        return chosen

    def edited(self, folder: Path, earlier: list[Suggestion], outputs: Outputs) -> list[Suggestion]:
        """Those of an earlier call whose files the user has worked on."""
        return []


class ClassDoubts(Doubts):
    """The margin between the two likeliest classes, or the findings' nearness to even odds."""

    def _chances(self, rows: np.ndarray) -> np.ndarray:
        import torch

        from scanfit.tasks.classify.decisions import decode

        decision = replace(self.model.decision, thresholds=())
        return decode(decision, self.model.target, torch.from_numpy(rows).double())[0].numpy()

    def judge(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = self._chances(rows)
        if self.model.target.kind == "multilabel":
            return (2 * np.minimum(chances, 1 - chances)).mean(axis=1), np.sqrt(chances)
        second, first = np.sort(chances, axis=1)[:, -2:].T
        return 1 - first + second, np.sqrt(chances)

    def words(self, row: np.ndarray) -> str:
        (chances,), target = self._chances(row[None]), self.model.target
        order = np.argsort(np.abs(chances - 0.5) if target.kind == "multilabel" else -chances)
        return "the model gives " + " and ".join(
            f"{target.classes[at]} {chances[at]:.0%}" for at in order[:2]
        )


class NumberDoubts(Doubts):
    """How far the number changes when the image is moved a little."""

    def measure(self, images: Sequence[np.ndarray]) -> np.ndarray:
        def moved(image: np.ndarray, way: int) -> np.ndarray:
            steps = [max(1, round(side * _SHIFT)) for side in image.shape[1:]]
            wide = np.pad(image, [(0, 0), *((step, step) for step in steps)], "edge")
            starts = np.multiply(steps, 1 + way)
            return wide[:, *map(slice, starts, starts + image.shape[1:])]

        task, found = self.model.task, []
        for way in (0, -1, 1):
            outputs = self.model.logits([moved(image, way) for image in images])
            found.append(task.graph_outputs(self.model.decision, outputs)[0])  # type: ignore[arg-type]
        return np.column_stack(found)

    def judge(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rows.std(axis=1), rows[:, :1]

    def words(self, row: np.ndarray) -> str:
        return f"the model gives {row.min():.4g} to {row.max():.4g} as the image is moved a little"
