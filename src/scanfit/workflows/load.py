"""`scanfit.load`."""

import os
from pathlib import Path

from torch import nn

from scanfit.device import pick_device
from scanfit.model.folder import StoredRun
from scanfit.model.model import Model
from scanfit.recipe.options import checked


def load(
    run: str | os.PathLike[str],
    *,
    device: str = "auto",
    precision: str = "auto",
    module: nn.Module | None = None,
) -> Model:
    """The model of a run folder. `module` is a fresh copy of your own network, if it used one."""
    chosen = pick_device(checked("device", device), checked("precision", precision))
    return StoredRun(Path(run)).model(chosen, module)


def as_model(run: "str | os.PathLike[str] | Model", device: str, precision: str) -> Model:
    return run if isinstance(run, Model) else load(run, device=device, precision=precision)
