"""What a report is made from. Nothing in it names a file or a patient."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from scanfit.stats.summary import Outcomes

if TYPE_CHECKING:
    from scanfit.dataset.audit import Audit


@dataclass(frozen=True)
class Example:
    """A prepared image with a saliency map, or with a true and a predicted mask of class numbers.

    `at` is the voxel where a volume is cut; by default that is where the map or mask is.
    """

    caption: str
    image: np.ndarray
    heat: np.ndarray | None = None
    truth: np.ndarray | None = None
    mask: np.ndarray | None = None
    spacing: tuple[float, ...] | None = None
    at: tuple[int, ...] | None = None


@dataclass
class Content:
    """`lead` is the key in `metrics` of the cases that the page is about, with these `outcomes`."""

    metrics: dict[str, Any]
    audit: "Audit"
    provenance: dict[str, Any]
    history: list[dict[str, Any]]
    lead: str = ""
    outcomes: Outcomes | None = None
    examples: list[Example] = field(default_factory=list)
