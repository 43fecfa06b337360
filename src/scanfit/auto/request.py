"""What the user asked for, with the recipe read and the starting run opened."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scanfit.errors import ScanfitError
from scanfit.model.folder import StoredRun
from scanfit.nets.encoders import ENCODERS
from scanfit.nets.pretrained import require_fitting
from scanfit.nets.spec import NetSpec
from scanfit.recipe.named import STARTS, changed, read_recipe
from scanfit.recipe.options import Options
from scanfit.recipe.recipe import Recipe


@dataclass(frozen=True)
class Request:
    """`named` is None for `auto`. `changes` come from the recipe's file and from the options."""

    options: Options
    named: Recipe | None
    changes: dict[str, Any]
    start: StoredRun | None

    @classmethod
    def of(cls, options: Options) -> "Request":
        named, changes = read_recipe(options.recipe)
        changes = changes | options.changes
        init = changes.get("init", "none")
        if init in ("imagenet", "none"):
            return cls(options, named, changes, None)
        if Path(init).is_file():
            request = cls(options, named, changes, None)
            recipe = request.recipe("tune")
            if not recipe.model or recipe.model in (*ENCODERS, "small-cnn", "custom"):
                raise ScanfitError(
                    f"--init {init} is a weights file. Add --model NAME, the timm network that it "
                    "was saved from. Other networks start only from a run's folder, and your own "
                    "module also from the weights that you load into it."
                )
            require_fitting(recipe.model, recipe.depth, init)
            return request
        if not Path(init).is_dir():
            raise ScanfitError(f"--init {init}: give imagenet, none, a run or a weights file.")
        return cls(options, named, changes, StoredRun(Path(init)))

    def recipe(self, job: str) -> Recipe:
        return changed(self.named or STARTS[job], self.changes)

    @property
    def by_epochs(self) -> bool:
        """Whether the user fixed the length, so that no choice may depend on the clock."""
        return "epochs" in self.changes or "steps" in self.changes

    @property
    def earlier(self) -> NetSpec | None:
        """The network to start from. Of a combined model it is the last, the fine-tuned one."""
        return self.start.record.members[-1].spec if self.start else None

    @property
    def size(self) -> int | None:
        return self.changes.get("size") or (self.named.size if self.named else None)
