"""The candidates that the data makes worth trying, in the order of their cost.

Nothing here knows how much time there is.
"""

import math
from dataclasses import dataclass, replace

from scanfit.auto import backbones
from scanfit.auto.backbones import Backbone
from scanfit.auto.fingerprint import Fingerprint
from scanfit.auto.hardware import Speed

#: Heads are fitted on at least this many cases, and at most this many, as the cost is cubic.
_FEWEST_ROWS, _MOST_ROWS = 400, 6000
#: Beyond this many images, a network needs fewer epochs in proportion, down to `_FEWEST_EPOCHS`.
_MANY, _FEWEST_EPOCHS = 2000, 4


@dataclass(frozen=True)
class FrozenStep:
    """Backbones that each get a head, fitted on `rows` cases."""

    backbones: tuple[Backbone, ...]
    rows: int

    def seconds_each(self, data: Fingerprint, speed: Speed, fits: float) -> list[float]:
        """To run each backbone once, also on the test split, and to fit its head for every fit."""
        images = (self.rows if fits == 1 else data.train + data.val) + data.test
        head = 0.5 + min(1.4, (self.rows / 1100) ** 2) + (self.rows / 2200) ** 2 / speed.matrices
        return [1.1 * each.seconds(images, speed) + head * fits for each in self.backbones]


def frozen_steps(data: Fingerprint, size: int | None) -> list[FrozenStep]:
    """Each has all that the one before has: first more cases, then more and larger backbones.

    Small images are enlarged, but only as far as the backbones gain by it.
    """
    side = max(data.shape)
    largest = 112 if side <= 64 else 168 if side <= 168 else 224
    chosen: dict[str, Backbone] = {}
    sets = []
    for backbone in backbones.FROZEN:
        if size and size < backbone.smallest:
            continue
        most = max(largest, backbone.enlarged)
        chosen[backbone.name] = backbone.at(size or min(backbone.size, most))
        sets.append(tuple(chosen.values()))
    first, second, *others = sets
    cases = min(data.train + data.val, _MOST_ROWS)
    rows = [min(cases, _FEWEST_ROWS)]
    while rows[-1] < cases:
        rows.append(min(cases, round(1.25 * rows[-1])))
    steps = [FrozenStep(first, rows[0]), *(FrozenStep(second, count) for count in rows)]
    return list(dict.fromkeys(steps + [FrozenStep(each, cases) for each in others]))


def tuned_steps(data: Fingerprint, size: int | None) -> list[Backbone]:
    """Networks to fine-tune, each with the epochs that make it better than the one before.

    A larger or richer one needs more steps to gain anything, and a large set gives them sooner.
    """
    largest = min(224, max(96, 32 * round(max(data.shape) / 16)))

    def with_epochs(backbone: Backbone) -> Backbone:
        epochs = max(_FEWEST_EPOCHS, backbone.epochs * min(1, _MANY / data.train))
        images = backbone.epochs * backbone.size**2 * math.sqrt(max(1, data.train / _MANY)) / 16
        sized = backbone.at(size or min(backbone.size, largest))
        return replace(sized, epochs=min(epochs, images / data.train))

    return list(map(with_epochs, backbones.tuned_backbones(data.channels)))
