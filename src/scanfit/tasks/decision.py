"""What is fitted on held-out cases, to turn raw outputs into answers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Decision:
    """Calibrated logits are `logits * scale + bias`.

    `thresholds` has the positive class's, or one per label, or none for the arg max. A label whose
    threshold is None gets no decision. `cases` and `positives` count the held-out cases that chose
    them. `margin` is half the width of a prediction interval.
    """

    scale: tuple[float, ...] = (1.0,)
    bias: tuple[float, ...] = (0.0,)
    rule: str = "youden"
    thresholds: tuple[float | None, ...] = ()
    cases: int = 0
    positives: tuple[int, ...] = ()
    margin: float | None = None
