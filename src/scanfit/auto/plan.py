"""The plan: all choices made before training, as one value that is printed and stored."""

import math
from dataclasses import dataclass, replace

import numpy as np

from scanfit import ranks
from scanfit.auto import hardware, pretrained
from scanfit.auto.architecture import for_rubik, inherited, network_spec, patch_shape
from scanfit.auto.preprocess import plan_preprocessing
from scanfit.auto.request import Request
from scanfit.clock import Clock
from scanfit.data.mirror import AXES, named_axes, safe_axes
from scanfit.data.preprocessing import Preprocessing
from scanfit.data.scan import sides
from scanfit.data.study import Study
from scanfit.device import Device
from scanfit.errors import ScanfitError
from scanfit.nets.encoders import ENCODERS
from scanfit.nets.spec import NetSpec, Role
from scanfit.progress import duration
from scanfit.recipe.recipe import Recipe

#: Seconds that `auto` gives itself where the user names no time, beyond reading the data.
_DEFAULT_SECONDS = {"classify": 120, "segment": 180, "rubik": 180, "masked": 180}
_LONG_DEFAULT = 600
#: Frozen heads are fitted on at most this many cases, as their cost grows with its cube.
MOST_PROBE_ROWS = 6000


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
    probe_rows: int = MOST_PROBE_ROWS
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
        lines += [f"a linear head on frozen {p.name} at {sides(p.shape)}" for p in self.probes]
        if self.network:
            origin = {"none": "from scratch", "imagenet": "from pretrained weights"}
            length = f"{recipe.epochs} epochs" if recipe.epochs else f"about {recipe.steps} steps"
            lines.append(
                f"{self.network.name}{' U-Net' * (self.network.role in ('segment', 'masked'))} at "
                f"{sides(self.network.shape)} {origin.get(recipe.init, 'from earlier weights')}"
                f"{', trunk frozen' * recipe.frozen}: {recipe.optimizer} at {recipe.lr:g}, batch "
                f"{recipe.batch_size}, {'up to ' * bool(self.budget)}{length}"
            )
        return lines

    def __str__(self) -> str:
        time = f"a budget of {duration(self.budget)}" if self.budget else "no time limit"
        return f"Plan ({self.recipe.name}, {time}):" + "".join(f"\n  {n}" for n in self.lines())


def make_plan(
    study: Study,
    request: Request,
    device: Device,
    clock: Clock,
    *,
    role: Role,
    fits: float,
    alone: bool,
) -> Plan:
    """`fits` is how many models share the time. With `alone`, the plan is one network."""
    timed = not request.by_epochs and (request.named is None or clock.budget < math.inf)
    slowness = ranks.gathered(hardware.measured(device))[0] if timed else hardware.assumed(device)
    slowness = hardware.Slowness(*(value / ranks.count() for value in vars(slowness).values()))
    seconds = ranks.agreed(clock.left) if timed else math.inf
    work = min(seconds / fits, 3600 if seconds < math.inf else _LONG_DEFAULT) / slowness.of(0.7)
    voxels = (
        np.clip(work * 1000, 32**3, 128**3)
        if role == "classify"
        else np.clip(work * 6000, 5e5, 3e7)
    )
    steps = plan_preprocessing(study, request, int(voxels), whole=role == "classify")

    uses_imagenet = role == "classify" and steps.dims == 2 and _wants_imagenet(request)
    recipe = request.recipe("tune" if uses_imagenet else role)
    mirror = safe_axes(study) if recipe.augment.mirror else ()
    if request.options.mirror:
        mirror = named_axes(request.options.mirror, steps.dims)
    contrast = 0 if any(steps.windows) else recipe.augment.contrast  # CT keeps its units
    recipe = replace(
        recipe, augment=replace(recipe.augment, mirror=bool(mirror), contrast=contrast)
    )
    plan, default = Plan(steps, mirror, recipe, None), _DEFAULT_SECONDS[role] * fits

    if uses_imagenet and not recipe.model and not request.start:
        if recipe.init != "imagenet":
            raise ScanfitError(f"--init {recipe.init} is a weights file. Add --model NAME for it.")
        plan, default = _with_trunks(plan, study, request, slowness, seconds, fits, alone)
    else:
        plan = _with_network(plan, study, request, role, work)
        if uses_imagenet or _median_shape(study, steps).prod() > 1e6:
            default = _LONG_DEFAULT * fits
    if not timed:
        return plan
    if not (plan.recipe.epochs or plan.recipe.steps):
        epochs = 30 if uses_imagenet else 200
        planned = epochs * math.ceil(len(study.splits.rows("train")) / plan.recipe.batch_size)
        plan = replace(plan, recipe=replace(plan.recipe, steps=max(planned, 4 * epochs)))
    budget = clock.budget if seconds < math.inf else 10 * math.ceil((clock.elapsed + default) / 10)
    return replace(plan, budget=ranks.agreed(budget))


def _wants_imagenet(request: Request) -> bool:
    """Also true for a start from a run whose trunk is timm's, which needs as gentle a recipe."""
    recipe = request.recipe("tune")
    name = recipe.model or (request.start.record.members[-1].spec.name if request.start else "")
    return recipe.init != "none" and name not in (*ENCODERS, "small-cnn", "custom")


