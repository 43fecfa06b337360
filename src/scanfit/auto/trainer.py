"""Training the plan's network on the one loop, for whichever task it has."""

import copy
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from torch import nn

from scanfit import ranks
from scanfit.auto.plan import Plan
from scanfit.auto.request import Request
from scanfit.clock import Clock
from scanfit.dataset.study import Study
from scanfit.engine.batches import Batches
from scanfit.engine.checkpoint import State
from scanfit.engine.features import Features
from scanfit.engine.loop import Job, fit
from scanfit.model.member import Member
from scanfit.nets.build import build, transfer
from scanfit.nets.classifier import Classifier
from scanfit.nets.pretrained import weights_file
from scanfit.nets.spec import NetSpec
from scanfit.pipeline.feed import Feed
from scanfit.progress import say
from scanfit.recipe.recipe import Recipe
from scanfit.store import fingerprint
from scanfit.tasks.task import Task

_LEAST_SHARE = 0.3


@dataclass
class Trainer:
    """`work` is the folder for checkpoints and features. `fits` models share the budget."""

    task: Task
    plan: Plan
    request: Request
    feed: Feed
    work: Path
    fits: float = 1
    frozen: dict[NetSpec, Features] = field(default_factory=dict)
    forward_seconds: dict[NetSpec, float] = field(default_factory=dict)
    _fresh: dict[NetSpec, nn.Module] = field(default_factory=dict)

    @property
    def rule(self) -> str | None:
        """The rule for thresholds, if the user or a named recipe chose one."""
        rule = self.plan.recipe.threshold
        return rule if "threshold" in self.request.changes or rule != Recipe.threshold else None

    def network(self, spec: NetSpec) -> nn.Module:
        """A new copy with the starting weights."""
        if spec not in self._fresh:
            self._fresh[spec] = self._build(spec)
        return copy.deepcopy(self._fresh[spec])

    def features(self, spec: NetSpec) -> Features:
        if spec not in self.frozen:
            network, folder = self._build(spec), self.work / f"features-{fingerprint(spec)}"
            assert isinstance(network, Classifier)
            self.frozen[spec] = Features(network, self.feed.store, self.feed.device, folder)
        return self.frozen[spec]

    def share_features(self, study: Study, clock: Clock) -> None:
        """Computes the features that several fits will use, so that the first doesn't pay alone."""
        plan = self.plan
        frozen = plan.recipe.frozen and self.task.role == "classify"
        trunks = [plan.network] if plan.network and frozen else []
        for spec in (*plan.probes, *trunks) if plan.network else ():
            self.features(spec).of(study.splits.rows("train", "val"), clock)

    def with_own_head(self, spec: NetSpec) -> Classifier:
        """A classifier that shares the frozen trunk."""
        frozen = self.features(spec).network
        return copy.deepcopy(frozen, {id(frozen.trunk): frozen.trunk})

    def member(self, recipe: Recipe) -> Member:
        """The plan's network, untrained. It is averaged over mirror images where they are safe."""
        spec, mirror = self.plan.network, self.plan.mirror
        assert spec is not None
        if recipe.frozen and spec.role == "classify":
            return Member(spec, self.with_own_head(spec))
        views = [mirror] if mirror else []
        if spec.role == "classify" and len(mirror) > 1 and math.prod(spec.shape) <= 32**3:
            views += [mirror[:1], mirror[1:]]
        network = self.network(spec)
        for name, layer in network.named_modules():
            if name.removeprefix("trunk.") in recipe.frozen_layers or (
                recipe.frozen and name == "trunk"
            ):
                layer.requires_grad_(False)
        return Member(spec, self.feed.device.place(network).eval(), views=tuple(views))

    def train(
        self,
        member: Member,
        study: Study,
        name: str,
        recipe: Recipe,
        clock: Clock,
        until: float = 1.0,
    ) -> State:
        """`clock` has the time for the whole schedule, or is only a deadline for fixed epochs."""
        spec, network, features = member.spec, member.network, None
        if isinstance(network, Classifier) and recipe.frozen:
            rows = study.splits.rows("train", "val")
            found = self.features(spec).of(rows, clock)
            features = np.zeros((len(study.truth), found.shape[1]), dtype=np.float32)
            features[rows], network = found, network.head
        train, chances = self.task.epoch(study, self.feed.store, spec, recipe)
        val = self.task.watched(study, recipe.keep == "last" and bool(self.plan.budget))
        job = Job(
            name,
            recipe,
            Batches(train, recipe.batch_size, study.dealer.seed, chances),
            val,
            self.work / f"checkpoint-{fingerprint(name)}.safetensors",
            seconds=self._seconds(clock) if self.plan.budget else math.inf,
            until=until,
            deadline=None if self.plan.budget or clock.budget == math.inf else clock,
        )
        objective = self.task.objective(study, self.feed, spec, recipe, self.plan.mirror, features)
        return fit(network, objective, job, self.feed.device)

    def _seconds(self, clock: Clock) -> float:
        """A budget that scanfit chose itself gives way before training is cut to nothing."""
        least = (
            _LEAST_SHARE * (self.plan.budget or 0) / self.fits if clock.limit == math.inf else 0.1
        )
        return ranks.agreed(max(clock.left, least))

    def _build(self, spec: NetSpec) -> nn.Module:
        self.feed.device.seed(self.request.options.seed)
        start, init = self.request.start, self.plan.recipe.init
        if start is None:
            file = weights_file(spec.name) if init == "imagenet" else init
            return build(spec, None if init == "none" else file, self.request.options.module)
        network = build(spec, module=self.request.options.module)
        taken = transfer(start.weights()[-2], network, init)
        say(f"Took {taken} of {len(network.state_dict())} tensors from {init}")
        return network
