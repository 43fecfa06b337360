"""What is wrong with the data, or worth knowing about it."""

from dataclasses import dataclass

from scanfit.errors import listed


@dataclass(frozen=True)
class Finding:
    """One cause, said once. `text` names no file, so that a page may show it; `files` does."""

    kind: str
    text: str
    files: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.text + listed(self.files, 10 if self.kind == "unusable" else 4)
