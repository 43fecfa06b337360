"""Carrying out the plan: fit the members, then combine and calibrate them on held-out cases."""

import math
import sys
from dataclasses import dataclass, replace

import numpy as np
import torch

from scanfit import ranks
from scanfit.auto import hardware
from scanfit.auto.assess import assess, logits_of
from scanfit.auto.trainer import Trainer
from scanfit.clock import Clock
from scanfit.data.study import Study
from scanfit.engine.probe import fit_probe
from scanfit.model.member import Member, batch_size, needs_windows
from scanfit.model.model import Decision, Model
from scanfit.model.novelty import fit_novelty
from scanfit.nets.spec import NetSpec
from scanfit.progress import say, warn
from scanfit.stats.calibration import blend, calibrate
from scanfit.stats.summary import Outcomes
from scanfit.stats.thresholds import choose_threshold

#: A member with less weight than this costs more at prediction than it gives.
_LEAST_WEIGHT = 0.08
#: On fewer cases, a tuned network must be clearly the better one to be kept: with it, calibration
#: and thresholds rest on those cases alone, instead of on all the frozen heads' out-of-fold ones.
_ENOUGH_VAL_ROWS, _MOST_VAL_ROWS = 100, 2000


@dataclass(frozen=True)
class Learnt:
    """`outcomes` are those of `rows`, which no member was fitted on but which made the choices."""

    model: Model
    rows: np.ndarray
    outcomes: Outcomes | None
    history: list[dict[str, float]]


def learn(trainer: Trainer, study: Study, name: str, clock: Clock, later: np.ndarray) -> Learnt:
    """Leaves enough of `clock` to predict the rows `later`."""
    plan, val = trainer.plan, study.splits.rows("val")
    if plan.recipe.name == "auto" and len(val) > _MOST_VAL_ROWS:
        val = np.sort(np.random.default_rng(0).permutation(val)[:_MOST_VAL_ROWS])
    members: list[Member] = []
    held_out: list[np.ndarray] = []
    rows, owed = val, 0.0
    if plan.probes:
        train = np.random.default_rng(study.dealer.seed).permutation(study.splits.rows("train"))
        val = val if plan.network else val[:: math.ceil(len(val) / plan.probe_rows * 4) or 1]
        rows = np.union1d(val, train[: max(plan.probe_rows - len(val), 1)])
    for spec in plan.probes:
        each = (
            _seconds_per_image(trainer.with_own_head(spec).features, spec, trainer)
            if plan.budget
            else 0
        )
        new = len(np.setdiff1d(np.union1d(rows, later), list(trainer.features(spec).known)))
        if not members:
            clock.require(0.85 * each * new, f"to run {spec.name} on each image")
        elif ranks.agreed(owed + each * new + 1 > clock.left):
            warn(f"Leaving out {spec.name}: this machine is slower than it first seemed.")
            continue
        member, logits = _probe(trainer, study, spec, rows, clock if not members else Clock())
        members, held_out, owed = [*members, member], [*held_out, logits], owed + each * len(later)
    if len(members) > 1:
        members, held_out = _blended(members, held_out, study, rows)

    history: list[dict[str, float]] = []
    if plan.network:
        tuned = trainer.member(plan.recipe)
        if clock.budget < math.inf:
            passes = [val, later, val if plan.recipe.keep != "last" else val[:0]]
            owed += prediction_seconds(trainer, study, tuned, np.concatenate(passes))
            if plan.recipe.frozen:
                trainer.share_features(study, clock)
            if not members:
                clock.require(owed + 1, "to train and then predict the held-out cases")
        history = trainer.train(tuned, study, name, plan.recipe, clock.less(owed)).history
        if not members:
            return finish(trainer, study, [tuned], val, None, history)
        if len(val):
            at_val = np.searchsorted(rows, val)
            both = [held_out[0][at_val], logits_of(trainer, tuned, val)]
            weights = blend(both, study.truth[val], _independent(study))
            say(f"  fine-tuned {tuned.spec.name}: weight {weights[1]:.2f}, on {len(val)} cases")
            if weights[1] >= (_LEAST_WEIGHT if len(val) >= _ENOUGH_VAL_ROWS else 0.6):
                weights = weights if weights[0] >= _LEAST_WEIGHT else np.array([0.0, 1.0])
                for member in members:
                    member.weight *= float(weights[0])
                tuned.weight = float(weights[1])
                members = [member for member in (*members, tuned) if member.weight]
                rows, held_out = val, [np.stack(both, axis=-1) @ weights]
    return finish(trainer, study, members, rows, held_out[0], history)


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
    if study.target.kind == "mask":
        return Learnt(
            model, rows, assess(model, study, store, rows) if len(rows) else None, history
        )
    if logits is None:
        logits = logits_of(trainer, members[0], rows) if len(rows) else study.truth[rows] * 0.0
    model.decision = decide(model, logits, study.truth[rows], trainer.plan.recipe.threshold)
    return Learnt(
        model, rows, model.outcomes(logits, study.truth[rows]) if len(rows) else None, history
    )


