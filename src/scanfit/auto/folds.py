"""Training several times: for cross-validation, and without each site in turn."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from scanfit.auto.assess import assess, model_logits
from scanfit.auto.learn import Learnt, learn
from scanfit.auto.timing import prediction_seconds
from scanfit.auto.trainer import Trainer
from scanfit.clock import Clock
from scanfit.dataset.study import Study
from scanfit.model.member import Member
from scanfit.model.model import Model
from scanfit.stats.summary import by_level
from scanfit.tasks.task import PerImage


@dataclass
class Turns:
    """Shares out what is left of the time evenly among the fits to come."""

    clock: Clock
    left: int
    reserve: float
    history: list[dict[str, Any]] = field(default_factory=list)

    def learn(self, trainer: Trainer, study: Study, name: str, later: np.ndarray) -> Learnt:
        clock = self.clock.less(self.reserve)
        if trainer.plan.budget and trainer.plan.network:
            clock = clock.part(1 / self.left)
        self.left -= 1
        learnt = learn(trainer, study, name, clock, later)
        self.history += [{"fit": name} | row for row in learnt.history]
        return learnt


def cross_validate(
    trainer: Trainer, study: Study, count: int, turns: Turns
) -> tuple[Learnt, np.ndarray]:
    """The folds' ensemble with the pooled out-of-fold outcomes, and each of those rows' fold.

    Each fold makes its choices on a validation split of its own, so its held-out cases chose
    nothing. The ensemble's calibration and thresholds are then fitted on all of them.
    """
    folds = study.dealer.folds(study.splits.rows("train", "val"), count)
    test, task = study.splits.rows("test"), trainer.task
    models, outcomes, logits = [], [], []
    for number, held in enumerate(folds, 1):
        later = np.union1d(held, test)
        model = turns.learn(trainer, study.without(held), f"fold {number}", later).model
        logits.append(model_logits(trainer, model, held) if isinstance(task, PerImage) else None)
        outcomes.append(task.assess(model, study, trainer.feed.store, held, logits[-1]))
        models.append(model)
        if turns.clock.budget < math.inf:  # this fold's networks predict the test split at the end
            tuned = [member for member in model.members if member.spec not in trainer.frozen]
            turns.reserve += sum(prediction_seconds(trainer, study, m, test) for m in tuned)
    rows, ensemble = np.concatenate(folds), replace(models[0], members=_merged(trainer, models))
    numbers = np.repeat(np.arange(count) + 1, list(map(len, folds)))
    ensemble.decision, pooled = task.pooled(ensemble, study, folds, outcomes, logits, trainer.rule)
    return Learnt(ensemble, rows, pooled, []), numbers


def _merged(trainer: Trainer, models: list[Model]) -> list[Member]:
    """Linear heads on one frozen trunk are averaged, so that it runs and is stored once."""
    kinds: dict[object, list[Member]] = {}
    for member in (member for model in models for member in model.members):
        linear = member.spec in trainer.frozen and not member.spec.hidden
        kinds.setdefault(member.spec if linear else id(member), []).append(member)
    merged = []
    for first, *others in kinds.values():
        weight, network = sum(member.weight for member in (first, *others)), first.network
        if others:
            heads = [
                (m.weight / weight, m.network.get_submodule("head").state_dict())
                for m in (first, *others)
            ]
            network = trainer.with_own_head(first.spec)
            network.head.load_state_dict(
                {n: sum(w * head[n] for w, head in heads) for n in heads[0][1]}
            )
        merged.append(Member(first.spec, network, weight / len(models), first.views))
    return sorted(merged, key=lambda member: member.spec not in trainer.frozen)


def leave_sites_out(trainer: Trainer, study: Study, turns: Turns) -> dict[str, Any]:
    """For each site left out, the figures on all its cases and on the other sites' test cases."""
    sites, table = study.dealer.sites, {}
    for site in np.unique(sites):
        own = np.intersect1d(
            np.flatnonzero(sites == site), study.splits.rows("train", "val", "test")
        )
        reduced = study.without(own)
        rows = np.union1d(own, study.splits.rows("test"))
        rows = rows[~reduced.leaking[rows]]
        model = turns.learn(trainer, reduced, f"without {site}", rows).model
        outcomes = assess(model, study, trainer.feed.store, rows, trainer)
        trained_on = "+".join(other for other in np.unique(sites) if other != site)
        table[trained_on] = by_level(
            outcomes, study.survey.patients[rows], sites[rows], brief=False
        )
    return table
