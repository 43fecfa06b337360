"""What a run records of how it was made, and what must stay the same for it to be resumed."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any

from torch import nn

from scanfit.auto.plan import Plan
from scanfit.dataset.study import Study
from scanfit.model.folder import FORMAT
from scanfit.recipe.options import Options, flag
from scanfit.store import fingerprint

if TYPE_CHECKING:
    from scanfit.workflows.session import Session

_PLACEHOLDERS = {"init": "EARLIER", "recipe": "RECIPE.toml"}
_MAY_CHANGE = {"resume", "time", "device", "report_images", "module", "changes"}


def provenance_of(session: Session, plan: Plan) -> dict[str, Any]:
    packages = {name: version(name) for name in ("scanfit", "torch", "timm", "numpy")}
    return {
        "command": _command_line(session),
        "recipe": asdict(plan.recipe),
        "plan": plan.lines(),
        "budget_seconds": plan.budget,
        "seconds": round(session.clock.elapsed, 1),
        "label": session.options.label,
        "seed": session.options.seed,
        "device": str(session.device),
        "versions": {"python": python_version()} | packages,
        "data_fingerprint": _data_fingerprint(session.study),
    }


def settings_of(session: Session) -> dict[str, str]:
    study, start = session.study, session.request.start
    values = vars(session.options) | session.request.changes
    if session.command == "search":
        values |= {name: _text(session.given.get(name)) for name in ("lr", "batch_size", "epochs")}
    masks = study.survey.store.keys if study.survey.manifest.has_masks else ()
    values["data"] = fingerprint(_data_fingerprint(study), study.splits.names.tolist(), masks)
    values["starting run"] = start and start.record.checksums
    values["version of scanfit"] = FORMAT
    return {name: repr(value) for name, value in values.items() if name not in _MAY_CHANGE}


def _data_fingerprint(study: Study) -> str:
    return fingerprint(study.survey.fact("digest"), study.truth.tobytes(), study.known.tobytes())


def _command_line(session: Session) -> str:
    """With placeholders for the paths, so that it can be shared."""
    words = ["scanfit", session.command, "DATA", "--out", "RUN"]
    for name, value in session.given.items():
        if value is None or name == "resume":
            continue
        if name in ("images", "masks"):
            words += [flag(name), "GLOB"] * len(getattr(session.options, name))
        elif not isinstance(value, bool):
            is_path = name in _PLACEHOLDERS and Path(value).exists()
            words += [flag(name), _PLACEHOLDERS[name] if is_path else _text(value)]
        elif value != getattr(Options(), name):
            words.append(flag(name if value else f"no_{name}"))
    return shlex.join(words)


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return type(value).__name__ if isinstance(value, nn.Module) else str(value)
