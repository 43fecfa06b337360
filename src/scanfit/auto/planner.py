"""Making the plan from the data's properties, the hardware and the time."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scanfit import ranks
from scanfit.auto import hardware
from scanfit.auto.architecture import (
    NOT_PRETRAINED,
    for_rubik,
    inherited,
    network_spec,
    patch_shape,
)
from scanfit.auto.plan import Plan
from scanfit.auto.preprocess import plan_preprocessing
from scanfit.auto.pretrained import MANY, Workload, choose
from scanfit.auto.request import Request
from scanfit.clock import Clock
from scanfit.dataset.mirror import named_axes
from scanfit.dataset.study import Study
from scanfit.device import Device
from scanfit.errors import ScanfitError
from scanfit.nets.encoders import ENCODERS
from scanfit.nets.spec import NetSpec
from scanfit.pipeline.preprocessing import Preprocessing
from scanfit.recipe.recipe import Recipe
from scanfit.tasks.task import Task

#: Seconds that `auto` gives each fit where the user names no time, beyond reading the data.
_DEFAULT_SECONDS = {"classify": 120, "segment": 180, "rubik": 180, "masked": 180, "long": 600}
#: Networks without batch norm, which diverge at the usual fine-tuning rate.
_DELICATE = ("vit", "deit", "convnext", "swin", "vgg")


@dataclass
class Planner:
    """`fits` is how many models share the time. With `alone`, the plan is one network."""

    study: Study
    request: Request
    device: Device
    clock: Clock
    task: Task
    fits: float = 1
    alone: bool = False

    def __post_init__(self) -> None:
        self.role = self.task.role
        request, limited = self.request, self.clock.limit < math.inf
        self.timed = not request.by_epochs and (request.named is None or limited)
        self.seconds = ranks.agreed(self.clock.left) if self.timed else math.inf
        self.slowness = (hardware.measured if self.timed else hardware.assumed)(self.device)
        self.cases = len(self.study.splits.rows("train"))
        seconds = self.seconds / self.fits if self.seconds < math.inf else _DEFAULT_SECONDS["long"]
        #: The seconds of one fit, on the machine that `Slowness` is relative to.
        self.work = seconds / self.slowness.of(0.7)

    def plan(self) -> Plan:
        whole = self.role == "classify"
        per_second, least, most = (1000, 32**3, 128**3) if whole else (6000, 5e5, 3e7)
        voxels = np.clip(self.work * per_second, least, most)
        steps = plan_preprocessing(self.study, self.request, int(voxels), whole)
        recipe = self.task.adapted(self.request.recipe("tune" if self._fine_tunes else self.role))
        mirror = self._mirror(recipe)
        contrast = 0 if any(steps.windows) else recipe.augment.contrast  # CT keeps its units
        augment = replace(recipe.augment, mirror=bool(mirror), contrast=contrast)
        plan = Plan(steps, mirror, replace(recipe, augment=augment), None)

        if self._fine_tunes and not recipe.model and not self.request.start:
            plan, needed = self._with_trunks(plan)
        else:
            plan = self._with_network(plan)
            long = self._fine_tunes or math.prod(self._volume(steps)) > 1e6
            needed = _DEFAULT_SECONDS["long" if long else self.role] * self.fits
        return self._with_budget(plan, needed) if self.timed else plan

    @property
    def _fine_tunes(self) -> bool:
        """Whether the network is timm's, with ImageNet's weights or an earlier run's."""
        recipe, earlier = self.request.recipe("tune"), self.request.earlier
        name = recipe.model or (earlier.name if earlier else "")
        from_weights = recipe.init != "none" and name not in NOT_PRETRAINED
        return from_weights and self.role == "classify" and self.study.survey.dims == 2

    def _mirror(self, recipe: Recipe) -> tuple[int, ...]:
        if asked := self.request.options.mirror:
            return named_axes(asked, self.study.survey.dims)
        if self.role == "classify" and self.study.survey.dims == 3 and self.cases >= 500:
            return ()  # with this many volumes, mirroring only slowed the learning
        return self.task.mirror_axes(self.study) if recipe.augment.mirror else ()

    def _with_budget(self, plan: Plan, needed: float) -> Plan:
        """Also caps the length, so that a small job finishes early."""
        recipe, budget = plan.recipe, self.clock.limit
        if not (recipe.epochs or recipe.steps):
            per_epoch = max(4, math.ceil(self.cases / recipe.batch_size))
            if self.role != "classify":
                patches = math.prod(self._volume(plan.preprocessing)) / 64**3
                per_epoch = round(per_epoch * max(1, patches))
            recipe = replace(recipe, steps=per_epoch * (30 if self._fine_tunes else 200))
        if budget == math.inf:
            budget = 10 * math.ceil((self.clock.elapsed + needed) / 10)
        return replace(plan, recipe=recipe, budget=ranks.agreed(budget))

    def _with_trunks(self, plan: Plan) -> tuple[Plan, float]:
        """The plan, and the time that it needs if the user gave none."""
        steps, splits, request = plan.preprocessing, self.study.splits, self.request
        assert steps.shape is not None
        if plan.recipe.init != "imagenet":
            raise ScanfitError(f"--init {plan.recipe.init} is a weights file. Add --model NAME.")
        if plan.recipe.depth:
            raise ScanfitError("The recipe has a depth, but no model to shorten. Name one.")
        given = self.seconds < math.inf
        seconds = (
            self.seconds if given else _DEFAULT_SECONDS["long"] / (1 if self.cases >= MANY else 2)
        )
        counts = self.cases, len(splits.rows("val")), len(splits.rows("test"))
        form = steps.shape[0], steps.channels, request.size
        workload = Workload(*counts, *form, self.fits, self.slowness)
        if self.alone or request.by_epochs:
            choice = choose(workload, seconds, "only" if self.alone else "always")
        else:
            choice = choose(workload, seconds, "spare" if given else "needed")
        probes = tuple(t.spec(steps.channels, self.task.outputs) for t in choice.frozen)
        plan = replace(plan, probes=probes, probe_rows=choice.rows)
        if not (tuned := choice.tuned):
            return plan, 1.2 * workload.frozen_seconds(choice.frozen, choice.rows) + 10
        own = {
            "model": tuned.name,
            "size": tuned.size,
            "depth": tuned.depth,
            "lr": tuned.lr,
            "frozen_layers": tuned.frozen_layers,
        }
        return self._with_network(replace(plan, recipe=self._preferring(plan.recipe, own))), seconds

    def _with_network(self, plan: Plan) -> Plan:
        steps, recipe = plan.preprocessing, plan.recipe
        earlier, volume = self.request.earlier, self._volume(steps)
        if earlier and not self.request.named:
            recipe = self._preferring(recipe, {"model": earlier.name})
        outputs, shape = self.task.outputs or steps.channels, self._shape(recipe, steps)
        spec = network_spec(recipe, self.role, steps.channels, outputs, shape, steps.spacing)
        if earlier:
            spec = inherited(spec, earlier, recipe.init)
        elif spec.name in NOT_PRETRAINED:
            if self.request.changes.get("init", "none") != "none":
                raise ScanfitError(
                    f"{spec.name} has no pretrained weights. Use --init none or a run."
                )
            recipe = replace(recipe, init="none", frozen=False)
        if self.role == "rubik":
            spec = for_rubik(spec, recipe, volume)
        recipe = self._preferring(recipe, self._suited(recipe, spec))
        return replace(
            plan, recipe=replace(recipe, model=spec.name, depth=spec.depth), network=spec
        )

    def _shape(self, recipe: Recipe, steps: Preprocessing) -> tuple[int, ...]:
        """Of a classifier's input, or of a patch."""
        volume, earlier, size = self._volume(steps), self.request.earlier, recipe.size
        if self.role == "classify":
            if self._fine_tunes and not size:
                size = earlier.shape[0] if earlier else max(64, volume[0])
            return (size,) * steps.dims if size else volume
        if steps.dims == 2:
            return volume
        voxels = int(np.clip(self.work * 400, 40**3, 128**3))
        return patch_shape(volume, steps.spacing or (1, 1, 1), voxels, size)

    def _suited(self, recipe: Recipe, spec: NetSpec) -> dict[str, Any]:
        """The batch size and the rate that suit this network."""
        if self.request.named:
            return {"batch_size": min(recipe.batch_size, 32)} if spec.dims == 3 else {}
        own: dict[str, Any] = {"batch_size": 4} if spec.dims == 2 else {}
        if self.role == "classify":
            fitting = 2e6 // math.prod(spec.shape)
            own["batch_size"] = int(np.clip(min(fitting, self.cases // 4), 4, 32))
        if spec.name != "light":
            delicate = spec.name not in ENCODERS and any(word in spec.name for word in _DELICATE)
            own["lr"] = min(recipe.lr, 1e-4 if delicate else 2e-3)
        return own

    def _preferring(self, recipe: Recipe, own: dict[str, Any]) -> Recipe:
        """The recipe with the planner's values, except where the user set one."""
        return replace(recipe, **{key: own[key] for key in own if key not in self.request.changes})

    def _volume(self, steps: Preprocessing) -> tuple[int, ...]:
        """The median shape after preprocessing."""
        rows = self.study.splits.rows("train")[:500]
        shapes = [steps.shape_for(self.study.survey.scan(row)) for row in rows]
        return tuple(np.median(shapes, axis=0).astype(int).tolist())
