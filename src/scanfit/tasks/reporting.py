"""What a task has to say and to show, for the report, the model card and the terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.stats.tables import Table

if TYPE_CHECKING:
    from scanfit.dataset.target import Target
    from scanfit.model.model import Model
    from scanfit.stats.bootstrap import Estimate

#: A caption, and a function that draws outcomes on matplotlib's axes.
Chart = tuple[str, Callable[[Any, Any], None]]
#: The content of metrics.json, or the figures of one set of cases in it.
Figures = dict[str, Any]
#: A heading, rows of cells with the header first, and a note.
Section = tuple[str, list[list[str]], str]
TOO_FEW = "† Too few patients to enter the means. "


@dataclass(frozen=True)
class Example:
    """A prepared image with a saliency map, or with a true and a predicted mask of class numbers.

    `at` is the voxel where a volume is cut; by default that is where the map or mask is.
    """

    caption: str
    image: np.ndarray
    heat: np.ndarray | None = None
    truth: np.ndarray | None = None
    mask: np.ndarray | None = None
    spacing: tuple[float, ...] | None = None
    at: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Reporting:
    """`names` has the metrics that tables show, and their titles. The first is the headline.

    The terminal prints the `main` ones, and the table of sites those `by_site`. `scale` explains
    the headline. `examples_title` and `examples_note` stand above the pictures.
    """

    names: ClassVar[dict[str, str]] = {}
    main: ClassVar[tuple[str, ...]]
    by_site: ClassVar[tuple[str, ...]]
    scale: ClassVar[str]
    part: ClassVar[str] = "Class"
    #: What training minimises, for the Methods text.
    loss: ClassVar[str] = ""
    examples_title: ClassVar[str]
    examples_note: ClassVar[str] = "The glow shows where the model found its evidence."

    target: Target

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def headline(self) -> str:
        """The headline metric in a sentence."""
        return f"a mean {next(iter(self.names.values()))}"

    def shown(self, figures: Figures) -> dict[str, str]:
        """Those of `names` that say something about these cases."""
        return {metric: name for metric, name in self.names.items() if metric in figures}

    def label(self, metric: str, figures: Figures) -> str:
        """A metric's name above its value in `figures`."""
        return self.names[metric]

    def tables(self, figures: Figures) -> Iterable[Section]:
        """Further results, each in a section of its own."""
        return ()

    def trivial(self, figures: Figures, outcomes: Any) -> str:
        """A plain sentence if the model is no better than one that ignores the image."""
        raise NotImplementedError

    def untested(self, metrics: Figures) -> list[str]:
        """The verdict where no case was scored."""
        return ["No image was held out, so nothing is known about how good the model is."]

    def verdict(self, figures: Figures, outcomes: Any) -> str:
        """What follows the headline."""
        return ""

    def caveat(self, metrics: Figures) -> str:
        """What the model can't do for lack of held-out cases."""
        return ""

    def note(self, metrics: Figures, outcomes: Any) -> str:
        """It stands under the table of results."""
        raise NotImplementedError

    def methods(self, metrics: Figures, outcomes: Any) -> list[str]:
        """How raw outputs became answers."""
        return []

    def card(self, metrics: Figures) -> list[str]:
        """A line on each output of the exported graph."""
        raise NotImplementedError

    def by_class(self, metrics: Figures, figures: Figures, outcomes: Any) -> list[Table]:
        """The tables that follow the charts. `figures` are of the headline cases."""
        shown = self.shown(figures)
        rows = [
            {self.part: self.marked(name, figures)} | {shown[m]: own[m] for m in shown if m in own}
            for name, own in figures.get("classes", {}).items()
        ]
        return [Table("classes", rows, TOO_FEW * ("left_out" in figures))]

    def marked(self, name: str, figures: Figures) -> str:
        return name + " †" * (name in figures.get("left_out", ()))

    def confusion(self, outcomes: Any) -> Table:
        raise ScanfitError("Only a run that predicts classes has a confusion matrix.")

    def charts(self, outcomes: Any) -> Iterable[Chart]:
        return ()

    def examples(self, model: Model, cases: list[Any], outcomes: Any) -> list[Example]:
        """`cases` has the prepared arrays of each case."""
        return []


class Pretraining(Reporting):
    """The target's only class is the name of the method."""

    examples_title, examples_note = "The task", ""

    @property
    def title(self) -> str:
        return f"Pretraining by {self.target.classes[0]}"

    def untested(self, metrics: Figures) -> list[str]:
        scores = [
            f"{name.removesuffix('_accuracy')} {value:.1%}"
            for name, value in metrics["pretext"].items()
            if name != "loss"
        ]
        solved = [f"On held-out volumes it is right on: {', '.join(scores)}."] * bool(scores)
        return [
            *solved,
            "These weights predict nothing yet. Whether they help shows only after training from "
            "them, beside a run from scratch.",
        ]


def not_above(figure: Estimate, floor: float, trivial: str) -> str:
    """The sentence for `Reporting.trivial`, where that model's figure is `floor`."""
    if figure["value"] is not None and figure["value"] <= floor:
        return f"This model is no better than {trivial}."
    if figure["low"] is not None and figure["low"] <= floor:
        return f"This model is not shown to be better than {trivial}."
    return ""
