"""From the fingerprint, the machine's speed and the time to a plan. Nothing here reads a clock."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scanfit.auto import budget
from scanfit.auto.architecture import (
    NOT_PRETRAINED,
    for_rubik,
    inherited,
    network_spec,
    patch_shape,
)
from scanfit.auto.backbones import Backbone
from scanfit.auto.budget import LONG_SECONDS, Ladder
from scanfit.auto.fingerprint import Fingerprint
from scanfit.auto.hardware import Speed
from scanfit.auto.plan import Candidate, Plan
from scanfit.auto.request import Request
from scanfit.dataset.survey import DEFAULT_LIMIT
from scanfit.errors import ScanfitError
from scanfit.nets.encoders import ENCODERS
from scanfit.nets.spec import NetSpec
from scanfit.pipeline.preprocessing import Preprocessing
from scanfit.recipe.recipe import Recipe
from scanfit.tasks.task import Task

#: Networks without batch norm, which diverge at the usual fine-tuning rate.
_DELICATE = ("vit", "deit", "convnext", "swin", "vgg")
#: The most epochs, so that a small job finishes early: from pretrained weights, and from scratch.
_MOST_EPOCHS = {True: 30, False: 200}


@dataclass(frozen=True)
class Planner:
    """`seconds` are left of the user's time, and infinite without one. `fits` models share them.

    With `alone`, the plan is one network. Its `budget` counts from now.
    """

    data: Fingerprint
    task: Task
    request: Request
    speed: Speed
    seconds: float = math.inf
    fits: float = 1
    alone: bool = False

    @property
    def _work(self) -> float:
        """The seconds of one fit on two AVX2 cores."""
        known = self.seconds < math.inf and self.request.timed
        return (self.seconds / self.fits if known else LONG_SECONDS) * self.speed.of(0.7)

    @property
    def _fine_tunes(self) -> bool:
        """Whether the network is timm's, with ImageNet's weights or an earlier run's."""
        recipe, earlier = self.request.recipe("tune"), self.request.earlier
        name = recipe.model or (earlier.name if earlier else "")
        from_weights = recipe.init != "none" and name not in NOT_PRETRAINED
        return from_weights and self.data.per_image and self.data.dims == 2

    def preprocessing(self) -> Preprocessing:
        """Images that the time doesn't allow at their own resolution are coarsened."""
        data, size, voxels = self.data, self.request.size, budget.voxels(self.data, self._work)
        shape, spacing = np.array(data.shape), np.array(data.spacing)
        if data.dims == 2:
            shape = np.full(2, shape.max()) if data.per_image else shape
            affordable = 1 if size else math.sqrt(voxels / shape.prod())
            shape = shape * min(1, (size or DEFAULT_LIMIT) / shape.max(), affordable)
        else:
            while math.prod(data.extent / spacing) > voxels:  # thick slices stay as they are
                spacing = np.maximum(spacing, spacing.min() * 1.02)
            shape = np.full(3, size) if size and data.per_image else data.extent / spacing
        fixed = data.dims == 2 or data.per_image or (not data.has_spacing and data.largest > voxels)
        return Preprocessing(
            data.dims,
            data.channels,
            self.request.reading_limit,
            data.intensity,
            data.windows,
            shape=tuple(max(1, round(side)) for side in shape) if fixed else None,
            spacing=None if fixed else tuple(float(f"{mm:.6g}") for mm in spacing),
            crop=self.task.adapted(self.request.recipe("tune")).crop and data.dims == 2,
            channel_names=data.channel_names,
        )

    def plan(self, steps: Preprocessing) -> Plan:
        data, request = self.data, self.request
        recipe = self.task.adapted(request.recipe("tune" if self._fine_tunes else data.role))
        mirror = data.mirror
        if data.per_image and data.dims == 3 and data.train >= 500 and not request.options.mirror:
            mirror = ()  # with this many volumes, mirroring only slowed the learning
        contrast = 0 if any(steps.windows) else recipe.augment.contrast  # CT keeps its units
        recipe = replace(
            recipe, augment=replace(recipe.augment, mirror=bool(mirror), contrast=contrast)
        )
        judged = data.val if request.named else budget.validation_cases(data, self._work)
        plan, closing = Plan(steps, mirror, recipe, judged), budget.closing_seconds(data)
        given = self.seconds - closing if request.timed else math.inf

        if self._fine_tunes and not recipe.model and not request.start:
            ladder = Ladder(data, self.speed, request.size, self.fits)
            seconds = given if given < math.inf else ladder.default_seconds() * self.fits**0.5
            seconds = LONG_SECONDS if self.alone and given == math.inf else seconds
            plan = self._with_backbones(plan, ladder, seconds)
        else:
            long = self._fine_tunes or math.prod(self._volume(steps)) > 1e6
            usual = LONG_SECONDS if long else budget.default_seconds(data)
            seconds = given if given < math.inf else usual * self.fits - closing
            plan = self._with_network(plan, seconds / self.fits)
        return self._timed(plan, seconds + closing) if request.timed else plan

    def _timed(self, plan: Plan, seconds: float) -> Plan:
        recipe = plan.recipe
        if not (recipe.epochs or recipe.steps):
            per_epoch = max(4, math.ceil(self.data.train / recipe.batch_size))
            if not self.data.per_image:
                patches = math.prod(self._volume(plan.preprocessing)) / 64**3
                per_epoch = round(per_epoch * max(1, patches))
            recipe = replace(recipe, steps=per_epoch * _MOST_EPOCHS[self._fine_tunes])
        return replace(plan, recipe=recipe, budget=seconds)

    def _with_backbones(self, plan: Plan, ladder: Ladder, seconds: float) -> Plan:
        if plan.recipe.depth:
            raise ScanfitError("The recipe has a depth, but no model to shorten. Name one.")
        if self.alone:
            return self._with_tuned(plan, ladder.tuned(seconds / self.fits), seconds / self.fits)
        division = ladder.divide(seconds, must_tune=self.request.trains)
        each = division.frozen.seconds_each(self.data, self.speed, self.fits)
        specs = map(self._frozen_spec, division.frozen.backbones)
        plan = replace(plan, frozen=tuple(map(Candidate, specs, each)), rows=division.frozen.rows)
        return self._with_tuned(plan, division.tuned, division.seconds) if division.tuned else plan

    def _frozen_spec(self, backbone: Backbone) -> NetSpec:
        data, shape = self.data, (backbone.size, backbone.size)
        spec = NetSpec(backbone.name, data.role, data.channels, data.outputs, shape)
        return replace(spec, taps=backbone.taps, depth=backbone.depth)

    def _with_tuned(self, plan: Plan, tuned: Backbone, seconds: float) -> Plan:
        own = {name: getattr(tuned, name) for name in ("size", "depth", "lr", "frozen_layers")}
        recipe = self._preferring(plan.recipe, own | {"model": tuned.name})
        return self._with_network(replace(plan, recipe=recipe), seconds)

    def _with_network(self, plan: Plan, seconds: float) -> Plan:
        data, steps, recipe, earlier = (
            self.data,
            plan.preprocessing,
            plan.recipe,
            self.request.earlier,
        )
        if earlier and not self.request.named:
            recipe = self._preferring(recipe, {"model": earlier.name})
        shape = self._shape(recipe, steps)
        spec = network_spec(recipe, data.role, data.channels, data.outputs, shape, steps.spacing)
        if earlier:
            spec = inherited(spec, earlier, recipe.init)
        elif spec.name in NOT_PRETRAINED:
            if self.request.changes.get("init", "none") != "none":
                raise ScanfitError(
                    f"{spec.name} has no pretrained weights. Use --init none or a run."
                )
            recipe = replace(recipe, init="none", frozen=False)
        if data.role == "rubik":
            spec = for_rubik(spec, recipe, self._volume(steps))
        recipe = self._preferring(recipe, self._suited(recipe, spec))
        recipe = replace(recipe, model=spec.name, depth=spec.depth)
        return replace(plan, recipe=recipe, network=Candidate(spec, seconds))

    def _shape(self, recipe: Recipe, steps: Preprocessing) -> tuple[int, ...]:
        """Of the network's input: the whole image, or a patch."""
        volume, earlier, size = self._volume(steps), self.request.earlier, recipe.size
        if self.data.per_image:
            if self._fine_tunes and not size:
                size = earlier.shape[0] if earlier else max(64, volume[0])
            return (size,) * steps.dims if size else volume
        if steps.dims == 2:
            return volume
        return patch_shape(
            volume, steps.spacing or (1, 1, 1), budget.patch_voxels(self._work), size
        )

    def _suited(self, recipe: Recipe, spec: NetSpec) -> dict[str, Any]:
        """The batch size and the rate that suit this network."""
        if self.request.named:
            return {"batch_size": min(recipe.batch_size, 32)} if spec.dims == 3 else {}
        own: dict[str, Any] = {"batch_size": 4} if spec.dims == 2 else {}
        if self.data.per_image:
            fitting = 2e6 // math.prod(spec.shape)
            own["batch_size"] = int(np.clip(min(fitting, self.data.train // 4), 4, 32))
        if spec.name != "light":
            delicate = spec.name not in ENCODERS and any(word in spec.name for word in _DELICATE)
            own["lr"] = min(recipe.lr, 1e-4 if delicate else 2e-3)
        return own

    def _preferring(self, recipe: Recipe, own: dict[str, Any]) -> Recipe:
        """The recipe with the planner's values, except where the user set one."""
        return replace(recipe, **{key: own[key] for key in own if key not in self.request.changes})

    def _volume(self, steps: Preprocessing) -> tuple[int, ...]:
        """The median shape after preprocessing."""
        data = self.data
        resampled = np.divide(data.extent, steps.spacing or 1) if data.has_spacing else data.shape
        return steps.shape or tuple(max(1, round(side)) for side in resampled)
