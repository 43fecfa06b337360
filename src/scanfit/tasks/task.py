"""What a task is. Importing it doesn't import torch, because `check` uses it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Protocol

import numpy as np

from scanfit.dataset.audit import Audit, audit
from scanfit.tasks.decision import Decision

if TYPE_CHECKING:
    from torch import Tensor

    from scanfit.dataset.study import Study
    from scanfit.dataset.target import Target
    from scanfit.model.model import Model
    from scanfit.nets.ridge import Probe
    from scanfit.nets.spec import NetSpec, Role
    from scanfit.pipeline.feed import Feed
    from scanfit.recipe.recipe import Recipe
    from scanfit.stats.summary import Outcomes
    from scanfit.store import Store

#: The options and recipe keys that only some tasks use.
_SPECIFIC = """threshold positive balance single_output hidden hidden_relu crop upsample grid
permutations loss_weights hidden_share"""
_MOST_PATCHES_PER_SCAN = 16


class Objective(Protocol):
    """What the training loop needs."""

    def batch(
        self, rows: np.ndarray, rng: np.random.Generator, training: bool
    ) -> tuple[Tensor, Tensor]:
        """Inputs and targets on the device. All that is random must come from `rng`."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over the batch."""

    def tally(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One small row per case, for `scores`."""

    def scores(self, tallies: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        """The figures of a validation pass, for the history."""


@dataclass(frozen=True)
class Task:
    """`kinds` are those of its targets, and `role` is the form of its network.

    Raw outputs are what a member gives for whole images, cases × outputs. They average linearly.
    """

    name: ClassVar[str] = "none"
    kinds: ClassVar[tuple[str, ...]] = ()
    role: ClassVar[Role]
    #: Which of the options and recipe keys that only some tasks use mean something here.
    uses: ClassVar[tuple[str, ...]] = ()
    #: How many validation cases a brief look during training takes.
    brief_cases: ClassVar[int] = 8

    target: Target | None = None

    @property
    def outputs(self) -> int:
        """Of the network. It is 0 where the planner decides."""
        return self.target.outputs if self.target else 0

    @property
    def ignored(self) -> frozenset[str]:
        """The options and recipe keys that mean nothing for this task and target."""
        return frozenset(_SPECIFIC.split()).difference(self.uses)

    def audit(self, study: Study) -> Audit:
        return audit(study)

    def mirror_axes(self, study: Study) -> tuple[int, ...]:
        """The axes along which the training data shows that mirroring keeps the labels true."""
        return ()

    def adapted(self, recipe: Recipe) -> Recipe:
        """The recipe without what doesn't suit this task."""
        off = {"single_output": False, "balance": 0.0, "crop": False}
        return replace(recipe, **{key: off[key] for key in self.ignored & set(off)})  # type: ignore[arg-type]

    def objective(
        self,
        study: Study,
        feed: Feed,
        spec: NetSpec,
        recipe: Recipe,
        mirror: tuple[int, ...],
        features: np.ndarray | None = None,
    ) -> Objective:
        """With `features`, a frozen trunk's output for each case, only the head is trained."""
        raise NotImplementedError

    def epoch(
        self, study: Study, store: Store, spec: NetSpec, recipe: Recipe
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows of an epoch, and their sampling chances. A large scan gives several patches."""
        rows = study.splits.rows("train")
        sizes = [store.arrays[row][0][0].size // np.prod(spec.shape) for row in rows]
        return rows.repeat(np.clip(sizes, 1, _MOST_PATCHES_PER_SCAN)), None

    def watched(self, study: Study, brief: bool) -> np.ndarray:
        """The validation rows that the loop looks at."""
        rows = study.splits.rows("val")
        return np.random.default_rng(0).permutation(rows)[: self.brief_cases] if brief else rows

    def decide(
        self, study: Study, rows: np.ndarray, outputs: np.ndarray | None, rule: str | None
    ) -> Decision:
        """From the raw outputs of held-out rows. `rule` is None unless the user chose one."""
        return Decision()

    def assess(
        self,
        model: Model,
        study: Study,
        store: Store,
        rows: np.ndarray,
        outputs: np.ndarray | None = None,
    ) -> Outcomes:
        """`outputs` are the members' weighted raw outputs for `rows`, where already known."""
        raise NotImplementedError

    def pooled(
        self,
        model: Model,
        study: Study,
        folds: list[np.ndarray],
        outcomes: list[Outcomes],
        outputs: list[np.ndarray | None],
        rule: str | None,
    ) -> tuple[Decision, Outcomes]:
        """The decision for the folds' ensemble, and the outcomes of all folds as one."""
        known = [part for part in outputs if part is not None]
        decision = self.decide(
            study, np.concatenate(folds), np.vstack(known) if known else None, rule
        )
        return decision, outcomes[0].joined(outcomes[1:])  # type: ignore[arg-type]

    def headline(self, outcomes: Outcomes) -> tuple[str, float]:
        """The main metric and its value, which is NaN if undefined."""
        cases = np.arange(len(outcomes))
        found = outcomes.without_rare(cases).measure_headline(np.ones((1, len(cases))))
        return outcomes.headline, float(found[outcomes.headline][0])


@dataclass(frozen=True)
class PerImage(Task):
    """A task with one answer per image."""

    role = "classify"
    brief_cases = 128

    target: Target

    def targets(self, study: Study, rows: np.ndarray) -> np.ndarray:
        """What `loss` compares the outputs with."""
        raise NotImplementedError

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def losses(self, study: Study, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """A loss for each case, by which raw outputs are compared. It is cheap."""
        raise NotImplementedError

    def fit_head(
        self, features: np.ndarray, widths: list[int], study: Study, rows: np.ndarray
    ) -> Probe:
        """A linear head on the frozen `features` of `rows`, with their held-out raw outputs."""
        raise NotImplementedError

    def outcomes(
        self, decision: Decision, outputs: np.ndarray, study: Study, rows: np.ndarray
    ) -> Outcomes:
        raise NotImplementedError

    def score(self, study: Study, rows: np.ndarray, outputs: np.ndarray) -> tuple[str, float]:
        """The headline of raw outputs."""
        return self.headline(self.outcomes(Decision(), outputs, study, rows))

    def objective(
        self,
        study: Study,
        feed: Feed,
        spec: NetSpec,
        recipe: Recipe,
        mirror: tuple[int, ...],
        features: np.ndarray | None = None,
    ) -> Objective:
        from scanfit.tasks.whole_images import WholeImages

        return WholeImages(self, study, feed, spec.shape, recipe.augment, mirror, features)

    def epoch(
        self, study: Study, store: Store, spec: NetSpec, recipe: Recipe
    ) -> tuple[np.ndarray, np.ndarray | None]:
        return study.splits.rows("train"), None

    def assess(
        self,
        model: Model,
        study: Study,
        store: Store,
        rows: np.ndarray,
        outputs: np.ndarray | None = None,
    ) -> Outcomes:
        if outputs is None:
            outputs = model.logits([store.arrays[row][0] for row in rows])
        return self.outcomes(model.decision, outputs, study, rows)
