"""The time that a command has."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import ClassVar

from scanfit.errors import ScanfitError
from scanfit.progress import duration


class TooShort(ScanfitError):
    pass


@dataclass
class Clock:
    """`budget` is in seconds. `limit` is the user's `--time`; only that is a reason to refuse."""

    #: Set by the command line, so that the time spent on imports counts.
    process_started: ClassVar[float | None] = None
    _paused: ClassVar[float] = 0.0

    budget: float = math.inf
    limit: float = math.inf
    started: float = field(default_factory=lambda: Clock.process_started or Clock.now())

    @staticmethod
    def now() -> float:
        return time.perf_counter() - Clock._paused

    @staticmethod
    @contextmanager
    def paused() -> Iterator[None]:
        """Stops every clock, for a first download."""
        before = time.perf_counter()
        yield
        Clock._paused += time.perf_counter() - before

    @property
    def elapsed(self) -> float:
        return self.now() - self.started

    @property
    def left(self) -> float:
        return self.budget - self.elapsed

    def less(self, seconds: float) -> "Clock":
        return replace(self, budget=self.budget - seconds)

    def part(self, share: float) -> "Clock":
        """A clock with that share of what is left."""
        return replace(self, budget=self.elapsed + self.left * share)

    def lacks(self, seconds: float) -> bool:
        return self.elapsed + seconds > self.limit

    def require(self, seconds: float, purpose: str) -> None:
        """Refuse now if `seconds` more would overrun the user's limit."""
        if self.lacks(seconds):
            raise self.too_short(seconds, purpose)

    def too_short(self, seconds: float, purpose: str) -> TooShort:
        needed = math.ceil(1.2 * (self.elapsed + seconds) + 5)
        return TooShort(
            f"--time of {duration(self.limit)} is too short {purpose}. "
            f"Give at least --time {needed}s."
        )
