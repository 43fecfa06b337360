"""The one training loop."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from scanfit import ranks
from scanfit.clock import Clock
from scanfit.device import Device
from scanfit.engine.batches import Batches
from scanfit.engine.checkpoint import Checkpoint, State
from scanfit.engine.optimisers import learning_rate, make_optimisers
from scanfit.engine.step import make_step
from scanfit.errors import ScanfitError
from scanfit.model.member import shared_out
from scanfit.progress import bar
from scanfit.recipe.recipe import Recipe
from scanfit.tasks.task import Objective

#: A timed run that keeps its last weights validates this often, only to draw its curves.
_SECONDS_PER_LOOK, _LOOKS = 8, (3, 8)
#: Checking the loss waits for the GPU, which keeps the clock from running ahead of it.
_SECONDS_AHEAD = 0.2
#: Seconds between checkpoints for each weight, so that writing them takes about a thirtieth.
_SPARED_PER_WEIGHT = 1e-6


class Diverged(ScanfitError):
    pass


@dataclass(frozen=True)
class Job:
    """The schedule ends after the recipe's epochs or after `seconds`, whichever comes first.

    `until` stops at that share of it, to go on later. `deadline` changes no schedule: the job
    stops with an error when it would pass it.
    """

    title: str
    recipe: Recipe
    batches: Batches
    val: np.ndarray
    checkpoint: Path
    seconds: float = math.inf
    until: float = 1.0
    deadline: Clock | None = None

    @property
    def steps(self) -> float:
        epochs = self.recipe.epochs or math.ceil((self.recipe.steps or 0) / self.batches.per_epoch)
        return epochs * self.batches.per_epoch or math.inf


def fit(network: nn.Module, task: Objective, job: Job, device: Device) -> State:
    """Trains `network` in place, from its checkpoint if it has one, and leaves it in eval mode."""
    recipe, batches = job.recipe, job.batches
    optimisers = make_optimisers(device.place(network), recipe)
    checkpoint = Checkpoint(job.checkpoint, network, optimisers)
    state = checkpoint.restore()
    ranks.require_equal(state.step)
    step = make_step(network, task.loss, optimisers, recipe, device)
    step.losses += state.loss_sum
    least_between_saves = max(0.5, _SPARED_PER_WEIGHT * sum(map(torch.numel, network.parameters())))
    started, start = Clock.now(), replace(state)
    saved = check_at = longest_look = 0.0

    _training_mode(network)
    with bar(job.title) as show:
        while state.progress < job.until:
            rng = np.random.default_rng([batches.seed, state.step, ranks.rank(), 1])
            device.seed(int(rng.integers(2**31)))
            rate = learning_rate(recipe, max(state.progress, (state.step + 0.5) / job.steps))
            step(*task.batch(batches.at(state.step), rng, training=True), rate)

            spent, before = ranks.agreed(Clock.now() - started), state.progress
            state.step, state.loss_steps = state.step + 1, state.loss_steps + 1
            state.seconds = start.seconds + spent
            # The look that ends the training takes its time too.
            by_clock = start.progress + (spent + longest_look) / job.seconds
            state.progress = min(1.0, max(state.step / job.steps, by_clock))
            show(state.progress / job.until)

            expected = state.seconds * job.until / state.progress
            stops = state.progress >= job.until
            looks = stops or _time_to_validate(job, state, before, longest_look)
            saves = stops or spent - saved > min(45, max(least_between_saves, expected / 12))
            if looks or saves or state.step >= check_at:
                check_at = state.step + min(25, _SECONDS_AHEAD * (state.step - start.step) / spent)
                state.loss_sum = _finite(float(np.mean(ranks.gathered(step.losses.item()))), job)
            if looks:
                _record(network, task, job, state, checkpoint, device)
                step.losses.zero_()
                look = ranks.agreed(Clock.now() - started) - spent
                longest_look = max(longest_look, look)
            if saves and ranks.rank() == 0:
                checkpoint.save(state)
            saved = spent if saves else saved
            _require_time(job, spent, state.step - start.step, state.step)
    if checkpoint.best_weights:
        network.load_state_dict(checkpoint.best_weights)
    network.eval()
    return state


def _training_mode(network: nn.Module) -> None:
    """Frozen layers keep their batch-norm statistics."""
    network.train()
    for module in network.modules():
        own = list(module.parameters(recurse=False))
        if own and not any(parameter.requires_grad for parameter in own):
            module.training = False


def _time_to_validate(job: Job, state: State, before: float, longest: float) -> bool:
    if job.seconds == math.inf or job.recipe.keep != "last":
        return state.step % job.batches.per_epoch == 0
    looks = np.clip(job.seconds // _SECONDS_PER_LOOK, *_LOOKS)
    return longest < job.seconds / 10 and int(state.progress * looks) > int(before * looks)


def _record(
    network: nn.Module,
    task: Objective,
    job: Job,
    state: State,
    checkpoint: Checkpoint,
    device: Device,
) -> None:
    """Adds a row to the history, and keeps the weights if they are the best so far."""
    row = {"epoch": round(state.step / job.batches.per_epoch, 2), "step": state.step}
    row |= {"seconds": round(state.seconds, 2), "train_loss": state.loss_sum / state.loss_steps}
    state.loss_sum, state.loss_steps = 0.0, 0
    state.history.append(row)
    for buffer in network.buffers() if ranks.count() > 1 else ():
        torch.distributed.broadcast(buffer, src=0)
    if not len(job.val):
        return
    network.eval()
    row |= {f"val_{name}": value for name, value in validate(network, task, job, device).items()}
    _training_mode(network)
    _finite(row["val_loss"], job)
    auc = row.get("val_auc", math.nan)
    badness = -auc if job.recipe.keep == "auc" and math.isfinite(auc) else row["val_loss"]
    if job.recipe.keep != "last" and (state.best is None or badness < state.best):
        state.best = badness
        checkpoint.best_weights = {name: t.clone() for name, t in network.state_dict().items()}


def validate(network: nn.Module, task: Objective, job: Job, device: Device) -> dict[str, float]:
    """On the same random draws every time."""
    size, shapes = max(job.batches.size, 2), []

    def run(start: int) -> Tensor:
        with torch.autocast(device.torch.type, enabled=False):
            inputs, targets = task.batch(
                job.val[start:][:size], np.random.default_rng(start), False
            )
        outputs = network(inputs)
        with torch.autocast(device.torch.type, enabled=False):
            tally, loss = task.tally(outputs, targets), task.loss(outputs, targets)
        shapes.append(tally.shape[1:])
        return torch.column_stack([loss.expand(len(tally)), tally.reshape(len(tally), -1)])

    results = shared_out(run, range(0, len(job.val), size), device)
    tallies = results[:, 1:].reshape(len(results), *ranks.gathered(shapes)[0][0])
    return {"loss": float(results[:, 0].mean())} | task.scores(tallies, job.val)


def _finite(loss: float, job: Job) -> float:
    if not math.isfinite(loss):
        job.checkpoint.unlink(missing_ok=True)
        raise Diverged(
            f"The loss became {loss} at a rate of {job.recipe.lr:g}, so nothing was saved. "
            "Lower --lr."
        )
    return loss


def _require_time(job: Job, spent: float, steps_timed: int, step: int) -> None:
    """Refuses as soon as it is clear that a fixed number of epochs won't fit."""
    if job.deadline is None or step >= job.steps * job.until:
        return
    needed, left = spent / steps_timed * (job.steps * job.until - step), job.deadline.left
    if ranks.agreed(left < 0 or (spent > 3 and steps_timed > 5 and needed > 1.5 * left)):
        purpose = f"for {job.recipe.epochs} epochs (leave out --epochs to fit the time instead)"
        raise job.deadline.too_short(needed + job.deadline.limit - job.deadline.budget, purpose)
