"""What is said and shown of predicted masks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from scanfit.charts import COLOURS, short
from scanfit.dataset.target import IGNORED_CHANNEL
from scanfit.stats.agreement import EXPLAINED, TITLES, bland_altman
from scanfit.stats.bootstrap import interval_text, mean_of_defined
from scanfit.stats.segmentation import LEAST_OVERLAP, LEAST_VOXELS, MEASURES, MaskOutcomes
from scanfit.tasks.reporting import Chart, Example, Figures, Reporting, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from scanfit.model.model import Model

#: Marks at random overlap a structure a little, so a Dice below this shows nothing learnt.
_LEAST_DICE = 0.05
_MOST_PLOTS = 5
_OF_LESIONS = {"lesion_sensitivity": "Share found", "false_lesions": "False per image"}


class MaskReporting(Reporting):
    names = {  # noqa: RUF012
        "dice": "Dice",
        "hd95": "HD95",
        "surface_dice": "Surface Dice",
        "false_positive_rate": "Found where absent",
        **_OF_LESIONS,
    }
    main, by_site = ("dice",), ("dice", "hd95")
    scale, part = "0 is no overlap, 1 is perfect", "Structure"
    loss = "the sum of the cross-entropy and a soft Dice loss"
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
        hidden = [*_OF_LESIONS, *["false_positive_rate"] * always_there]
        return {m: self.label(m, figures) for m in self.names if m not in hidden}

    def label(self, metric: str, figures: Figures) -> str:
        name, figure = self.names[metric], figures[metric]
        if "tolerance" in figure:
            return f"{name} at {figure['tolerance']:g} {figure['tolerance_unit']}"
        return f"{name} ({figure['unit']})" if "unit" in figure else name

    def tables(self, figures: Figures) -> Iterator[Section]:
        structures = figures["classes"]
        sizes = [
            [
                f"{name}: {measure} ({own[f'{measure}_mae']['unit'].replace('2', '²')})",
                *(interval_text(own[f"{measure}_{figure}"], 2) for figure in TITLES),
            ]
            for name, own in structures.items()
            for measure in MEASURES
            if own.get(f"{measure}_mae", {}).get("value") is not None
        ]
        if sizes:
            note = (
                f"{EXPLAINED} The size is that of all objects of a structure, the diameter the "
                "largest of any one, and a circumference that of the largest object. Only cases "
                "that have the structure count."
            )
            yield "How the sizes agree", [[self.part, *TITLES.values()], *sizes], note
        lesions = [
            [
                name,
                *(str(found[count]) for count in ("found", "missed")),
                str(own["false_lesions"]["count"]),
                *(interval_text(own[metric], 2) for metric in _OF_LESIONS),
            ]
            for name, own in structures.items()
            if (found := own.get("lesion_sensitivity", {})).get("cases_with_several")
        ]
        if lesions:
            note = (
                f"A lesion is a separate object of at least {LEAST_VOXELS} pixels or voxels. It is "
                f"found if the prediction covers {LEAST_OVERLAP:.0%} of it. A predicted object is "
                f"false if under {LEAST_OVERLAP:.0%} of it lies in the label."
            )
            header = [self.part, "Found", "Missed", "False", *_OF_LESIONS.values()]
            yield "Lesions found and missed", [header, *lesions], note

    def trivial(self, figures: Figures, outcomes: MaskOutcomes) -> str:
        if (dice := figures["dice"]["value"]) is None or dice >= _LEAST_DICE:
            return ""
        return "This model is no better than an empty mask: it finds next to nothing."

    def note(self, metrics: Figures, outcomes: MaskOutcomes) -> str:
        text = "Dice and distances are means over the cases that have the structure."
        if outcomes.unit == "px":
            return f"{text} Distances and sizes are in pixels, as most images have no spacing."
        defined = np.isfinite(outcomes.scores)
        if count := (defined[..., 0] & ~defined[..., 1]).any(axis=1).sum():
            return f"{text} Distances and sizes leave out the images without a spacing ({count})."
        return text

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
        plots: list[Chart] = [
            (
                f"Bland-Altman plot of the {measure} of “{name}”, with the bias and the limits of "
                "agreement.",
                partial(_agreement, measure, at),
            )
            for measure in outcomes.units
            for at, name in enumerate(outcomes.classes)
            if np.isfinite(outcomes.pairs(measure)[0][:, at]).any()
            and (measure == "size" or len(outcomes.classes) == 1)
        ]
        return [("Dice of each case. The bar is the mean.", _dice), *plots[:_MOST_PLOTS]]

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


def _agreement(measure: str, at: int, axes: Axes, outcomes: MaskOutcomes) -> None:
    true, predicted = outcomes.pairs(measure)
    bland_altman(axes, true[:, at], predicted[:, at], outcomes.units[measure].replace("2", "²"))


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
