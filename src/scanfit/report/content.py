"""What a report is made from. Nothing in it names a file or a patient."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from scanfit.stats.summary import Outcomes

if TYPE_CHECKING:
    from scanfit.dataset.audit import Audit
    from scanfit.nets.spec import NetSpec
    from scanfit.tasks.reporting import Example, Reporting


@dataclass
class Content:
    """`lead` is the key in `metrics` of the cases that the page is about, with these `outcomes`.

    `cohort`, `left_out` and `review` are rows of tables, and `doubtful` the latter's pictures.
    """

    task: "Reporting"
    metrics: dict[str, Any]
    audit: "Audit"
    provenance: dict[str, Any]
    history: list[dict[str, Any]]
    lead: str = ""
    outcomes: Outcomes | None = None
    examples: list["Example"] = field(default_factory=list)
    networks: list["NetSpec"] = field(default_factory=list)
    cohort: list[dict[str, Any]] = field(default_factory=list)
    left_out: list[dict[str, Any]] = field(default_factory=list)
    review: list[dict[str, Any]] = field(default_factory=list)
    doubtful: list["Example"] = field(default_factory=list)
