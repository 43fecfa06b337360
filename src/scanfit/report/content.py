"""What a report is made from. Nothing in it names a file or a patient."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from scanfit.stats.summary import Outcomes

if TYPE_CHECKING:
    from scanfit.dataset.audit import Audit
    from scanfit.tasks.reporting import Example, Reporting


@dataclass
class Content:
    """`lead` is the key in `metrics` of the cases that the page is about, with these `outcomes`."""

    task: "Reporting"
    metrics: dict[str, Any]
    audit: "Audit"
    provenance: dict[str, Any]
    history: list[dict[str, Any]]
    lead: str = ""
    outcomes: Outcomes | None = None
    examples: list["Example"] = field(default_factory=list)
