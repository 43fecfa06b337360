"""Messages and progress bars, on standard error. The `scanfit` logger's level silences both."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LINES = 15


class _StandardError(logging.Handler):
    """Looks up `sys.stderr` each time, because notebooks and live bars replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        if os.environ.get("RANK", "0") == "0":
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            sys.stderr.write(f"{prefix}{record.getMessage()}\n")


_log = logging.getLogger("scanfit")
_log.addHandler(_StandardError())
_log.propagate = False
if _log.level == logging.NOTSET:
    _log.setLevel(logging.INFO)

say = _log.info
warn = _log.warning


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


@contextmanager
def bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. Outside a terminal, a line now and then."""
    if sys.stderr.isatty() and _log.isEnabledFor(logging.INFO) and "RANK" not in os.environ:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, refresh_per_second=2) as live:
            task = live.add_task(escape(title), total=1)
            yield lambda done: live.update(task, completed=done)
        return

    started = shown = time.monotonic()

    def update(done: float) -> None:
        nonlocal shown
        now = time.monotonic()
        if now - shown > _SECONDS_BETWEEN_LINES and 0 < done < 1:
            shown = now
            say(f"  {title}: {done:.0%}, {duration((now - started) * (1 - done) / done)} left")

    yield update
