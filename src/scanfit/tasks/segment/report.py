"""What is said and shown of predicted masks."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scanfit.charts import COLOURS, short
from scanfit.dataset.target import IGNORED_CHANNEL
from scanfit.stats.bootstrap import mean_of_defined
from scanfit.stats.segmentation import MaskOutcomes
from scanfit.tasks.reporting import Chart, Example, Figures, Reporting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from scanfit.model.model import Model

#: Marks at random overlap a structure a little, so a Dice below this shows nothing learnt.
_LEAST_DICE = 0.05


class MaskReporting(Reporting):
    names = {  # noqa: RUF012
        "dice": "Dice",
        "hd95": "HD95 (mm)",
        "surface_dice": "Surface Dice at 1 mm",
        "false_positive_rate": "Found where absent",
    }
    main, by_site = ("dice",), ("dice", "hd95")
    scale, part = "0 is no overlap, 1 is perfect", "Structure"
    examples_title = "Best, median and worst"
    examples_note = (
        "The prediction is filled, and the label is outlined in white. Volumes are cut axially, "
        "coronally and sagittally."
    )

    @property
    def title(self) -> str:
        count = len(self.target.classes)
        return f"Segmentation of {count} structure{'s' * (count > 1)}"

    def shown(self, figures: Figures) -> dict[str, str]:
        always_there = figures["false_positive_rate"]["value"] is None
        return {
            m: n for m, n in self.names.items() if m != "false_positive_rate" or not always_there
        }

    def trivial(self, figures: Figures, outcomes: MaskOutcomes) -> str:
        if (dice := figures["dice"]["value"]) is None or dice >= _LEAST_DICE:
            return ""
        return "This model is no better than an empty mask: it finds next to nothing."

    def note(self, metrics: Figures, outcomes: MaskOutcomes) -> str:
        return (
            "Dice and distances are means over the cases that have the structure; distances are "
            "in pixels where a file has no spacing."
        )

    def card(self, metrics: Figures) -> list[str]:
        def listed(values: tuple[int, ...]) -> str:
            return ", ".join(map(str, values))

        values = listed(self.target.values)
        return [
            f"- `probabilities`: per voxel of the input, for the mask values {values}.",
            "- `decisions`: the mask, of the input's size.",
            *(f"  - {name}: value {listed(own)}" for name, own in self.target.structures.items()),
        ]

    def charts(self, outcomes: MaskOutcomes) -> list[Chart]:
        return [("Dice of each case. The bar is the mean.", _dice)]

    def examples(self, model: Model, cases: list[Any], outcomes: MaskOutcomes) -> list[Example]:
        dice = mean_of_defined(outcomes.scores[..., 0])
        ranked = np.argsort(-dice)[: np.isfinite(dice).sum()]
        picks = {
            ranked[at]: name
            for name, at in (("Median", len(ranked) // 2), ("Best", 0), ("Worst", -1))
            if len(ranked)
        }
        found = []
        for at in sorted(picks, key=lambda at: -dice[at]):
            image, truth, _ = cases[at]
            found.append(
                replace(
                    model.task.explain(model, image)[1],
                    caption=f"{picks[at]} case: Dice {dice[at]:.3f}",
                    truth=np.where(truth == IGNORED_CHANNEL, 0, truth),
                )
            )
        return found


def _dice(axes: Axes, outcomes: MaskOutcomes) -> None:
    rng = np.random.default_rng(0)
    for place, scores in enumerate(outcomes.scores[..., 0].T):
        if len(scores := scores[np.isfinite(scores)]):
            colour = COLOURS[place % len(COLOURS)]
            axes.plot(
                place + rng.uniform(-0.2, 0.2, len(scores)), scores, ".", color=colour, alpha=0.6
            )
            axes.plot([place - 0.3, place + 0.3], [scores.mean()] * 2, color="black")
    names = list(map(short, outcomes.classes))
    axes.set_xticks(range(len(names)), names, rotation=30 * (len(names) > 3))
    axes.set(ylabel="Dice", xlabel="Structure")
