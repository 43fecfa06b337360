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
from scanfit.tasks.classify import Classify, sampling_chances
from scanfit.tasks.masked import Masked
from scanfit.tasks.rubik import Rubik
from scanfit.tasks.segment import Segment
from scanfit.tasks.task import Task

#: Validation cases, or random draws of them, that a look during training uses.
_LOOKED_AT = {"classify": 128, "segment": 8, "masked": 8, "rubik": 96}
_MOST_PATCHES_PER_SCAN = 16
_LEAST_SHARE = 0.3


@dataclass
class Trainer:
    """`work` is the folder for checkpoints and features. `fits` models share the budget."""

    plan: Plan
    request: Request
    feed: Feed
    work: Path
    fits: float = 1
    frozen: dict[NetSpec, Features] = field(default_factory=dict)
    forward_seconds: dict[NetSpec, float] = field(default_factory=dict)
    _fresh: dict[NetSpec, nn.Module] = field(default_factory=dict)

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
        trunks = [plan.network] if plan.network and plan.recipe.frozen and study.truth.size else []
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
        spec, train, val = member.spec, study.splits.rows("train"), study.splits.rows("val")
        network, features, chances = member.network, None, None
        if isinstance(network, Classifier) and recipe.frozen:
            rows = study.splits.rows("train", "val")
            found = self.features(spec).of(rows, clock)
            features = np.zeros((len(study.truth), found.shape[1]), dtype=np.float32)
            features[rows], network = found, network.head
        if recipe.balance and study.truth.size:
            chances = sampling_chances(
                study.truth[train], study.dealer.sites[train], recipe.balance, study.known[train]
            )
        if spec.role in ("segment", "masked"):
            sizes = [
                self.feed.store.arrays[row][0][0].size // math.prod(spec.shape) for row in train
            ]
            train = train.repeat(np.clip(sizes, 1, _MOST_PATCHES_PER_SCAN))
        if len(val) and ((recipe.keep == "last" and self.plan.budget) or spec.role == "rubik"):
            most = math.inf if spec.role == "rubik" else len(val)  # one volume makes many puzzles
            count = int(min(_LOOKED_AT[spec.role], most))
            val = np.resize(np.random.default_rng(0).permutation(val), count)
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
        return fit(network, self.task(study, spec, recipe, features), job, self.feed.device)

    def task(
        self, study: Study, spec: NetSpec, recipe: Recipe, features: np.ndarray | None = None
    ) -> Task:
        feed, shape, settings, mirror = self.feed, spec.shape, recipe.augment, self.plan.mirror
        if spec.role == "rubik":
            return Rubik(feed, shape, recipe)
        if spec.role == "masked":
            return Masked(feed, shape, recipe.hidden_share, settings, mirror)
        assert study.target is not None
        if spec.role == "segment":
            return Segment(feed, study.target, shape, settings, mirror)
        return Classify(
            feed, study.target, study.truth, study.known, shape, settings, mirror, features
        )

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
