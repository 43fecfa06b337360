"""The one error that a user's mistake raises."""

from collections.abc import Iterable


class ScanfitError(Exception):
    """Something the user can put right. The message names the file, the cause and the fix."""


def some(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def listed(lines: Iterable[str], most: int = 50) -> str:
    """Indented lines for a message, cut short after `most`."""
    lines = list(lines)
    rest = [f"... and {len(lines) - most} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in lines[:most] + rest)