def decide(model: Model, logits: np.ndarray, truth: np.ndarray, rule: str) -> Decision:
    """Without held-out cases the probabilities stay as they are, and a threshold is 0.5."""
    target = model.target
    columns = {"binary": [target.positive], "multilabel": range(truth.shape[1])}.get(
        target.kind, []
    )
    if not len(truth):
        return Decision(rule=rule, thresholds=(0.5,) * len(columns), positives=(0,) * len(columns))
    matrix, bias = calibrate(logits, truth, target.kind == "multilabel")
    decision = Decision(
        tuple(matrix.diagonal().tolist()), tuple(bias.tolist()), rule, (), len(truth)
    )
    chances = replace(model, decision=decision).outcomes(logits).probabilities
    return replace(
        decision,
        thresholds=tuple(choose_threshold(truth[:, c], chances[:, c], rule) for c in columns),
        positives=tuple(int(truth[:, column].sum()) for column in columns),
    )


def _independent(study: Study) -> bool:
    return study.target is not None and study.target.kind == "multilabel"


def _probe(
    trainer: Trainer, study: Study, spec: NetSpec, rows: np.ndarray, clock: Clock
) -> tuple[Member, np.ndarray]:
    network, features = trainer.with_own_head(spec), trainer.features(spec).of(rows, clock)
    truth, groups = study.truth[rows], study.groups[rows]
    probe = fit_probe(features, network.view_widths, truth, groups, _independent(study))
    state = {"0.weight": probe.weight.T, "0.bias": probe.bias}
    network.head.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()})
    return Member(spec, network), probe.held_out


def _blended(
    members: list[Member], held_out: list[np.ndarray], study: Study, rows: np.ndarray
) -> tuple[list[Member], list[np.ndarray]]:
    weights = blend(held_out, study.truth[rows], _independent(study))
    weights = np.where(weights >= _LEAST_WEIGHT, weights, 0)
    for member, weight in zip(members, (weights := weights / weights.sum()).tolist(), strict=True):
        member.weight = weight
        say(f"  frozen {member.spec.name}: weight {weight:.2f}, on {len(rows)} cases out of fold")
    return [member for member in members if member.weight], [np.stack(held_out, axis=-1) @ weights]


def _seconds_per_image(function: hardware.Function, spec: NetSpec, trainer: Trainer) -> float:
    device = trainer.feed.device
    count = max(1, batch_size(spec, device) // 4) if spec.role == "classify" else 1
    seconds = hardware.seconds(function, (count, spec.channels, *spec.shape), device)
    return ranks.agreed(seconds / count / ranks.count())


def prediction_seconds(trainer: Trainer, study: Study, member: Member, rows: np.ndarray) -> float:
    """An estimate, on the safe side, for predicting and scoring `rows`."""
    spec = member.spec
    if trainer.plan.recipe.frozen and spec.role == "classify":
        rows = np.setdiff1d(rows, study.splits.rows("train", "val"))
    each = _seconds_per_image(member.network, spec, trainer) * (1 + len(member.views))
    if spec.role == "classify":
        return 1.1 * each * len(rows)
    total, windowed = 0.0, False
    for row in rows:
        shape = np.array(trainer.feed.store.arrays[row][0].shape[1:])
        patches = np.prod(np.ceil(shape / 8) * 8 / spec.shape)
        if needs_windows(spec, shape.tolist()):
            windowed, patches = (
                True,
                1.1 * np.prod(1 + np.ceil((shape / spec.shape - 1) / 0.75).clip(0)),
            )
        scoring = 0.01 + math.prod(study.survey.store.facts[row]["shape"]) * spec.outputs * 2e-8
        total += 1.2 * each * patches + scoring
    pictures = 3 * total / max(len(rows), 1)  # the report predicts three cases again
    return total + pictures + 3 * (windowed and "monai" not in sys.modules)
