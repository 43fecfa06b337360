"""The plan: all choices made before training, as one value that is printed and stored."""

from dataclasses import dataclass

from scanfit.dataset.mirror import AXES
from scanfit.io.scan import sides
from scanfit.nets.spec import NetSpec
from scanfit.pipeline.preprocessing import Preprocessing
from scanfit.progress import duration
from scanfit.recipe.recipe import Recipe


@dataclass(frozen=True)
class Plan:
    """`probes` are frozen trunks that get a linear head, fitted on up to `probe_rows` cases.

    `network`, if any, trains by `recipe`. `budget` is None where the recipe's length decides.
    """

    preprocessing: Preprocessing
    mirror: tuple[int, ...]
    recipe: Recipe
    network: NetSpec | None
    probes: tuple[NetSpec, ...] = ()
    probe_rows: int = 0
    budget: float | None = None

    def lines(self) -> list[str]:
        steps, recipe = self.preprocessing, self.recipe
        grid = sides(steps.shape) if steps.shape else f"{sides(steps.spacing or ())} mm"
        windows = [f"CT window {w[0]:g} to {w[1]:g} HU" for w in steps.windows if w]
        scale = {
            "stretch": "each scaled from its darkest to its brightest value",
            "fixed": "with their values scaled from black to white",
            "standard": ", ".join(windows) or "each scaled by its mean and standard deviation",
        }[steps.intensity]
        axes = [name for name, axis in AXES[steps.dims].items() if axis in self.mirror]
        mirrored = f"mirrored along {', '.join(axes)}" if axes else "not mirrored"
        lines = [f"images resampled to {grid}, {scale}, {mirrored}"]
        lines += [f"a linear head on frozen {p.title} at {sides(p.shape)}" for p in self.probes]
        if self.network:
            origin = {"none": "from scratch", "imagenet": "from pretrained weights"}
            length = f"{recipe.epochs} epochs" if recipe.epochs else f"about {recipe.steps} steps"
            lines.append(
                f"{self.network.title}{' U-Net' * (self.network.role in ('segment', 'masked'))} at "
                f"{sides(self.network.shape)} {origin.get(recipe.init, 'from earlier weights')}"
                f"{', trunk frozen' * recipe.frozen}: {recipe.optimizer} at {recipe.lr:g}, batch "
                f"{recipe.batch_size}, {'up to ' * bool(self.budget)}{length}"
            )
        return lines

    def __str__(self) -> str:
        time = f"a budget of {duration(self.budget)}" if self.budget else "no time limit"
        return f"Plan ({self.recipe.name}, {time}):" + "".join(f"\n  {n}" for n in self.lines())
