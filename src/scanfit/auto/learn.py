"""Carrying out the plan: fit the members, then combine and calibrate them on held-out cases."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from scanfit.auto.assess import logits_of
from scanfit.auto.timing import prediction_seconds
from scanfit.auto.trainer import Trainer
from scanfit.clock import Clock, TooShort
from scanfit.dataset.study import Study
from scanfit.model.member import Member
from scanfit.model.model import Model
from scanfit.model.novelty import fit_novelty
from scanfit.progress import say, warn
from scanfit.stats.calibration import blend
from scanfit.stats.summary import Outcomes
from scanfit.tasks.task import PerImage

#: A member with less weight than this costs more at prediction than it gives.
_LEAST_WEIGHT = 0.08
#: On fewer cases, a tuned network must be clearly the better one to be kept: with it, calibration
#: and thresholds rest on those cases alone, instead of on all the frozen heads' out-of-fold ones.
_ENOUGH_VAL_ROWS, _MOST_VAL_ROWS = 100, 2000
#: After fewer steps, a U-Net may still mark nothing at all.
_FEW_STEPS = 40


@dataclass(frozen=True)
class Learnt:
    """`outcomes` are those of `rows`, which no member was fitted on but which made the choices."""

    model: Model
    rows: np.ndarray
    outcomes: Outcomes | None
    history: list[dict[str, float]]


@dataclass(frozen=True)
class _Frozen:
    """The heads on frozen trunks, with their blended out-of-fold logits for `rows`."""

    members: list[Member]
    rows: np.ndarray
    logits: np.ndarray
    seconds_owed: float


def learn(trainer: Trainer, study: Study, name: str, clock: Clock, later: np.ndarray) -> Learnt:
    """Leaves enough of `clock` to predict the rows `later`."""
    plan, rng = trainer.plan, np.random.default_rng(study.dealer.seed)
    val = study.splits.rows("val")
    if plan.recipe.name == "auto":
        most = _MOST_VAL_ROWS if plan.network else plan.probe_rows // 4 + _ENOUGH_VAL_ROWS
        val = np.sort(rng.permutation(val)[:most])
    frozen = None
    if plan.probes:
        train = rng.permutation(study.splits.rows("train"))[: max(plan.probe_rows - len(val), 100)]
        frozen = _fit_frozen(trainer, study, np.union1d(val, train), clock, later)
        if not plan.network:
            return finish(trainer, study, frozen.members, frozen.rows, frozen.logits, [])

    tuned, owed = trainer.member(plan.recipe), frozen.seconds_owed if frozen else 0
    if clock.budget < math.inf:
        passes = [val, later, val if plan.recipe.keep != "last" else val[:0]]
        owed += prediction_seconds(trainer, study, tuned, np.concatenate(passes))
        if plan.recipe.frozen:
            trainer.share_features(study, clock)
        if not frozen:
            clock.require(owed + 1, "to train and then predict the held-out cases")
    state = trainer.train(tuned, study, name, plan.recipe, clock.less(owed))
    if frozen:
        return finish(trainer, study, *_combined(trainer, study, frozen, tuned, val), state.history)
    ran_all_epochs = state.history[-1]["epoch"] == plan.recipe.epochs
    if plan.budget and state.step < _FEW_STEPS and not ran_all_epochs:
        warn(f"The time ran out at step {state.step}, too soon to learn much. Raise --time.")
    return finish(trainer, study, [tuned], val, None, state.history)


def _fit_frozen(
    trainer: Trainer, study: Study, rows: np.ndarray, clock: Clock, later: np.ndarray
) -> _Frozen:
    members: list[Member] = []
    held_out, owed = [], 0.0
    for spec in trainer.plan.probes:
        features = trainer.features(spec)
        more = len(np.setdiff1d(later, list(features.known)))
        # Only the first trunk must fit. The others give way to what is owed and to the report.
        spare = replace(clock, limit=clock.budget - owed) if clock.limit < math.inf else clock
        try:
            found = features.of(rows, spare if members else clock, more)
        except TooShort:
            if not members:
                raise
            warn(f"Leaving out {spec.name}: this machine is slower than it first seemed.")
            break
        network = trainer.with_own_head(spec)
        assert isinstance(trainer.task, PerImage)
        probe = trainer.task.fit_head(found, network.view_widths, study, rows)
        head = {"0.weight": probe.weight.T, "0.bias": probe.bias}
        network.head.load_state_dict({key: torch.from_numpy(value) for key, value in head.items()})
        members.append(Member(spec, network))
        held_out.append(probe.held_out)
        owed += features.seconds_each * more
    weights = _weights(trainer, held_out, study, rows)
    for member, weight in zip(members, weights.tolist(), strict=True):
        member.weight = weight
        say(f"  frozen {member.spec.title}: weight {weight:.2f}, on {len(rows)} cases out of fold")
    kept = [member for member in members if member.weight]
    return _Frozen(kept, rows, np.stack(held_out, axis=-1) @ weights, owed)


def _combined(
    trainer: Trainer, study: Study, frozen: _Frozen, tuned: Member, val: np.ndarray
) -> tuple[list[Member], np.ndarray, np.ndarray]:
    """The members worth keeping, and the held-out rows with their logits."""
    if len(val):
        both = [frozen.logits[np.searchsorted(frozen.rows, val)], logits_of(trainer, tuned, val)]
        weights = _weights(trainer, both, study, val)
        kept = weights[1] > (0 if len(val) >= _ENOUGH_VAL_ROWS else 0.6)
        tuned.weight = float(weights[1] * kept)
        say(f"  fine-tuned {tuned.spec.title}: weight {tuned.weight:.2f}, on {len(val)} cases")
        if kept:
            for member in frozen.members:
                member.weight *= float(weights[0])
            members = [member for member in (*frozen.members, tuned) if member.weight]
            return members, val, np.stack(both, axis=-1) @ weights
    return frozen.members, frozen.rows, frozen.logits


def _weights(
    trainer: Trainer, logits: list[np.ndarray], study: Study, rows: np.ndarray
) -> np.ndarray:
    assert isinstance(trainer.task, PerImage)
    weights = blend(logits, partial(trainer.task.losses, study, rows))
    weights[weights < _LEAST_WEIGHT] = 0
    return weights / weights.sum()


def finish(
    trainer: Trainer,
    study: Study,
    members: list[Member],
    rows: np.ndarray,
    logits: np.ndarray | None,
    history: list[dict[str, float]],
) -> Learnt:
    """The model, with its calibration and thresholds. `logits` are for `rows`, if already known."""
    assert study.target is not None
    store = trainer.feed.store
    novelty = fit_novelty([store.arrays[row][0] for row in study.splits.rows("train")])
    model = Model(
        study.target, trainer.plan.preprocessing, members, novelty, device=trainer.feed.device
    )
    task = trainer.task
    if logits is None and isinstance(task, PerImage):
        logits = logits_of(trainer, members[0], rows) if len(rows) else np.zeros((0, task.outputs))
    model.decision = task.decide(study, rows, logits, trainer.rule)
    outcomes = task.assess(model, study, store, rows, logits) if len(rows) else None
    return Learnt(model, rows, outcomes, history)
