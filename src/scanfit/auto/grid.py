"""A grid search in an Optuna study, with successive halving, shared by any number of processes.

A trial is one leg of one cell: the cell trained from its checkpoint up to a share of its
schedule. Every cell runs the first leg before any is dropped, so the outcome doesn't depend on
the order, on the number of processes, or on a kill.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.distributions import CategoricalDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from scanfit.auto.trainer import Trainer
from scanfit.clock import Clock
from scanfit.dataset.study import Study
from scanfit.engine.checkpoint import State
from scanfit.engine.loop import Diverged
from scanfit.model.member import Member
from scanfit.progress import say
from scanfit.recipe.recipe import Recipe

_SHARES, _KEPT = (1 / 9, 1 / 3, 1.0), 1 / 4


def legs(cells: int, prune: bool) -> list[tuple[float, int]]:
    """For each leg, the share of the schedule where it ends and the number of cells that run it."""
    if not prune:
        return [(1.0, cells)]
    second = max(min(cells, 2), math.ceil(cells * _KEPT))
    return list(zip(_SHARES, (cells, second, math.ceil(second * _KEPT)), strict=True))


def cost(plan: list[tuple[float, int]], start: float = 0.0) -> float:
    """In whole trainings."""
    starts = [start, *(share for share, _ in plan)]
    return sum(
        (share - before) * count for (share, count), before in zip(plan, starts, strict=False)
    )


class _JournalLock:
    """Optuna's own lock outlives a killed process, and holds up the next one."""

    def __init__(self, lock: FileLock) -> None:
        self.lock = lock

    def acquire(self) -> bool:
        return bool(self.lock.acquire())

    def release(self) -> None:
        self.lock.release()


@dataclass
class Grid:
    trainer: Trainer
    study: Study
    cells: list[Recipe]
    journal: Path
    lock: Callable[[str], FileLock]

    def __post_init__(self) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        storage = JournalStorage(
            JournalFileBackend(str(self.journal), _JournalLock(self.lock("journal")))
        )
        self.trials = optuna.create_study(
            storage=storage, study_name="scanfit", load_if_exists=True
        )

    def run(self, prune: bool, clock: Clock, overhead: float) -> list[dict[str, Any]]:
        """A row per cell, best first. Each leg takes `overhead` seconds beside its training."""
        alive, plan, start = list(range(len(self.cells))), legs(len(self.cells), prune), 0.0
        for leg, (share, count) in enumerate(plan):
            alive = sorted(alive, key=lambda cell: self._losses(start).get(cell, 0))[:count]
            for cell in self._unclaimed(alive, share):
                rest = [(share, count - len(self._losses(share))), *plan[leg + 1 :]]
                free = clock.less(overhead * sum(cells for _, cells in rest))
                timed = free.part(1 / cost(rest, start))
                self._leg(cell, share, timed if self.trainer.plan.budget else clock)
            start = share
        reached = {
            cell: (share, loss) for share, _ in plan for cell, loss in self._losses(share).items()
        }
        return [
            {
                "cell": cell + 1,
                "lr": self.cells[cell].lr,
                "batch_size": self.cells[cell].batch_size,
                "val_loss": loss if math.isfinite(loss) else None,
                "share_run": round(share, 2),
            }
            for cell, (share, loss) in sorted(
                reached.items(), key=lambda item: (item[1][1], -item[1][0])
            )
        ]

    def trained(self, cell: int, clock: Clock, until: float = 1.0) -> tuple[Member, State]:
        """The cell's network at its lowest validation loss, trained on from its checkpoint."""
        recipe = replace(self.cells[cell], keep="loss")
        member, name = self.trainer.member(recipe), self._name(cell)
        return member, self.trainer.train(member, self.study, name, recipe, clock, until)

    def _unclaimed(self, cells: list[int], share: float) -> Iterator[int]:
        """Each cell that still needs this leg, under its lock. Those that another process holds
        come last, and only if that process died."""
        for waits, cell in itertools.product((False, True), cells):
            with suppress(Timeout), self.lock(f"cell-{cell}").acquire(blocking=waits):
                if cell not in self._losses(share):
                    yield cell

    def _name(self, cell: int) -> str:
        return f"lr {self.cells[cell].lr:g}, batch {self.cells[cell].batch_size}"

    def _leg(self, cell: int, share: float, clock: Clock) -> None:
        try:
            loss = self.trained(cell, clock, share)[1].best
        except Diverged:
            loss = math.inf
        names = ("lr", "batch_size")
        params = {name: getattr(self.cells[cell], name) for name in names}
        choices = {
            n: CategoricalDistribution(sorted({getattr(c, n) for c in self.cells})) for n in names
        }
        notes = {"cell": cell, "share": share}
        self.trials.add_trial(
            optuna.create_trial(value=loss, params=params, distributions=choices, user_attrs=notes)
        )
        say(f"  {self._name(cell)}: loss {loss:.4f} after {share:.0%}")

    def _losses(self, share: float) -> dict[int, float]:
        trials = [trial for trial in self.trials.trials if trial.user_attrs["share"] == share]
        return {trial.user_attrs["cell"]: trial.value for trial in trials}
