"""What is to be predicted: the classes or structures, their order, and the positive class."""

from dataclasses import dataclass, field

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.io.manifest import NO_FINDING, Case, label_key

MAX_CLASSES = 200
#: In a prepared mask, the channel of pixels that are left out of the loss.
IGNORED_CHANNEL = 255
_COLOURS = {
    **{"#ff0000": "red", "#00ff00": "green", "#0000ff": "blue", "#ffff00": "yellow"},
    **{"#00ffff": "cyan", "#ff00ff": "magenta", "#ffffff": "white", "#ffa500": "orange"},
    **{"#800000": "dark red", "#008000": "dark green", "#000080": "dark blue", "#808000": "olive"},
    **{"#800080": "purple", "#008080": "teal", "#808080": "grey", "#000000": "black"},
}


def plain_name(value: int, colour: str) -> str:
    """What a structure is called if no file names it."""
    return _COLOURS.get(colour, colour) or str(value)


@dataclass(frozen=True)
class Target:
    """`groups` gives the data's labels behind each class, where `--positive` merged some.

    For masks, `values` are the user's mask values with the background first, and `structures`
    gives the values behind each class. Structures may overlap. `colours` gives each value's
    `#rrggbb`, where the user's masks were colour or palette pictures. `facts` are whatever else
    the task keeps of the training data.
    """

    kind: str
    classes: tuple[str, ...]
    positive: int = 1
    groups: tuple[tuple[str, ...], ...] = ()
    values: tuple[int, ...] = ()
    structures: dict[str, tuple[int, ...]] = field(default_factory=dict)
    colours: dict[int, str] = field(default_factory=dict)
    facts: dict[str, tuple[float, ...]] = field(default_factory=dict)

    @property
    def outputs(self) -> int:
        return len(self.values or self.classes)

    def encode(self, cases: list[Case]) -> np.ndarray:
        """Cases × classes, true where the case belongs to the class."""
        groups = self.groups or [(name,) for name in self.classes]
        column = {label_key(name): index for index, group in enumerate(groups) for name in group}
        truth = np.zeros((len(cases), len(self.classes)), dtype=bool)
        for row, case in enumerate(cases):
            for label in case.labels or ():
                if (key := label_key(label)) in column:
                    truth[row, column[key]] = True
                elif key not in NO_FINDING:
                    raise ScanfitError(
                        f"{case.image.name} is labelled `{label}`, but the model's classes are "
                        f"{', '.join(name for group in groups for name in group)}. Use those."
                    )
        if self.groups:
            truth[:, 1 - self.positive] = ~truth[:, self.positive]
        return truth

    def known(self, cases: list[Case]) -> np.ndarray:
        """Cases × classes, false where `encode` says nothing: a finding that wasn't recorded."""
        known = np.ones((len(cases), len(self.classes)), dtype=bool)
        columns = {label_key(name): index for index, name in enumerate(self.classes)}
        for row, case in enumerate(() if self.groups else cases):
            keys = map(label_key, case.unknown)
            known[row, [columns[key] for key in keys if key in columns]] = False
        return known

    def mask_lookup(self) -> np.ndarray:
        """Indexed by a user's mask value, gives its output channel."""
        lookup = np.zeros(65536, dtype=np.uint8)
        lookup[list(self.values)] = range(len(self.values))
        return lookup
