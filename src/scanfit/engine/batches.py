"""Which rows each step trains on. It follows from the seed and the step alone, so a resumed run
and every rank find the same."""

import math
from dataclasses import dataclass, field

import numpy as np

from scanfit import ranks


@dataclass
class Batches:
    """With `chances`, an epoch draws its rows with replacement."""

    rows: np.ndarray
    size: int
    seed: int
    chances: np.ndarray | None = None
    _order: tuple[int, np.ndarray] | None = field(default=None, init=False)

    @property
    def per_epoch(self) -> int:
        return math.ceil(len(self.rows) / self.size)

    def at(self, step: int) -> np.ndarray:
        """This rank's share. A short last batch is filled up from the start of the epoch: batch
        norm needs two rows, and the ranks need equal shares."""
        epoch, index = divmod(step, self.per_epoch)
        if self._order is None or self._order[0] != epoch:
            rng = np.random.default_rng([self.seed, epoch])
            replace = self.chances is not None
            self._order = epoch, rng.choice(self.rows, len(self.rows), replace, self.chances)
        start, world = index * self.size, ranks.count()
        count = max(min(self.size, len(self.rows) - start), min(self.size, len(self.rows)) // 2)
        count = world * max(2, math.ceil(count / world))
        return self._order[1].take(range(start + ranks.rank(), start + count, world), mode="wrap")