def _with_trunks(
    plan: Plan,
    study: Study,
    request: Request,
    slowness: hardware.Slowness,
    seconds: float,
    fits: float,
    alone: bool,
) -> tuple[Plan, float]:
    """The plan, and the time that it needs if the user gave none."""
    steps, train = plan.preprocessing, len(study.splits.rows("train"))
    assert steps.shape is not None and study.target is not None
    learnt, tested = len(study.splits.rows("train", "val")), len(study.splits.rows("test"))
    many, given = train >= pretrained.MANY, seconds < math.inf
    time = (
        (seconds if given else _LONG_DEFAULT * (1 if many else 0.5)) - 4 - (learnt + tested) / 1000
    )

    def cost(trunks: list[pretrained.Trunk], rows: int) -> float:
        refits = (fits - 1) * pretrained.frozen_seconds([t.at(14) for t in trunks], rows, slowness)
        return 1.1 * pretrained.frozen_seconds(trunks, rows + tested, slowness) + refits

    choices, rows = (
        pretrained.frozen_choices(steps.shape[0], request.size),
        min(learnt, MOST_PROBE_ROWS),
    )
    share = time * (0.15 if many else 1)
    frozen = [] if alone else next((c for c in choices if cost(c, rows) <= share), None)
    if many and frozen and frozen[0].name == pretrained.MOBILENET.name:
        frozen = []  # too weak to add to a tuned network
    left = (time - cost(frozen or [], rows)) / fits
    tuned, enough = pretrained.choose_tuned(steps.shape[0], request.size, train, left, slowness)
    hurried = tuned.seconds(train / 2 + tested, slowness) > left
    tunes = (
        alone
        or request.by_epochs
        or (not hurried if many else given and enough and tuned.size >= 96)
    )
    if not frozen and not tunes:
        frozen = choices[-1]
        while rows > 200 and cost(frozen, rows) > time:
            rows = int(rows * 0.8)

    outputs = study.target.outputs
    probes = [
        NetSpec(t.name, "classify", steps.channels, outputs, (t.size,) * 2, taps=t.taps)
        for t in frozen or []
    ]
    plan = replace(plan, probes=tuple(probes), probe_rows=rows)
    if not tunes:
        return plan, 1.2 * cost(frozen or [], rows) + 10
    own = {
        "model": tuned.name,
        "size": tuned.size,
        "lr": tuned.lr,
        "frozen_layers": tuned.frozen_layers,
    }
    recipe = replace(plan.recipe, **{k: v for k, v in own.items() if k not in request.changes})  # type: ignore[arg-type]
    return _with_network(replace(plan, recipe=recipe), study, request, "classify", 0), time


def _with_network(plan: Plan, study: Study, request: Request, role: Role, work: float) -> Plan:
    steps, recipe = plan.preprocessing, plan.recipe
    volume = tuple(_median_shape(study, steps).tolist())
    earlier = request.start.record.members[-1].spec if request.start else None
    if earlier and not request.named and "model" not in request.changes:
        recipe = replace(recipe, model=earlier.name)
    spacing = steps.spacing or (1,) * steps.dims
    if role == "classify":
        enlarged = recipe.init != "none" and _wants_imagenet(request) and steps.dims == 2
        size = recipe.size or (min(224, max(64, volume[0])) if enlarged else 0)
        size = recipe.size or (earlier.shape[0] if earlier and enlarged else size)
        shape = (size,) * steps.dims if size else volume
    elif steps.dims == 3:
        voxels = recipe.size**3 if recipe.size else int(np.clip(work * 400, 40**3, 128**3))
        shape = patch_shape(volume, spacing, voxels)
    else:
        shape = volume
    outputs = (
        study.target.outputs if study.target and role in ("classify", "segment") else steps.channels
    )
    if study.target and study.target.kind != "binary":
        recipe = replace(recipe, single_output=False)
    spec = network_spec(recipe, role, steps.channels, outputs, shape, spacing)
    if earlier:
        spec = inherited(spec, earlier, recipe.init)
    if role == "rubik":
        spec = for_rubik(spec, recipe, volume)
    if spec.name in (*ENCODERS, "small-cnn", "custom") and not earlier:
        if request.changes.get("init", "none") != "none":
            raise ScanfitError(f"{spec.name} has no pretrained weights. Use --init none or a run.")
        recipe = replace(recipe, init="none", frozen=False)
    if not request.named:
        recipe = _fitted(recipe, request, spec, len(study.splits.rows("train")))
    return replace(plan, recipe=replace(recipe, model=spec.name), network=spec)


def _fitted(recipe: Recipe, request: Request, spec: NetSpec, cases: int) -> Recipe:
    """`auto`'s batch size and rate for this network, where the user set none."""
    own = {}
    if spec.role == "classify":
        own["batch_size"] = int(np.clip(min(2e6 // math.prod(spec.shape), cases // 4), 4, 32))
    elif spec.dims == 2:
        own["batch_size"] = 4
    if spec.name != "light" and recipe.lr > 2e-3:
        own["lr"] = 2e-3  # type: ignore[assignment]
    elif "model" in request.changes and recipe.init != "none" and spec.name not in ENCODERS:
        own["lr"] = (
            1e-4 if any(n in spec.name for n in ("vit", "convnext", "swin", "vgg")) else 1e-3
        )  # type: ignore[assignment]
    return replace(recipe, **{key: own[key] for key in own if key not in request.changes})  # type: ignore[arg-type]


def _median_shape(study: Study, steps: Preprocessing) -> np.ndarray:
    shapes = [steps.shape_for(study.survey.scan(row)) for row in study.splits.rows("train")[:500]]
    return np.median(shapes, axis=0).astype(int)
