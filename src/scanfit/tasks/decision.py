"""What is fitted on held-out cases, to turn raw outputs into answers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cleaning:
    """For a structure of a mask. A body goes if it has less than `share` of the largest one's
    voxels, or fewer than `least` on the model's grid. With `holes`, those are filled."""

    share: float = 0
    least: int = 0
    holes: bool = False

    def __str__(self) -> str:
        steps = {
            "only its largest body is kept": self.share == 1,
            f"bodies under {self.share:.0%} of the largest are removed": 0 < self.share < 1,
            f"bodies under {self.least} voxels are removed": self.least,
            "holes are filled": self.holes,
        }
        return ", ".join(step for step, done in steps.items() if done)


@dataclass(frozen=True)
class Decision:
    """Calibrated logits are `logits * scale + bias`.

    `thresholds` has the positive class's, or one per label, or none for the arg max. A label whose
    threshold is None gets no decision. `cases` and `positives` count the held-out cases that chose
    them. `margin` is half the width of a prediction interval. `cleaning` has a rule for all
    structures together, and then one for each mask value but the background.
    """

    scale: tuple[float, ...] = (1.0,)
    bias: tuple[float, ...] = (0.0,)
    rule: str = "youden"
    thresholds: tuple[float | None, ...] = ()
    cases: int = 0
    positives: tuple[int, ...] = ()
    margin: float | None = None
    cleaning: tuple[Cleaning, ...] = ()


@dataclass(frozen=True)
class Single:
    """The place of the best among a model's members, and the decision for it alone."""

    member: int
    decision: Decision
