"""What the user says of a layout, and the stop that asks them to."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from scanfit.errors import ScanfitError, listed


@dataclass(frozen=True)
class Choices:
    """The options of those names, and what a trained model expects of further data.

    Without `labelled`, every image is taken, and labels are read where they are plain to see.
    `usual_label` stands in for `label` in those tables that have such a column. `channels` are the
    words that told the channels of the training data, and `findings` those that a model knows.
    """

    task: str | None = None
    label: str | None = None
    positive: tuple[str, ...] = ()
    patient: str | None = None
    patient_pattern: str | None = None
    images: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    modality: str | None = None
    labelled: bool = True
    usual_label: str | None = None
    channels: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()

    @property
    def wants_labels(self) -> bool:
        """Whether the user named a task that has a label for each image, rather than a mask."""
        return self.task not in (None, "segment")


class Ambiguous(ScanfitError):
    """`readings` gives, for each sensible reading, the words to add to the command.

    A reading has none where no option can choose it.
    """

    def __init__(self, doubt: str, readings: dict[str, list[str]], advice: str = "Add") -> None:
        self.readings = {reading: words for reading, words in readings.items() if words}
        lines = [f"{reading}:  {pasted(words)}" for reading, words in self.readings.items()]
        if others := [reading for reading, words in readings.items() if not words]:
            lines.append(f"For {', '.join(others[:4])}, give a table of those files as DATA.")
        super().__init__(f"{doubt} {advice} one of these:{listed(lines, 20)}")


def pasted(words: Iterable[str]) -> str:
    """Double quotes work in every shell, where the word has nothing that they would expand."""

    def quoted(word: str) -> str:
        safe = shlex.quote(word)
        return safe if safe == word or set(word) & set('"$`\\!') else f'"{word}"'

    return " ".join(map(quoted, words))
