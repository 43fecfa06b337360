"""The time that a command has."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar

from scanfit.errors import ScanfitError
from scanfit.progress import duration


@dataclass
class Clock:
    """`budget` is in seconds, and infinite where the user set none."""

    #: Set by the command line, so that the time spent on imports counts.
    process_started: ClassVar[float | None] = None

    budget: float = math.inf
    started: float = field(default_factory=lambda: Clock.process_started or time.monotonic())

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        return self.budget - self.elapsed

    def part(self, seconds: float) -> "Clock":
        """A clock for one stage, starting now."""
        return Clock(seconds, time.monotonic())

    def require(self, seconds: float, purpose: str) -> None:
        """Refuse now if `seconds` more would overrun the budget."""
        if seconds > self.left:
            raise too_little_time(self.budget, self.elapsed + seconds, purpose)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a first download, which doesn't count."""
        before = time.monotonic()
        yield
        self.started += time.monotonic() - before


def too_little_time(budget: float, needed: float, purpose: str) -> ScanfitError:
    return ScanfitError(
        f"--time of {duration(budget)} is too short {purpose}. "
        f"Give at least --time {math.ceil(1.2 * needed + 5)}s."
    )
